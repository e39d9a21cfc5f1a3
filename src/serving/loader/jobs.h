/* src/serving/loader/jobs.h: what each of the loader's jobs does to the models. A job reads files for as long
 * as that takes, and publishes each change before it logs it. For the loader's own thread, which
 * does not hold the set's lock. */
#pragma once

#include "serving/loader/model_set.h"

typedef enum bd_round {
    BD_ROUND_REFRESH, /* every model; those that fail or have not settled are then watched */
    BD_ROUND_FETCH,   /* those that wait for a download */
    BD_ROUND_RETRY,   /* those that are watched */
    BD_ROUND_POLL,    /* every model, once */
    BD_ROUND_COUNT,
} bd_round;

/* Loads the models that are wanted from the start, or begins to download them. */
BD_MUST_USE bd_status bd_job_start(bd_model_set *set, bd_error *err);

/* Whether one of those downloads has yet to serve, and none has failed. */
bool bd_job_is_starting(const bd_model_set *set);

/* Before any thread has started: loads each model that is on demand, or begins to download it. */
BD_MUST_USE bd_status bd_job_try_each(bd_model_set *set, bd_error *err);

/* What has not settled, and so needs a second look. */
typedef struct bd_round_outcome {
    bool awaits_files, awaits_deletion;
    bool has_loaded, has_loaded_download;
} bd_round_outcome;

/* Brings models in line with their files. */
bd_round_outcome bd_job_round(bd_model_set *set, bd_round round);

/* Takes *override if the model loads, or will once it has been downloaded. */
BD_MUST_USE bd_status bd_job_load(bd_model_set *set, const char *name, char **override, bd_error *err);

/* As in Triton, any name will do. */
void bd_job_unload(bd_model_set *set, const char *name, bool with_members);

/* BD_NOT_FOUND, for a name that is in no repository. */
bd_status bd_job_fail_unknown(nd_string name, bd_error *err);
