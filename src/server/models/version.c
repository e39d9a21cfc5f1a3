#include "server/models/version.h"

#include "core/memory/allocator.h"
#include "server/models/placement.h"
#include "server/text/model.h"

static void run_model(void *model, const nd_stack *inputs, size_t count, const atomic_bool *const *cancelled,
                      nd_stack *outputs, bd_error *const *errors)
{
    bd_model_run(model, inputs, count, cancelled, outputs, errors);
}

/* Keeps the outputs that the config lists, in its order. */
static void run_for_contract(void *context, const nd_stack *inputs, size_t count,
                             const atomic_bool *const *cancelled, nd_stack *outputs, bd_error *const *errors)
{
    const bd_version *version = context;
    const bd_contract *contract = &version->contract;
    size_t size = contract->model->output_count * sizeof(nd_stack);
    nd_buffer *memory;
    if (nd_buffer_new(size, &memory, errors[0]) != BD_OK) {
        for (size_t i = 1; i < count; i++)
            *errors[i] = *errors[0];
        return;
    }
    nd_stack *all = memset(nd_buffer_data(memory), 0, size);
    bd_model_run(version->model, inputs, count, cancelled, all, errors);
    for (size_t i = 0; i < contract->signature.output_count; i++) {
        outputs[i] = all[contract->outputs[i].index];
        all[contract->outputs[i].index] = (nd_stack){0};
    }
    for (size_t i = 0; i < contract->model->output_count; i++)
        nd_stack_release(&all[i]);
    nd_buffer_release(memory);
}

bd_status bd_version_load(const bd_survey *survey, const bd_version_file *file,
                          const bd_version_options *options, bool warns, bd_version **out, bd_error *err)
{
    BD_AUTO(bd_version) version = calloc(1, sizeof *version);
    if (!version)
        return bd_no_memory(err);
    version->references = 1;
    version->stamp = file->stamp;
    memcpy(version->number, file->number, sizeof version->number);

    bd_contract *contract = &version->contract;
    bd_model_options limits = {.name = survey->name, .request_bytes = options->request_bytes};
    BD_TRY(bd_model_load(file->path, &limits, &version->model, err));
    BD_TRY(bd_contract_make(contract, survey, bd_model_signature(version->model), warns, err));
    version->name = contract->config->name;
    version->runner =
        contract->is_plain ? (bd_runner){run_model, version->model} : (bd_runner){run_for_contract, version};
    version->runner.input_count = contract->signature.input_count;
    version->runner.output_count = contract->signature.output_count;
    if (options->scheduler) {
        BD_TRY(bd_queueing_make(&version->queueing, contract, options->config, warns, err));
        BD_TRY(bd_version_place(version, survey->folder, file->path, options, err));
        version->queueing.policy.weight_bytes = bd_model_stored_bytes(version->model);
        version->runner.gathers = version->queueing.policy.is_offloaded = bd_model_device(version->model);
        BD_TRY(bd_queue_new(options->scheduler, &version->runner, &version->queueing.policy, &version->queue,
                            err));
        BD_TRY(bd_text_model_load(version, survey, file, options->config, err));
    }
    *out = BD_TAKE(version);
    return BD_OK;
}

bd_status bd_request_prepare(bd_request *request, bd_model *model, const bd_infer *infer, bd_error *err)
{
    bd_cost cost;
    BD_TRY(bd_model_estimate(model, infer->inputs, &cost, err));
    request->inputs = infer->inputs;
    request->outputs = infer->outputs;
    request->is_bare = infer->is_bare;
    request->work = cost.work;
    request->peak_bytes = cost.peak_bytes;
    request->largest_bytes = cost.largest_bytes;
    request->reply_bytes = request->write_reply ? bd_infer_guess_reply(infer, cost.output_bytes) : 0;
    request->is_complete = cost.is_complete;
    request->priority = infer->priority;
    request->timeout_ns = infer->timeout_ns;
    return BD_OK;
}

bd_status bd_version_run(const bd_version *version, bd_infer *infer, bd_error *err)
{
    bd_request request = {0};
    BD_TRY(bd_version_admit(version, infer, err));
    BD_TRY(bd_request_prepare(&request, version->model, infer, err));
    bd_batch batch = {.runner = &version->runner};
    bd_batch_add(&batch, &request);
    if (bd_batch_stack(&batch) == BD_OK) {
        bd_batch_run(&batch);
        bd_batch_tear(&batch);
    }
    bd_batch_notify(&batch);
    *err = request.error;
    BD_TRY(err->status);
    return bd_contract_present(&version->contract, infer, err);
}

void bd_version_unref(bd_version *version)
{
    if (!version || atomic_fetch_sub(&version->references, 1) > 1)
        return;
    bd_queue_free(version->queue);
    bd_text_model_free(version->text);
    bd_contract_release(&version->contract);
    bd_model_free(version->model);
    free(version);
    nd_allocator_trim(); /* or the cache would keep the weights */
}

void bd_versions_release(bd_versions *versions)
{
    for (size_t i = 0; i < versions->count; i++)
        bd_version_unref(versions->items[i]);
    free(versions->items);
    *versions = (bd_versions){0};
}

void bd_versions_replace(bd_versions *serving, bd_versions fresh)
{
    for (size_t i = 0; i < serving->count; i++) {
        bool stays = false;
        for (size_t j = 0; j < fresh.count; j++)
            stays |= fresh.items[j] == serving->items[i];
        if (!stays)
            bd_queue_hurry(serving->items[i]->queue);
    }
    bd_versions_release(serving);
    *serving = fresh;
}
