/* src/serving/model/gpu_check.h: a warm-up batch, with which a model on a GPU is held against the CPU. */
#pragma once

#include "serving/model/served_model.h"

typedef struct bd_stacks {
    nd_stack *items;
    size_t count;
} bd_stacks;

/* All zeros is accepted by bd_gpu_check_release. */
typedef struct bd_gpu_check {
    const bd_signature *signature; /* the model's own */
    size_t count;
    bd_stacks inputs;
    bd_stacks expected; /* what the CPU gave */
    bd_error *errors;
    bd_error **error_list;
} bd_gpu_check;

/* Makes the batch and runs it on the CPU. It comes from the config's warm-up samples, or else from made-up
 * requests of unlike sizes. If `is_full`, there are as many as in a full batch that the CPU takes a second or
 * so for; otherwise each comes once. The caller releases *check, on failure too. */
BD_MUST_USE bd_status bd_gpu_check_init(bd_gpu_check *check, const bd_served_model *served,
                                        const char *folder, size_t request_bytes, bool is_full,
                                        bd_error *err);
void bd_gpu_check_release(bd_gpu_check *check);
#define BD_AUTO_GPU_CHECK __attribute__((cleanup(bd_gpu_check_release))) bd_gpu_check

/* Fails if any member does. */
BD_MUST_USE bd_status bd_gpu_check_run(const bd_gpu_check *check, bd_model *model, bd_error *err);

/* BD_INTERNAL, with the first value that is too far off, if the device disagrees with the CPU. */
BD_MUST_USE bd_status bd_gpu_check_compare(const bd_gpu_check *check, bd_model *on_device, bd_error *err);
