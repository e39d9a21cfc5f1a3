#include "serving/sequences/stateful_model.h"

#include <inttypes.h>

#include "core/ops/create.h"
#include "serving/sequences/ports.h"
#include "serving/served_model/served_model.h"

enum {
    DEFAULT_SEQUENCES = 10000,
    DEFAULT_IDLE_US = 1000000, /* as in Triton */
    REPLY_GUESS = 1024,
};

typedef struct stateful_model {
    bd_servable servable;
    bd_served_model *plain;
    bd_sequence_ports ports;
    bd_sequence_table table;
} stateful_model;

static stateful_model *model_of(const bd_call *call)
{
    return (stateful_model *)call->servable;
}

const bd_sequence_table *bd_version_sequences(const bd_version *version)
{
    const bd_servable *servable = bd_version_infer(version);
    return servable->kind == &bd_stateful_kind ? &((const stateful_model *)servable)->table : NULL;
}

static size_t sequence_limit(const Inference__SequenceBatching *batching, const bd_config *config,
                             const char *name)
{
    size_t own = bd_config_model_number(config, name, BD_KEY_MAX_SEQUENCES);
    bool is_oldest = batching->strategy_case == INFERENCE__SEQUENCE_BATCHING__STRATEGY_OLDEST;
    size_t candidates = is_oldest ? (size_t)batching->oldest->max_candidate_sequences : 0;
    return own ? own : candidates ? candidates : DEFAULT_SEQUENCES;
}

static bd_status load_plain(bd_version *version, const bd_load_options *options, bd_error *err)
{
    bd_manifest manifest = *options->manifest;
    bd_load_options plain = *options;
    plain.manifest = &manifest;
    manifest.config = bd_tree_share(&options->manifest->config);
    bd_status status = bd_config_for_one_step(&manifest.config, err);
    if (status == BD_OK)
        status = bd_model_kind.load(version, &plain, err);
    bd_tree_release(&manifest.config);
    return status;
}

static bd_status load(bd_version *version, const bd_load_options *options, bd_error *err)
{
    const Inference__SequenceBatching *batching =
        ((const bd_model_config *)options->manifest->config.root)->sequence_batching;
    if (!batching || bd_version_infer(version))
        return BD_OK;
    BD_TRY(load_plain(version, options, err));
    if (!options->scheduler)
        return BD_OK;
    stateful_model *model = calloc(1, sizeof *model);
    if (!model)
        return bd_no_memory(err);
    const bd_servable *plain = bd_version_infer(version);
    model->plain = (bd_served_model *)plain;
    model->servable = (bd_servable){&bd_stateful_kind,     version->name,           &model->ports.signature,
                                    .queue = plain->queue, .device = plain->device, .keeps_order = true};
    version->servables[BD_TASK_INFER] = &model->servable;

    BD_TRY(bd_sequence_ports_make(&model->ports, &model->plain->contract, options->manifest,
                                  options->request_bytes, err));
    model->servable.config = model->ports.config;
    model->servable.resident_bytes = plain->resident_bytes + model->ports.initial_bytes;
    uint64_t idle_us = batching->max_sequence_idle_microseconds;
    model->table = (bd_sequence_table){version, model->ports.state_count,
                                       sequence_limit(batching, options->config, version->name),
                                       bd_ns_from_us(idle_us ? idle_us : DEFAULT_IDLE_US)};
    return BD_OK;
}

static void free_model(bd_servable *servable)
{
    stateful_model *model = (stateful_model *)servable;
    bd_sequence_ports_release(&model->ports);
    bd_model_kind.free(&model->plain->servable);
    free(model);
}

/* An output is a part of its whole batch's buffer, which a sequence must not keep. */
static bd_status copy_states(const bd_sequence_ports *ports, const bd_infer *infer, nd_array *out,
                             size_t *bytes, bd_error *err)
{
    for (size_t i = 0; i < ports->state_count; i++) {
        const bd_state_port *state = &ports->states[i];
        nd_array value = infer->outputs[state->output];
        if (bd_fit_shape(&state->form, infer->is_bare, &value, err) != BD_OK)
            return bd_error_prefix(err, "output \"%s\" cannot be the next state",
                                   infer->signature->outputs[state->output].name);
        BD_TRY(nd_dup(&value, ND_C, &out[i], ND_HOST(err)));
        *bytes += nd_buffer_footprint(out[i].buffer);
    }
    return BD_OK;
}

/* Nothing can fail after it, so this is where the state changes, as its last act. */
static bd_status write_reply(bd_request *request, bd_error *err)
{
    bd_call *call = request->context;
    const stateful_model *model = model_of(call);
    bd_live_sequence *sequence = call->in_sequence.sequence;
    size_t count = model->ports.state_count, bytes = 0;
    nd_array *fresh = sequence->states + count;
    bd_call_mark(call, BD_MARK_ENCODING);
    bd_status status =
        call->infer.sequence.is_end ? BD_OK : copy_states(&model->ports, &call->infer, fresh, &bytes, err);
    if (status == BD_OK)
        status = bd_contract_present(&model->plain->contract, &call->infer, err);
    if (status == BD_OK)
        status = call->codec->encode(call, err);
    if (status == BD_OK)
        status = bd_sequence_advance(call, bytes, err);
    if (status != BD_OK)
        bd_bytes_release(&call->reply);
    for (size_t i = 0; i < count; i++) {
        nd_release(&fresh[i]);
        fresh[i] = (nd_array){0};
    }
    bd_call_mark(call, BD_MARK_ENCODED);
    return status;
}

static void take_turn(bd_call *call);

static void end_turn(bd_request *request)
{
    bd_call *call = request->context, *next = bd_sequence_leave(call);
    bd_call_mark_run(call, request->entry.last_run);
    bd_call_end(call);
    if (next)
        bd_call_resume(next, take_turn);
}

static bd_status add_state(bd_call *call, bd_error *err)
{
    const stateful_model *model = model_of(call);
    const bd_live_sequence *sequence = call->in_sequence.sequence;
    bd_infer *infer = &call->infer;
    if (!infer->sequence.is_start && !sequence->has_begun)
        return bd_sequence_fail_unknown(&model->table, &infer->sequence, err);
    BD_TRY(bd_sequence_ports_fill(&model->ports, infer->sequence.is_start ? NULL : sequence->states, infer,
                                  err));
    BD_TRY(bd_served_model_admit(model->plain, infer, err));
    BD_TRY(bd_request_prepare(&call->request, model->plain->model, infer, err));
    if (!call->request.reply_bytes)
        call->request.reply_bytes = REPLY_GUESS + (infer->sequence.is_end ? 0 : sequence->state_bytes);
    return BD_OK;
}

static void enqueue(bd_call *call)
{
    bd_request *request = &call->request;
    bd_queue *queue = call->servable->queue;
    if (call->is_cancelled)
        bd_error_set(&request->error, BD_CANCELLED, BD_CLIENT_LEFT);
    if (request->error.status != BD_OK)
        bd_queue_count_refusal(queue, request->error.status);
    else
        call->is_queued = bd_queue_submit(queue, request, call->arrival_ns, &request->error) == BD_OK;
    if (!call->is_queued)
        end_turn(request);
}

static void take_turn(bd_call *call)
{
    bd_call_step(call, add_state, call->is_heavy, enqueue);
}

static bd_status check_request(const stateful_model *model, const bd_infer *infer, bd_error *err)
{
    const bd_sequence_tag *tag = &infer->sequence;
    if (!tag->number && !tag->text_size)
        return bd_fail(err, BD_INVALID,
                       "inference request to model '%s' must specify a non-zero or non-empty correlation ID: "
                       "it keeps state, so give the parameter \"sequence_id\"",
                       model->servable.name);
    if (tag->text_size > BD_LONGEST_SEQUENCE_ID)
        return bd_fail(err, BD_INVALID, "\"sequence_id\" may have %d bytes, but has %zu",
                       BD_LONGEST_SEQUENCE_ID, tag->text_size);
    for (size_t i = 0; model->servable.config->max_batch_size && i < infer->signature->input_count; i++) {
        const bd_port *port = &infer->signature->inputs[i];
        const nd_array *input = &infer->inputs[i];
        if (!bd_is_left_out(port, input) && input->shape.rank > 0 && input->shape.dims[0] != 1)
            return bd_fail(
                err, BD_INVALID,
                "input \"%s\": a request of a sequence must specify batch-size 1, but it has %" PRId64
                " rows",
                port->name, input->shape.dims[0]);
    }
    return BD_OK;
}

static bd_status decode(bd_call *call, bd_error *err)
{
    const stateful_model *model = model_of(call);
    BD_TRY(bd_call_decode(call, err));
    BD_TRY(check_request(model, &call->infer, err));
    BD_TRY(bd_sequence_ports_widen(&model->ports, &model->plain->contract.signature, &call->infer, err));
    bd_call_hold_inputs(call);
    bd_call_mark(call, BD_MARK_DECODED);
    return BD_OK;
}

static void join(bd_call *call)
{
    bd_error *err = &call->request.error;
    bool is_first;
    if (call->is_cancelled)
        bd_error_set(err, BD_CANCELLED, BD_CLIENT_LEFT);
    bd_call_leave_line(call);
    if (err->status != BD_OK || bd_sequence_join(&model_of(call)->table, call, &is_first, err) != BD_OK) {
        bd_call_refuse(call);
        return;
    }
    bd_call_mark(call, BD_MARK_QUEUED);
    if (is_first)
        take_turn(call);
}

static void start_decoding(bd_call *call)
{
    bd_call_step(call, decode, call->is_heavy, join);
}

static void submit(bd_call *call)
{
    call->request.memory = bd_call_memory(call);
    call->request.write_reply = write_reply;
    call->request.done = end_turn;
    call->request.context = call;
    bd_call_take_turn(call, start_decoding);
}

static void cancel(bd_call *call)
{
    if (call->is_queued) {
        bd_queue_cancel(call->servable->queue, &call->request);
    } else if (bd_sequence_withdraw(call)) {
        bd_error_set(&call->request.error, BD_CANCELLED, BD_CLIENT_LEFT);
        bd_call_refuse(call);
    }
}

const bd_servable_kind bd_stateful_kind = {
    .load = load, .submit = submit, .cancel = cancel, .free = free_model};
