/* src/batching/load.h: what requests cost together, and how many of them make a batch. */
#pragma once

#include "batching/queue.h"

/* Sums over some requests. All zeros is none. */
typedef struct bd_load {
    size_t count, incomplete_count;
    int64_t rows;
    double work;
    size_t input_bytes, peak_bytes, largest_bytes;
} bd_load;

void bd_load_add(bd_load *load, const bd_request *request);
void bd_load_remove(bd_load *load, const bd_request *request);

/* What running them as one batch takes beyond their own inputs. */
size_t bd_load_run_bytes(const bd_load *load);

/* How fast a model gets through its estimated work on this machine. All zeros is "not measured yet". */
typedef struct bd_pace {
    double ns_per_work;
    bool is_offloaded; /* as in the policy */
    bool has_one_core; /* so that a worker could only take turns with the loop */
} bd_pace;

double bd_pace_predict_ns(const bd_pace *pace, const bd_load *load);
void bd_pace_correct(bd_pace *pace, const bd_load *load, uint64_t measured_ns);

/* Whether they are sure to take too little time to be worth another thread. */
bool bd_load_is_tiny(const bd_load *load, const bd_pace *pace);

/* How much of one batch they fill: 1 is all of it. timeout_ns is how long they may wait, or 0. */
double bd_load_fullness(const bd_load *load, const bd_pace *pace, const bd_batch_policy *policy,
                        uint64_t timeout_ns);
