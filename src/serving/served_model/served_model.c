#include "serving/served_model/served_model.h"

#include "base/log.h"
#include "serving/served_model/caching.h"
#include "serving/served_model/placement.h"
#include "serving/served_model/warmup.h"
#include "serving/text_settings/settings.h"

static void run_model(void *model, const nd_stack *inputs, size_t count, const nd_caller *callers,
                      nd_stack *outputs, bd_error *const *errors)
{
    bd_model_run(model, inputs, count, callers, outputs, errors);
}

/* Keeps the outputs that the config lists, in its order. */
static void run_for_contract(void *context, const nd_stack *inputs, size_t count, const nd_caller *callers,
                             nd_stack *outputs, bd_error *const *errors)
{
    const bd_served_model *served = context;
    const bd_contract *contract = &served->contract;
    size_t size = contract->model->output_count * sizeof(nd_stack);
    nd_buffer *memory;
    if (nd_buffer_new(size, &memory, errors[0]) != BD_OK) {
        for (size_t i = 1; i < count; i++)
            *errors[i] = *errors[0];
        return;
    }
    nd_stack *all = memset(nd_buffer_data(memory), 0, size);
    bd_model_run(served->model, inputs, count, callers, all, errors);
    for (size_t i = 0; i < contract->signature.output_count; i++) {
        outputs[i] = all[contract->outputs[i].index];
        all[contract->outputs[i].index] = (nd_stack){0};
    }
    for (size_t i = 0; i < contract->model->output_count; i++)
        nd_stack_release(&all[i]);
    nd_buffer_release(memory);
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
    request->random = infer->random;
    request->priority = infer->priority;
    request->timeout_ns = infer->timeout_ns;
    return BD_OK;
}

bd_status bd_served_model_run(const bd_served_model *served, bd_infer *infer, bd_error *err)
{
    bd_request request = {0};
    BD_TRY(bd_served_model_admit(served, infer, err));
    BD_TRY(bd_request_prepare(&request, served->model, infer, err));
    bd_batch batch = {.runner = &served->runner};
    bd_batch_add(&batch, &request);
    if (bd_batch_stack(&batch) == BD_OK) {
        bd_batch_run(&batch);
        bd_batch_tear(&batch);
    }
    bd_batch_notify(&batch);
    *err = request.error;
    BD_TRY(err->status);
    return bd_contract_present(&served->contract, infer, err);
}

static bd_status start_serving(bd_served_model *served, const bd_load_options *options, bd_error *err)
{
    bd_servable *servable = &served->servable;
    bd_batch_policy *policy = &served->queueing.policy;
    BD_TRY(bd_queueing_make(&served->queueing, &served->contract, options->config, options->warns, err));
    BD_TRY(bd_served_model_place(served, options, err));
    servable->device = bd_model_device(served->model);
    policy->weight_bytes = bd_model_stored_bytes(served->model);
    servable->resident_bytes = bd_model_resident_bytes(served->model);
    policy->row_work = bd_model_row_work(served->model);
    served->runner.gathers = policy->is_offloaded = servable->device;
    BD_TRY(bd_queue_new(options->scheduler, &served->runner, policy, &servable->queue, err));
    BD_TRY(bd_servable_open_cache(servable, options, err));
    BD_TRY(bd_warm_up(served, options->manifest->folder, options->request_bytes, err));
    /* At the start, being ready sooner is worth more than a quick first request. */
    BD_AUTO_INFER infer = {0};
    if (!options->is_at_start && !servable->config->n_model_warmup &&
        (bd_served_model_sample(served, BD_SAMPLE_EXTENT, &infer, err) != BD_OK ||
         bd_served_model_run(served, &infer, err) != BD_OK))
        bd_log(BD_LOG_DEBUG, "model \"%s\": not warmed up: %s", servable->name, err->message);
    return BD_OK;
}

/* A model that takes text is built with the head that its task needs. */
static bd_head choose_head(const bd_version *version, const bd_load_options *options)
{
    char folder[PATH_MAX];
    if (!bd_text_settings_find(options->manifest, version->number, folder))
        return BD_HEAD_AUTO;
    return bd_text_settings_head(
        folder, options->config ? bd_config_model_number(options->config, version->name, BD_KEY_POOLING)
                                : BD_CONFIG_POOLING_AUTO);
}

static void mention_idle_precision(const char *model, const bd_load_options *options)
{
    if (!nd_precision_is_available(options->precision))
        bd_log(BD_LOG_WARNING, "precision = %s, so the products of model \"%s\" stay float32 on this CPU",
               options->precision == ND_PRECISION_BF16
                   ? "bf16 needs the avx512 kernels on a CPU with AVX-512 BF16"
                   : "int16 needs the avx512 kernels with VNNI, or the avx2 kernels from Skylake or Zen 3 on",
               model);
    const bd_config *config = options->config;
    if (!config)
        return;
    uint64_t own = bd_config_model_number(config, model, BD_KEY_PRECISION);
    bool allows_tf32 = bd_config_allows_tf32(config);
    if (allows_tf32 ? own == BD_CONFIG_PRECISION_FP32 &&
                          bd_config_model_number(config, model, BD_KEY_DEVICE) != BD_CONFIG_DEVICE_CPU
                    : own == BD_CONFIG_PRECISION_TF32)
        bd_log(BD_LOG_WARNING, "model \"%s\": a GPU follows the precision of [engine], not the model's own",
               model);
}

static bd_status load(bd_version *version, const bd_load_options *options, bd_error *err)
{
    if (bd_version_infer(version))
        return BD_OK;
    bd_served_model *served = calloc(1, sizeof *served);
    if (!served)
        return bd_no_memory(err);
    bd_contract *contract = &served->contract;
    served->servable = (bd_servable){&bd_model_kind, version->name, &contract->signature};
    version->servables[BD_TASK_INFER] = &served->servable;

    const bd_model_config *config = options->manifest->config.root; /* the contract keeps it */
    bd_model_options limits = {
        .name = version->name,
        .request_bytes = options->request_bytes,
        .precision = options->precision,
        .import = {choose_head(version, options), config->n_input ? bd_config_lists_input : NULL, config}};
    BD_TRY(bd_model_load(options->file->path, &limits, &served->model, err));
    if (options->warns)
        mention_idle_precision(version->name, options);
    BD_TRY(bd_contract_make(contract, options->manifest, bd_model_signature(served->model), options->warns,
                            err));
    served->servable.config = contract->config;
    served->runner =
        contract->is_plain ? (bd_runner){run_model, served->model} : (bd_runner){run_for_contract, served};
    served->runner.input_count = contract->signature.input_count;
    served->runner.output_count = contract->signature.output_count;
    return options->scheduler ? start_serving(served, options, err) : BD_OK;
}

static bd_status encode(bd_call *call, bd_error *err)
{
    bd_call_mark(call, BD_MARK_ENCODING);
    bd_status status = bd_contract_present(&((bd_served_model *)call->servable)->contract, &call->infer, err);
    if (status == BD_OK)
        status = call->codec->encode(call, err);
    if (status != BD_OK)
        bd_bytes_release(&call->reply);
    bd_call_mark(call, BD_MARK_ENCODED);
    return status;
}

/* The thread that ran a call encodes its reply, so a large one never costs the loop anything. */
static bd_status write_reply(bd_request *request, bd_error *err)
{
    bd_call *call = request->context;
    if (call->lookup.outcome == BD_LOOKUP_MISS)
        bd_call_keep_outputs(call);
    return encode(call, err);
}

static void end(bd_request *request)
{
    bd_call_mark_run(request->context, request->entry.last_run);
    bd_call_end(request->context);
}

static bd_status decode(bd_call *call, bd_error *err)
{
    const bd_served_model *served = (bd_served_model *)call->servable;
    BD_TRY(bd_call_decode(call, err));
    BD_TRY(bd_served_model_admit(served, &call->infer, err));
    BD_TRY(bd_request_prepare(&call->request, served->model, &call->infer, err));
    bd_call_hold_inputs(call);
    if (served->servable.cache)
        bd_call_look_up(call, encode, !call->is_heavy);
    return BD_OK;
}

static bd_status look_up_heavy(bd_call *call, BD_UNUSED bd_error *err)
{
    bd_call_look_up(call, encode, false);
    return BD_OK;
}

static void enqueue(bd_call *call)
{
    bd_request *request = &call->request;
    if (call->lookup.outcome == BD_LOOKUP_HIT) {
        bd_call_end(call);
        return;
    }
    if (call->is_cancelled)
        bd_error_set(&request->error, BD_CANCELLED, BD_CLIENT_LEFT);
    if (request->error.status != BD_OK) {
        bd_call_refuse(call);
        return;
    }
    bd_call_mark(call, BD_MARK_QUEUED);
    if (bd_queue_submit(call->servable->queue, request, call->arrival_ns, &request->error) == BD_OK)
        call->is_queued = true;
    else
        bd_call_end(call);
}

static void after_decoding(bd_call *call)
{
    if (call->is_heavy)
        ((bd_served_model *)call->servable)->decoding--;
    if (call->lookup.outcome == BD_LOOKUP_HEAVY)
        bd_call_step(call, look_up_heavy, true, enqueue);
    else
        enqueue(call);
}

/* A call that is decoded on another thread counts against queue_limit meanwhile. */
static bd_status count_decoding(bd_served_model *served, bd_sender sender, bd_error *err)
{
    bd_status status = bd_queue_check_place(served->servable.queue, sender, served->decoding++, err);
    if (status != BD_OK)
        served->decoding--;
    return status;
}

static void submit(bd_call *call)
{
    call->request.memory = bd_call_memory(call);
    call->request.write_reply = write_reply;
    call->request.done = end;
    call->request.context = call;
    if (call->is_heavy && count_decoding((bd_served_model *)call->servable, call->request.sender,
                                         &call->request.error) != BD_OK)
        bd_call_refuse(call);
    else
        bd_call_step(call, decode, call->is_heavy, after_decoding);
}

static void cancel(bd_call *call)
{
    if (call->is_queued)
        bd_queue_cancel(call->servable->queue, &call->request);
}

static void free_model(bd_servable *servable)
{
    bd_served_model *served = (bd_served_model *)servable;
    bd_queue_free(servable->queue);
    bd_cache_free(servable->cache);
    bd_contract_release(&served->contract);
    bd_model_free(served->model);
    free(served);
}

const bd_servable_kind bd_model_kind = {.load = load, .submit = submit, .cancel = cancel, .free = free_model};
