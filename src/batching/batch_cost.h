/* src/batching/batch_cost.h: what requests cost together, and how many of them make a batch. */
#pragma once

#include "batching/queue.h"

/* Sums over some requests. All zeros is none. */
typedef struct bd_batch_cost {
    size_t count, incomplete_count;
    int64_t rows;
    double work;
    size_t input_bytes, peak_bytes, largest_bytes;
} bd_batch_cost;

/* With what stacking, tearing and notifying it cost, so that no request looks free. */
double bd_request_work(const bd_request *request);

void bd_batch_cost_add(bd_batch_cost *cost, const bd_request *request);
void bd_batch_cost_remove(bd_batch_cost *cost, const bd_request *request);

/* What running them as one batch takes beyond their own inputs. */
size_t bd_batch_cost_run_bytes(const bd_batch_cost *cost);

/* How fast a model gets through its estimated work on this machine. All zeros is "not measured yet". */
typedef struct bd_speed_estimate {
    double ns_per_work;
    bool is_offloaded; /* as in the policy */
    bool has_one_core; /* so that a worker could only take turns with the loop */
} bd_speed_estimate;

/* These guess until it is measured. */
double bd_speed_estimate_ns_per_work(const bd_speed_estimate *speed);
double bd_speed_estimate_work_ns(const bd_speed_estimate *speed, double work);
double bd_speed_estimate_predict_ns(const bd_speed_estimate *speed, const bd_batch_cost *cost);

void bd_speed_estimate_correct(bd_speed_estimate *speed, const bd_batch_cost *cost, uint64_t measured_ns);

/* Whether they are sure to take too little time to be worth another thread. */
bool bd_batch_cost_is_tiny(const bd_batch_cost *cost, const bd_speed_estimate *speed);

/* How much of one batch they fill: 1 is all of it. timeout_ns is how long they may wait, or 0. */
double bd_batch_cost_fullness(const bd_batch_cost *cost, const bd_speed_estimate *speed,
                              const bd_batch_policy *policy, uint64_t timeout_ns);
