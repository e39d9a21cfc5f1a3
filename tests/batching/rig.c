#include "batching/rig.h"

#include <stdio.h>

#include "base/lock.h"
#include "core/memory/allocator.h"
#include "core/memory/meter.h"
#include "core/threads/workers.h"

test_rig rig;

static void record_start(const nd_stack *input, const toy *model, const nd_caller *first)
{
    pthread_mutex_lock(&rig.lock);
    for (size_t i = 0; i < input->count; i++) {
        size_t used = strlen(rig.history);
        snprintf(rig.history + used, sizeof rig.history - used, "%s%g%s", i ? " " : "[",
                 *(float *)input->members[i].data, i + 1 == input->count ? "]" : "");
    }
    rig.started++;
    pthread_cond_broadcast(&rig.changed);
    while (model->is_shut && !model->yields)
        pthread_cond_wait(&rig.changed, &rig.lock);
    while (model->is_shut && input->members[0].shape.dims[0] == YIELDING_ROWS && !*first->is_cancelled) {
        bd_wait_until(&rig.changed, &rig.lock, bd_now_ns() + 100 * BD_NS_PER_US);
        pthread_mutex_unlock(&rig.lock);
        nd_yield();
        pthread_mutex_lock(&rig.lock);
    }
    pthread_mutex_unlock(&rig.lock);
}

static void run_toy(void *context, const nd_stack *input, size_t count, const nd_caller *callers,
                    nd_stack *output, bd_error *const *errors)
{
    const toy *model = context;
    record_start(input, model, callers);
    if (model->member_ns)
        nanosleep(&(struct timespec){.tv_nsec = (long)(count * model->member_ns)}, NULL);
    /* Outside the meter, so that tests can count in small numbers. */
    nd_meter *meter = nd_meter_swap(NULL);
    if (nd_stack_new(ND_F32, count, output, errors[0]) != BD_OK ||
        nd_buffer_new(count * sizeof rig.calls[0].elements, &output->buffer, errors[0]) != BD_OK)
        abort();
    nd_meter_swap(meter);
    nd_buffer *scratch[CALLS] = {0};
    float *y = nd_buffer_data(output->buffer);
    for (size_t i = 0; i < count; i++) {
        const float *x = input->members[i].data;
        output->members[i] = (nd_member){y, input->members[i].shape};
        errors[i]->status = x[0] < 0 ? bd_fail(errors[i], BD_INVALID, "negative input") : BD_OK;
        if (*callers[i].is_cancelled)
            bd_error_set(errors[i], BD_CANCELLED, "cancelled");
        else if (errors[i]->status == BD_OK && model->scratch_bytes)
            errors[i]->status = nd_buffer_new(model->scratch_bytes, &scratch[i], errors[i]);
        for (int64_t k = 0; k < nd_shape_count(&input->members[i].shape); k++)
            *y++ = x[k] + model->version;
    }
    for (size_t i = 0; i < count; i++)
        nd_buffer_release(scratch[i]);
}

static void observe(bd_request *request)
{
    call *c = request->context;
    bd_reservation_leave_model(&c->memory, nd_buffer_footprint(c->reply));
    pthread_mutex_lock(&rig.lock);
    c->done_calls++;
    c->done_on = pthread_self();
    pthread_cond_broadcast(&rig.changed);
    pthread_mutex_unlock(&rig.lock);
}

static void count_wake_up(BD_UNUSED void *context)
{
    pthread_mutex_lock(&rig.lock);
    rig.wake_ups++;
    pthread_mutex_unlock(&rig.lock);
}

static int start(int workers)
{
    rig = (test_rig){.budget = BD_BUDGET(SIZE_MAX),
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER};
    bd_scheduler_options options = {.budget = &rig.budget, .after_observers = count_wake_up};
    assert_ok(nd_workers_start(workers, &rig.err), rig.err);
    assert_ok(bd_scheduler_new(&options, &rig.scheduler, &rig.err), rig.err);
    return 0;
}

int rig_with_one_worker(BD_UNUSED void **state)
{
    return start(1);
}

int rig_with_three_workers(BD_UNUSED void **state)
{
    return start(3);
}

int rig_stop(BD_UNUSED void **state)
{
    for (size_t i = 0; i < rig.model_count; i++) {
        open_model(&rig.models[i]);
        bd_queue_free(rig.models[i].queue);
    }
    bd_scheduler_free(rig.scheduler);
    nd_workers_stop();
    for (size_t i = 0; i < rig.call_count; i++) {
        assert_in_range(rig.calls[i].done_calls, 0, 1);
        nd_release(&rig.calls[i].output);
        read_reply(&rig.calls[i]);
    }
    assert_int_equal(rig.budget.usage.used, 0);
    assert_int_equal(rig.budget.promised, 0);
    assert_int_equal(nd_allocator_read_stats().live_blocks, 0);
    return 0;
}

toy *new_model(bd_batch_policy policy)
{
    toy *model = &rig.models[rig.model_count++];
    model->version = 1000 * (float)rig.model_count;
    policy.queue_limit = policy.queue_limit ? policy.queue_limit : 1024;
    bd_runner runner = {run_toy, model, 1, 1};
    assert_ok(bd_queue_new(rig.scheduler, &runner, &policy, &model->queue, &rig.err), rig.err);
    return model;
}

call *new_call(toy *model, int64_t rows)
{
    call *c = &rig.calls[rig.call_count];
    for (size_t i = 0; i < BD_COUNT(c->elements); i++)
        c->elements[i] = (float)rig.call_count;
    rig.call_count++;
    c->model = model;
    c->input = nd_borrow(c->elements, ND_F32, ND_SHAPE(rows, 1));
    c->memory.budget = &rig.budget;
    c->request = (bd_request){
        .inputs = &c->input, .outputs = &c->output, .memory = &c->memory, .done = observe, .context = c};
    return c;
}

static bd_status write_reply(bd_request *request, bd_error *err)
{
    call *c = request->context;
    return nd_buffer_new(c->reply_bytes, &c->reply, err);
}

call *with_reply(call *c, size_t bytes, size_t guess)
{
    c->reply_bytes = bytes;
    c->request.reply_bytes = guess;
    c->request.write_reply = write_reply;
    return c;
}

void read_reply(call *c)
{
    nd_buffer_release(BD_TAKE(c->reply));
    bd_reservation_release(&c->memory);
}

bd_status try_submit(call *c)
{
    return bd_queue_submit(c->model->queue, &c->request, bd_now_ns(), &c->request.error);
}

call *submit(call *c)
{
    assert_ok(try_submit(c), c->request.error);
    return c;
}

call *send_call(toy *model, int64_t rows)
{
    call *c = submit(new_call(model, rows));
    bd_scheduler_flush(rig.scheduler);
    return c;
}

call *occupy_worker(toy *model)
{
    pthread_mutex_lock(&rig.lock);
    model->is_shut = true;
    size_t started = rig.started;
    pthread_mutex_unlock(&rig.lock);
    call *c = send_call(model, 1);
    await_started(started + 1);
    return c;
}

void open_model(toy *model)
{
    pthread_mutex_lock(&rig.lock);
    model->is_shut = false;
    pthread_cond_broadcast(&rig.changed);
    pthread_mutex_unlock(&rig.lock);
}

/* With the lock held. A lost wake-up becomes a failure, and not a hang. */
static void await_change(void)
{
    if (pthread_cond_timedwait(&rig.changed, &rig.lock, &(struct timespec){.tv_sec = time(NULL) + 20})) {
        pthread_mutex_unlock(&rig.lock);
        fail_msg("nothing more happened after %.200s", rig.history);
    }
}

void await_started(size_t batches)
{
    pthread_mutex_lock(&rig.lock);
    while (rig.started < batches)
        await_change();
    pthread_mutex_unlock(&rig.lock);
}

bd_status await_end(call *c)
{
    pthread_mutex_lock(&rig.lock);
    while (c->done_calls == 0)
        await_change();
    pthread_mutex_unlock(&rig.lock);
    return c->request.error.status;
}

bool has_ended(call *c)
{
    pthread_mutex_lock(&rig.lock);
    bool ended = c->done_calls > 0;
    pthread_mutex_unlock(&rig.lock);
    return ended;
}

bd_stats stats_of(const toy *model)
{
    bd_stats stats;
    bd_queue_stats(model->queue, &stats);
    return stats;
}

void assert_answered(call *c)
{
    assert_ok(await_end(c), c->request.error);
    assert_true(nd_shape_equal(&c->output.shape, &c->input.shape));
    for (int64_t i = 0; i < nd_count(&c->output); i++)
        assert_close(((float *)c->output.data)[i], c->elements[i] + c->model->version, 0);
}

void assert_all_answered(void)
{
    for (size_t i = 0; i < rig.call_count; i++)
        assert_answered(&rig.calls[i]);
}

void assert_history(const char *expected)
{
    char history[sizeof rig.history];
    pthread_mutex_lock(&rig.lock);
    memcpy(history, rig.history, sizeof history);
    pthread_mutex_unlock(&rig.lock);
    assert_string_equal(history, expected);
}
