#include "serving/ensemble/run.h"

#include <inttypes.h>

#include "serving/ensemble/members.h"
#include "serving/ensemble/state.h"
#include "serving/sequences/table.h"

enum {
    LIGHT_REPLY_BYTES = 64 << 10 /* of outputs that a loop may write itself */
};

static const bd_ensemble *ensemble_of(const bd_call *call)
{
    return (const bd_ensemble *)call->servable;
}

static void free_run(bd_ensemble_run *run)
{
    const bd_pipeline *pipeline = &run->ensemble->pipeline;
    bd_call *call = run->call;
    for (size_t i = 0; i < pipeline->tensor_count; i++)
        bd_run_tensor_release(run, &run->tensors[i]);
    for (size_t i = 0; i < pipeline->step_count; i++)
        bd_calls_drop_version(call->calls, run->steps[i].member);
    bd_reservation_shrink(bd_call_memory(call), run->bytes);
    call->request.context = NULL;
    free(run);
}

static void start_steps(bd_call *call);

static void end_run(bd_call *call)
{
    bd_ensemble_run *run = call->request.context;
    const bd_error *outcome = run->is_replying ? &run->fanout.error : &run->error;
    if (outcome->status != BD_OK) {
        call->request.error = *outcome;
        bd_bytes_release(&call->reply);
    }
    bd_fanout_close(&run->fanout, outcome->status);
    bd_sequences_conclude(call, outcome->status != BD_OK);
    const bd_ensemble_run *successor = bd_run_leave_sequence(run);
    if (successor)
        bd_call_resume(successor->call, start_steps);
    free_run(run);
    bd_call_end(call);
}

/* The reply goes through the ensemble's own queue, where it waits for memory and is counted as any is. */
static bd_status make_reply(bd_fanout *fanout, BD_UNUSED size_t index, bd_request **out,
                            BD_UNUSED bd_error *err)
{
    bd_ensemble_run *run = (bd_ensemble_run *)fanout;
    bd_call *call = run->call;
    size_t bytes = 0;
    for (size_t i = 0; i < call->infer.wanted_count; i++) {
        const bd_run_tensor *tensor =
            &run->tensors[run->ensemble->pipeline.output_tensors[call->infer.wanted[i].index]];
        const nd_array *array = &tensor->array;
        bytes += array->dtype == ND_STRING ? tensor->bytes : array->buffer ? nd_array_bytes(array) : 0;
    }
    bd_request *request = *out = &call->request;
    request->inputs = &run->rows;
    request->reply_bytes = call->parent ? 0 : bd_infer_guess_reply(&call->infer, bytes);
    request->is_complete = call->parent || bytes <= LIGHT_REPLY_BYTES;
    request->is_continuation = true;
    request->memory = bd_call_memory(call);
    request->write_reply = bd_ensemble_write_reply;
    return BD_OK;
}

static bd_status take_reply(BD_UNUSED bd_fanout *fanout, BD_UNUSED bd_request *member,
                            BD_UNUSED bd_error *err)
{
    return BD_OK;
}

static void return_to_loop(bd_fanout *fanout)
{
    bd_call_resume(((bd_ensemble_run *)fanout)->call, end_run);
}

static void end_if_idle(bd_ensemble_run *run)
{
    if (run->running)
        return;
    bd_call_mark(run->call, BD_MARK_RAN);
    run->is_replying = run->error.status == BD_OK;
    if (run->is_replying)
        bd_fanout_start(&run->fanout);
    else
        end_run(run->call);
}

/* Keeps the first failure. The steps that it cancels finish later. */
static void fail(bd_ensemble_run *run, const bd_error *err)
{
    if (run->error.status != BD_OK)
        return;
    run->error = *err;
    for (size_t i = 0; i < run->ensemble->pipeline.step_count; i++)
        if (run->steps[i].is_running)
            bd_call_cancel(&run->steps[i].call);
}

static bd_status name_step(const bd_ensemble_run *run, const bd_run_step *step, bd_error *err)
{
    if (err->status == BD_NOT_FOUND) /* the ensemble itself was found */
        err->status = BD_UNAVAILABLE;
    bd_pipeline_name_step(&run->ensemble->pipeline, (size_t)(step - run->steps), err);
    return bd_error_prefix(err, "in ensemble \"%s\"", run->ensemble->servable.name);
}

static void fail_as_late(bd_ensemble_run *run, const bd_run_step *step)
{
    bd_error err;
    bd_error_set(&err, BD_EXPIRED,
                 "Request timeout expired: it had not started after %" PRIu64 " microseconds",
                 run->timeout_ns / BD_NS_PER_US);
    name_step(run, step, &err);
    fail(run, &err);
}

static void finish_step(bd_call *call);

static uint64_t find_timeout(bd_call *call)
{
    return ((bd_run_step *)call)->timeout_ns;
}

static bd_status find_sequence(bd_call *call, BD_UNUSED bd_error *err)
{
    call->infer.sequence = call->parent->infer.sequence;
    return BD_OK;
}

/* A sequence stays on its own version, which may not be the one that the step holds. */
static bool may_be_elsewhere(const bd_ensemble_run *run, const bd_run_step *step)
{
    bd_calls *calls = run->call->calls;
    if (!bd_names_sequence(run->call))
        return false;
    bd_version *other = bd_sequences_find_other(calls->sequences, bd_string(step->member->name),
                                                (nd_string){0}, step->member);
    bd_calls_drop_version(calls, other);
    return other != NULL;
}

static void start_step(bd_ensemble_run *run, bd_run_step *step)
{
    static const bd_codec codec = {.decode = bd_step_give_inputs,
                                   .encode = bd_step_take_outputs,
                                   .finish = finish_step,
                                   .find_timeout = find_timeout,
                                   .find_sequence = find_sequence};
    uint64_t spent_ns = run->timeout_ns ? bd_now_ns() - run->call->arrival_ns : 0;
    if (run->timeout_ns && spent_ns >= run->timeout_ns)
        fail_as_late(run, step);
    if (run->error.status != BD_OK)
        return;
    step->timeout_ns = run->timeout_ns - spent_ns;
    step->is_running = true;
    run->running++;
    bd_call *call = &step->call;
    bd_call_init_step(call, run->call, &codec);
    call->request.is_continuation = run->call->request.is_continuation;
    if (step->member && !may_be_elsewhere(run, step)) {
        bd_call_begin(call);
        call->version = bd_version_ref(step->member);
        bd_call_submit(call, BD_TASK_INFER);
    } else {
        const Inference__EnsembleStep *config = step->plan->config;
        bd_call_infer(call, bd_string(config->model_name),
                      bd_string(config->model_version > 0 ? step->plan->version : ""), false);
    }
}

static void start_readers(bd_ensemble_run *run, size_t index)
{
    const bd_pipeline_tensor *tensor = &run->ensemble->pipeline.tensors[index];
    for (size_t i = 0; i < tensor->reader_count; i++) {
        bd_run_step *reader = &run->steps[tensor->readers[i]];
        if (reader->is_needed && --reader->lacking == 0)
            start_step(run, reader);
    }
}

static void finish_step(bd_call *call)
{
    bd_run_step *step = (bd_run_step *)call;
    bd_ensemble_run *run = step->run;
    const bd_pipeline_step *plan = step->plan;
    step->is_running = false;
    run->running--;
    run->call->request.is_continuation = true;
    if (call->request.error.status != BD_OK) {
        name_step(run, step, &call->request.error);
        fail(run, &call->request.error);
    }
    bd_sequences_keep_undo(call);
    bd_call_release(call);
    if (run->fanout.has_failed) /* it has lost its place to a lighter caller */
        fail(run, &run->fanout.error);
    for (size_t i = 0; i < plan->input_count; i++)
        if (--run->tensors[plan->inputs[i].tensor].uses == 0)
            bd_run_tensor_release(run, &run->tensors[plan->inputs[i].tensor]);
    for (size_t i = 0; i < plan->output_count; i++)
        start_readers(run, plan->outputs[i].tensor);
    end_if_idle(run);
}

/* Holds the versions that serve now, so that no reload or unload can fail the call from here on. */
static bd_status hold_member(const bd_ensemble_run *run, bd_run_step *step, bd_error *err)
{
    const bd_entry *entry =
        bd_repository_entry(run->call->calls->repository, bd_string(step->plan->config->model_name));
    if (entry && bd_entry_is_awaited(entry))
        return BD_OK;
    bd_version *member;
    if (bd_member_find(step->plan, entry, &member, err) != BD_OK)
        return name_step(run, step, err);
    step->member = bd_version_ref(member);
    return BD_OK;
}

/* Two calls that each waited for a member, and kept the room that the other's needs, would both fail. So one
 * that may wait, here or in a nested ensemble, holds no member that can be evicted. */
static void let_go_before_waiting(bd_ensemble_run *run)
{
    bd_calls *calls = run->call->calls;
    bd_run_step *end = run->steps + run->ensemble->pipeline.step_count;
    bool may_wait = false;
    for (const bd_run_step *step = run->steps; step < end; step++)
        may_wait |= step->is_needed && (!step->member || bd_version_ensemble(step->member));
    for (bd_run_step *step = run->steps; may_wait && step < end; step++)
        if (step->member &&
            bd_repository_entry(calls->repository, bd_string(step->member->name))->is_on_demand)
            bd_calls_drop_version(calls, BD_TAKE(step->member));
}

/* Goes back from the wanted outputs. */
static bd_status choose_steps(bd_ensemble_run *run, bd_error *err)
{
    const bd_pipeline *pipeline = &run->ensemble->pipeline;
    const bd_infer *infer = &run->call->infer;
    for (size_t i = 0; i < infer->wanted_count; i++)
        run->tensors[pipeline->output_tensors[infer->wanted[i].index]].uses++;
    for (size_t place = pipeline->step_count; place-- > 0;) {
        bd_run_step *step = &run->steps[pipeline->order[place]];
        const bd_pipeline_step *plan = step->plan = &pipeline->steps[pipeline->order[place]];
        step->run = run;
        step->lacking = plan->input_count;
        for (size_t i = 0; i < plan->output_count; i++)
            step->is_needed |= run->tensors[plan->outputs[i].tensor].uses > 0;
        if (!step->is_needed)
            continue;
        for (size_t i = 0; i < plan->input_count; i++)
            run->tensors[plan->inputs[i].tensor].uses++;
        BD_TRY(hold_member(run, step, err));
    }
    return BD_OK;
}

/* The call's own reservation has these. */
static void take_inputs(bd_ensemble_run *run)
{
    const bd_pipeline *pipeline = &run->ensemble->pipeline;
    int64_t rows = 1;
    for (size_t i = 0; i < pipeline->signature.input_count; i++) {
        const nd_array *input = &run->call->infer.inputs[i];
        if (bd_is_left_out(&pipeline->signature.inputs[i], input))
            continue;
        run->tensors[pipeline->input_tensors[i]].array = nd_retain(input);
        run->tensors[pipeline->input_tensors[i]].is_batched = pipeline->is_batched;
        rows = pipeline->is_batched ? input->shape.dims[0] : rows;
    }
    run->rows = nd_borrow(run, ND_U8, ND_SHAPE(rows, 0));
}

/* The loader refuses a cycle of ensembles, but two of them may be replaced while a call runs. */
static bd_status check_depth(const bd_call *call, bd_error *err)
{
    for (size_t depth = 0; call; call = call->parent)
        if (++depth > BD_DEEPEST_ENSEMBLE)
            return bd_fail(err, BD_UNAVAILABLE, "ensembles may be nested %d deep", BD_DEEPEST_ENSEMBLE);
    return BD_OK;
}

static bd_status new_run(bd_call *call, bd_error *err)
{
    const bd_ensemble *ensemble = ensemble_of(call);
    const bd_pipeline *pipeline = &ensemble->pipeline;
    size_t bytes = sizeof(bd_ensemble_run) + pipeline->step_count * sizeof(bd_run_step) +
                   pipeline->tensor_count * sizeof(bd_run_tensor);
    BD_TRY(check_depth(call, err));
    BD_TRY(bd_reservation_grow(bd_call_memory(call), bytes, err));
    bd_ensemble_run *run = call->request.context = calloc(1, bytes);
    if (!run)
        return bd_no_memory(err);
    run->call = call;
    run->ensemble = ensemble;
    run->tensors = (bd_run_tensor *)(run->steps + pipeline->step_count);
    run->bytes = bytes;
    uint64_t asked_ns = call->infer.timeout_ns, own_ns = ensemble->timeout_ns;
    run->timeout_ns = asked_ns && own_ns ? BD_MIN(asked_ns, own_ns) : BD_MAX(asked_ns, own_ns);
    run->fanout =
        (bd_fanout){1, make_reply, take_reply, return_to_loop, call->request.sender, call->infer.priority};
    take_inputs(run);
    BD_TRY(choose_steps(run, err));
    let_go_before_waiting(run);
    return bd_fanout_open(&run->fanout, ensemble->servable.queue, call->arrival_ns, err);
}

static void start_steps(bd_call *call)
{
    bd_ensemble_run *run = call->request.context;
    const bd_pipeline *pipeline = &run->ensemble->pipeline;
    bd_call_mark(call, BD_MARK_RUNNING);
    run->fanout.times.start_ns = run->fanout.times.stacked_ns = bd_now_ns();
    for (size_t i = 0; i < pipeline->signature.input_count; i++)
        start_readers(run, pipeline->input_tensors[i]);
    end_if_idle(run);
}

static void begin_run(bd_call *call)
{
    bd_error *err = &call->request.error;
    bd_call_leave_line(call);
    if (call->is_cancelled)
        bd_error_set(err, BD_CANCELLED, BD_CLIENT_LEFT);
    if (err->status != BD_OK || (err->status = new_run(call, err)) != BD_OK) {
        if (call->request.context)
            free_run(call->request.context);
        bd_call_refuse(call);
    } else if (bd_run_join_sequence(call->request.context)) {
        start_steps(call);
    }
}

/* Large requests are decoded on other threads, in any order. */
static void await_turn(bd_call *call)
{
    if (call->request.error.status == BD_OK && bd_names_sequence(call))
        bd_call_take_turn(call, begin_run);
    else
        begin_run(call);
}

static bd_status decode(bd_call *call, bd_error *err)
{
    BD_TRY(bd_call_decode(call, err));
    BD_TRY(bd_contract_admit(&ensemble_of(call)->contract, &call->infer, err));
    bd_call_hold_inputs(call);
    return BD_OK;
}

void bd_ensemble_submit(bd_call *call)
{
    call->request.context = NULL;
    bd_call_step(call, decode, call->is_heavy, await_turn);
}

void bd_ensemble_cancel(bd_call *call)
{
    bd_ensemble_run *run = call->request.context;
    if (run && run->is_replying)
        bd_fanout_cancel(&run->fanout);
    else if (run)
        fail(run, &(bd_error){BD_CANCELLED, BD_CLIENT_LEFT});
}
