/* src/server/models/trial.h: a warm-up batch, with which a model on a GPU is held against the CPU. */
#pragma once

#include "server/models/version.h"

typedef struct bd_stacks {
    nd_stack *items;
    size_t count;
} bd_stacks;

/* All zeros is accepted by bd_trial_release. */
typedef struct bd_trial {
    const bd_signature *signature; /* the model's own */
    size_t count;
    bd_stacks inputs;
    bd_stacks expected; /* what the CPU gave */
    bd_error *errors;
    bd_error **error_list;
} bd_trial;

/* Makes the batch and runs it on the CPU. It comes from the config's warm-up samples, or else from made-up
 * requests of unlike sizes. If `is_full`, there are as many as in a full batch that the CPU takes a second or
 * so for; otherwise each comes once. The caller releases *trial, on failure too. */
BD_MUST_USE bd_status bd_trial_init(bd_trial *trial, const bd_version *version, const char *folder,
                                    size_t request_bytes, bool is_full, bd_error *err);
void bd_trial_release(bd_trial *trial);
#define BD_AUTO_TRIAL __attribute__((cleanup(bd_trial_release))) bd_trial

/* Fails if any member does. */
BD_MUST_USE bd_status bd_trial_run(const bd_trial *trial, bd_model *model, bd_error *err);

/* BD_INTERNAL, with the first value that is too far off, if the device disagrees with the CPU. */
BD_MUST_USE bd_status bd_trial_compare(const bd_trial *trial, bd_model *on_device, bd_error *err);
