#include "serving/ensemble/ensemble.h"

#include "serving/ensemble/run.h"
#include "serving/served_model/caching.h"

/* The steps have done the work, and only the reply is left to write. */
static void run_nothing(BD_UNUSED void *context, BD_UNUSED const nd_stack *inputs, size_t count,
                        BD_UNUSED const nd_caller *callers, BD_UNUSED nd_stack *outputs,
                        bd_error *const *errors)
{
    for (size_t i = 0; i < count; i++)
        errors[i]->status = BD_OK;
}

static bd_status load(bd_version *version, const bd_load_options *options, bd_error *err)
{
    if (!bd_config_is_ensemble(options->manifest->config.root))
        return BD_OK;
    bd_ensemble *ensemble = calloc(1, sizeof *ensemble);
    if (!ensemble)
        return bd_no_memory(err);
    bd_contract *contract = &ensemble->contract;
    ensemble->servable =
        (bd_servable){&bd_ensemble_kind, version->name, &contract->signature, .keeps_order = true};
    version->servables[BD_TASK_INFER] = &ensemble->servable;
    BD_TRY(bd_pipeline_make(&ensemble->pipeline, options->manifest, err));
    BD_TRY(bd_contract_make(contract, options->manifest, &ensemble->pipeline.signature, options->warns, err));
    contract->config->platform = BD_ENSEMBLE_PLATFORM;
    contract->config->backend = contract->config->default_model_filename = "";
    ensemble->servable.config = contract->config;
    if (!options->scheduler)
        return BD_OK;
    BD_TRY(bd_servable_open_cache(&ensemble->servable, options, err)); /* which only warns */
    ensemble->servable.resident_bytes = sizeof *ensemble;
    bd_batch_policy given = bd_config_policy(options->config, version->name);
    ensemble->timeout_ns = given.timeout_ns;
    return bd_queue_new(options->scheduler, &(bd_runner){run_nothing, .input_count = 1},
                        &(bd_batch_policy){BD_MODE_BATCHED, 1, .queue_limit = given.queue_limit},
                        &ensemble->servable.queue, err);
}

static void free_ensemble(bd_servable *servable)
{
    bd_ensemble *ensemble = (bd_ensemble *)servable;
    bd_queue_free(servable->queue);
    bd_contract_release(&ensemble->contract);
    bd_pipeline_release(&ensemble->pipeline);
    free(ensemble);
}

const bd_servable_kind bd_ensemble_kind = {
    .load = load, .submit = bd_ensemble_submit, .cancel = bd_ensemble_cancel, .free = free_ensemble};
