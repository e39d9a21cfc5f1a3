#include "server/models/version.h"

#include <string.h>

static void run_model(void *model, const nd_stack *inputs, size_t count, nd_stack *outputs,
                      bd_error *const *errors)
{
    bd_model_run(model, inputs, count, outputs, errors);
}

bd_status bd_version_load(const bd_source *source, size_t request_bytes, bd_version **out, bd_error *err)
{
    if (source->error)
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", source->path, strerror(source->error));
    BD_AUTO(bd_version) version = calloc(1, sizeof *version);
    if (!version)
        return bd_no_memory(err);
    version->references = 1;
    version->name = strdup(source->name);
    if (!version->name)
        return bd_no_memory(err);
    memcpy(version->number, source->version, sizeof version->number);

    bd_model_options options = {.name = version->name, .request_bytes = request_bytes};
    BD_TRY(bd_model_load(source->path, &options, &version->model, err));
    const bd_signature *signature = bd_model_signature(version->model);
    version->runner = (bd_runner){run_model, version->model, signature->input_count, signature->output_count};
    *out = BD_TAKE(version);
    return BD_OK;
}

bd_status bd_version_open_queue(bd_version *version, bd_scheduler *scheduler, const bd_batch_policy *policy,
                                bd_error *err)
{
    version->policy = *policy;
    return bd_queue_new(scheduler, &version->runner, policy, &version->queue, err);
}

void bd_version_free(bd_version *version)
{
    if (!version || atomic_fetch_sub(&version->references, 1) > 1)
        return;
    bd_queue_free(version->queue);
    bd_model_free(version->model);
    free(version->name);
    free(version);
}
