/* src/serving/loader/on_demand.h: the threads that load models for the calls that wait for them, and evict
 * idle ones. There are several, so that a slow load holds up no other. */
#pragma once

#include "serving/call/waiting.h"
#include "serving/loader/model_set.h"

enum {
    BD_DEMAND_THREADS = 8
};

/* The caller sets the first two fields, and zeroes the rest. */
typedef struct bd_on_demand {
    bd_model_set *set;
    bd_demands *demands;
    pthread_t threads[BD_DEMAND_THREADS];
    size_t count;
} bd_on_demand;

/* Starts those that do not run yet. It fails only if none does. */
BD_MUST_USE bd_status bd_on_demand_start(bd_on_demand *self, bd_error *err);

/* After bd_demands_stop. */
void bd_on_demand_join(bd_on_demand *self);
