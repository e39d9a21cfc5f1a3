/* A long batch pauses for shorter or more urgent ones. */
#include "batching/rig.h"

#include "batching/state.h"
#include "core/memory/meter.h"
#include "core/profiler/record.h"

#define KIB ((size_t)1 << 10)

/* A model that has not been timed is guessed to do this much in a second. */
static const double SECOND = 20e9;

static const bd_batch_policy defaults = {0};

static toy *new_yielding_model(bd_batch_policy policy)
{
    toy *model = new_model(policy);
    model->yields = model->is_shut = true;
    return model;
}

/* From a caller of its own. */
static call *taking(toy *model, int64_t rows, double seconds)
{
    call *c = new_call(model, rows);
    c->request.work = seconds * SECOND;
    c->request.is_complete = true;
    c->request.sender.connection = rig.call_count;
    return c;
}

static call *with_priority(call *c, uint64_t priority)
{
    c->request.priority = priority;
    return c;
}

/* It runs until its model is opened. */
static call *start(call *c)
{
    pthread_mutex_lock(&rig.lock);
    size_t started = rig.started;
    pthread_mutex_unlock(&rig.lock);
    submit(c);
    await_started(started + 1);
    return c;
}

static call *start_long_batch(double seconds)
{
    return start(taking(new_yielding_model(defaults), YIELDING_ROWS, seconds));
}

/* Twice, since a pause goes on while anything qualifies: by then whatever could interrupt has done so. */
static void let_short_ones_by(void)
{
    for (int i = 0; i < 2; i++) {
        assert_answered(submit(taking(new_model(defaults), 1, 0.001)));
        call *late = taking(new_model(defaults), 1, 1e9);
        late->request.timeout_ns = 2 * BD_NS_PER_MS;
        assert_int_equal(await_end(submit(late)), BD_EXPIRED);
    }
}

static void finish(call *c)
{
    open_model(c->model);
    assert_answered(c);
}

static void a_much_shorter_request_of_another_model_runs_inside_a_long_batch(BD_UNUSED void **state)
{
    call *running = start_long_batch(1000), *comparable = submit(taking(new_model(defaults), 1, 300));

    let_short_ones_by();

    assert_false(has_ended(running) || has_ended(comparable));
    finish(running);
    assert_answered(comparable);
    assert_int_equal(stats_of(running->model).yields.count, 2);
    assert_true(pthread_equal(running->done_on, rig.calls[2].done_on));
}

static void a_light_caller_of_the_same_model_interrupts_and_the_heavy_one_does_not(BD_UNUSED void **state)
{
    call *running = start_long_batch(1000), *own = taking(running->model, 1, 1);
    own->request.sender = running->request.sender;
    submit(own);

    assert_answered(submit(taking(running->model, 1, 1)));
    let_short_ones_by();

    assert_false(has_ended(own));
    finish(running);
    assert_answered(own);
}

static void one_of_many_equal_callers_waits_for_the_next_batch(BD_UNUSED void **state)
{
    occupy_worker(new_model(defaults));
    toy *model = new_yielding_model((bd_batch_policy){.max_batch_size = 1000});
    for (int i = 0; i < 30; i++)
        submit(taking(model, YIELDING_ROWS, 100));
    open_model(&rig.models[0]);
    await_started(2);
    call *equal = submit(taking(model, 1, 100));

    let_short_ones_by();

    assert_false(has_ended(equal));
    finish(equal);
}

static void an_urgent_request_interrupts_unless_it_is_far_longer(BD_UNUSED void **state)
{
    call *running = start(with_priority(taking(new_yielding_model(defaults), YIELDING_ROWS, 1000), 3));
    call *equal = submit(with_priority(taking(new_model(defaults), 1, 1000), 3));
    call *vast = submit(with_priority(taking(new_model(defaults), 1, 3000), 1));

    assert_answered(submit(with_priority(taking(new_model(defaults), 1, 1000), 2)));
    let_short_ones_by();
    call *lowly = submit(with_priority(taking(running->model, 1, 1), 4));
    let_short_ones_by();
    assert_false(has_ended(equal) || has_ended(vast) || has_ended(lowly));
    assert_answered(submit(with_priority(taking(running->model, 1, 1000), 2)));

    finish(running);
    assert_answered(equal);
    assert_answered(vast);
    assert_answered(lowly);
}

static void a_worker_holds_three_paused_batches_at_most(BD_UNUSED void **state)
{
    call *stack[] = {start_long_batch(1e6), start_long_batch(1e5), start_long_batch(1e4),
                     start_long_batch(1e3)};
    call *shortest = taking(new_model(defaults), 1, 1);
    shortest->request.timeout_ns = 20 * BD_NS_PER_MS;

    assert_int_equal(await_end(submit(shortest)), BD_EXPIRED);

    for (size_t i = BD_COUNT(stack); i-- > 0;) {
        assert_false(has_ended(stack[i]));
        finish(stack[i]);
    }
}

static void an_idle_worker_is_preferred_to_a_pause(BD_UNUSED void **state)
{
    call *running = start_long_batch(1000);

    assert_answered(submit(taking(new_model(defaults), 1, 1)));

    finish(running);
    assert_int_equal(stats_of(running->model).yields.count, 0);
}

static void a_gpu_batch_never_pauses(BD_UNUSED void **state)
{
    call *running =
        start(taking(new_yielding_model((bd_batch_policy){.is_offloaded = true}), YIELDING_ROWS, 1e9));
    call *shorter = taking(new_model(defaults), 1, 0.001);
    shorter->request.timeout_ns = 20 * BD_NS_PER_MS;

    assert_int_equal(await_end(submit(shorter)), BD_EXPIRED);

    finish(running);
}

static void a_paused_batch_keeps_its_memory_and_resumes_if_the_other_needs_it(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    call *running = taking(new_yielding_model(defaults), YIELDING_ROWS, 1000);
    call *fitting = taking(new_yielding_model(defaults), YIELDING_ROWS, 1),
         *large = taking(new_model(defaults), 1, 1);
    running->request.peak_bytes = large->request.peak_bytes = 600 * KIB;
    fitting->request.peak_bytes = 100 * KIB;
    start(running);
    submit(large);

    start(fitting);

    assert_int_equal(rig.budget.usage.used, 700 * KIB);
    finish(fitting);
    let_short_ones_by();
    assert_false(has_ended(large));
    finish(running);
    assert_answered(large);
}

static void one_that_runs_short_of_memory_in_a_pause_runs_again_afterwards(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    call *running = taking(new_yielding_model(defaults), YIELDING_ROWS, 1000);
    running->request.peak_bytes = 600 * KIB;
    start(running);
    toy *greedy = new_model(defaults);
    greedy->scratch_bytes = 500 * KIB;

    call *c = start(taking(greedy, 1, 1));
    let_short_ones_by();

    assert_false(has_ended(c));
    finish(running);
    assert_answered(c);
    assert_int_equal(c->request.entry.reruns, 1);
}

static void a_pause_counts_as_waiting_and_not_as_running(BD_UNUSED void **state)
{
    call *running = start_long_batch(1000);
    toy *other = new_model(defaults);
    other->member_ns = 30 * BD_NS_PER_MS;
    assert_answered(submit(taking(other, 1, 1)));
    finish(running);

    bd_stats stats = stats_of(running->model);

    uint64_t own_ns = stats.compute.input.ns + stats.compute.infer.ns + stats.compute.output.ns;
    assert_true(stats.yields.ns >= other->member_ns);
    assert_true(stats.queue.ns >= stats.yields.ns);
    assert_int_equal(stats.queue.ns + own_ns, stats.success.ns);
    assert_close(running->model->queue->speed.ns_per_work * running->request.work, (double)own_ns, 1e3);
}

static void a_flood_of_short_batches_cannot_starve_a_long_one(BD_UNUSED void **state)
{
    toy *flood = new_model((bd_batch_policy){.mode = BD_MODE_SEQUENTIAL});
    flood->member_ns = 2 * BD_NS_PER_MS;
    call *running = start_long_batch(0.02);
    for (int i = 0; i < 200; i++)
        submit(taking(flood, 1, 0.001));
    await_started(2);

    finish(running);

    bd_stats stats = stats_of(running->model);
    uint64_t own_ns = stats.compute.infer.ns;
    assert_all_answered();
    /* Each pause but the last began within its allowance: the time that it ran, and half its length. */
    uint64_t allowed_ns = own_ns + BD_MAX(own_ns, 20 * BD_NS_PER_MS) / 2, brief_ns = own_ns / 2;
    assert_in_range(stats.yields.count, 1, (allowed_ns + brief_ns) / flood->member_ns + 3);
}

static void a_batch_that_has_used_up_its_allowance_still_pauses_for_a_light_request(BD_UNUSED void **state)
{
    toy *slow = new_model(defaults), *light = new_model(defaults);
    slow->member_ns = 900 * BD_NS_PER_MS;
    call *running = start_long_batch(0.1);
    assert_answered(submit(taking(slow, 1, 0.02)));
    call *c = taking(light, 1, 0.001);
    c->request.timeout_ns = 500 * BD_NS_PER_MS; /* the batch needs longer to earn another pause */

    assert_answered(submit(c));

    finish(running);
}

static void an_interruption_that_runs_far_past_its_estimate_is_stopped_and_runs_again(BD_UNUSED void **state)
{
    toy *looping = new_model(defaults);
    call *timed = taking(looping, 1, 1e-4);
    timed->request.is_complete = false;
    assert_answered(submit(timed));
    looping->is_shut = looping->yields = true;
    call *running = start_long_batch(0.2);
    call *endless = with_reply(taking(looping, YIELDING_ROWS, 1e-9), KIB, KIB);
    endless->request.is_complete = false;
    start(endless);

    finish(running);

    assert_false(has_ended(endless));
    finish(endless);
    assert_int_equal(endless->request.entry.reruns, 1);
    read_reply(endless);
}

/* The rest is for the workers' side of it. */

typedef struct probe {
    nd_task task, waiting;
    nd_yielder yielder;
    int64_t covered, ranges, yields;
    bool had_meter, lost_meter;
} probe;

static void do_nothing(BD_UNUSED nd_task *task)
{
}

static void note_yield(nd_yielder *yielder, BD_UNUSED uint64_t now_ns)
{
    probe *self = (probe *)((char *)yielder - offsetof(probe, yielder));
    self->yields++;
    self->had_meter |= nd_meter_current() != NULL;
    nd_yield(); /* which must not come back here */
}

static void cover(void *context, int64_t begin, int64_t end)
{
    probe *self = context;
    self->covered += begin == self->covered ? end - begin : 0;
    self->ranges++;
    nanosleep(&(struct timespec){.tv_nsec = (end - begin) * 20000}, NULL); /* far more than was said */
    self->lost_meter |= !nd_meter_current();
}

static void run_long_loop(nd_task *task)
{
    probe *self = (probe *)task;
    nd_meter meter;
    nd_meter_start(&meter, 0, NULL, NULL);
    nd_yielder_set(&self->yielder);
    nd_workers_submit(&self->waiting);
    nd_parallel_for(1001, 10000, cover, self);
    nd_yielder_set(NULL);
    nd_meter_stop(&meter);
}

static void a_long_loop_on_one_worker_yields_between_its_ranges(BD_UNUSED void **state)
{
    probe self = {{run_long_loop}, {do_nothing}, {note_yield}};
    assert_ok(nd_workers_start(1, &rig.err), rig.err);

    nd_workers_submit(&self.task);
    nd_workers_stop();

    assert_int_equal(self.covered, 1001);
    assert_in_range(self.ranges, 20, 1001);
    assert_int_equal(self.yields, self.ranges);
    assert_false(self.had_meter || self.lost_meter);
}

static void the_profiler_does_not_charge_a_pause_to_the_site_that_made_it(BD_UNUSED void **state)
{
    nd_site outer = {0}, paused = {0}, other = {0};
    uint64_t start_ns = bd_now_ns(), pause_ns = 5 * BD_NS_PER_MS;
    nd_site_enter(&outer);
    nd_site_enter(&paused);

    nd_profiler_pause pause = nd_profiler_suspend();
    nd_site_enter(&other);
    nanosleep(&(struct timespec){.tv_nsec = (long)pause_ns}, NULL);
    nd_site_leave(&other, NULL, 0, 1, 1);
    nd_profiler_resume(&pause);

    nd_site_leave(&paused, NULL, 0, 1, 1);
    assert_null(other.outer);
    assert_in_range(outer.inner_ns, 1, bd_now_ns() - start_ns - pause_ns);
    nd_site_leave(&outer, NULL, 0, 1, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_much_shorter_request_of_another_model_runs_inside_a_long_batch),
        TEST(a_light_caller_of_the_same_model_interrupts_and_the_heavy_one_does_not),
        TEST(one_of_many_equal_callers_waits_for_the_next_batch),
        TEST(an_urgent_request_interrupts_unless_it_is_far_longer),
        TEST(a_worker_holds_three_paused_batches_at_most),
        THREADED_TEST(an_idle_worker_is_preferred_to_a_pause),
        TEST(a_gpu_batch_never_pauses),
        TEST(a_paused_batch_keeps_its_memory_and_resumes_if_the_other_needs_it),
        TEST(one_that_runs_short_of_memory_in_a_pause_runs_again_afterwards),
        TEST(a_pause_counts_as_waiting_and_not_as_running),
        TEST(a_flood_of_short_batches_cannot_starve_a_long_one),
        TEST(a_batch_that_has_used_up_its_allowance_still_pauses_for_a_light_request),
        TEST(an_interruption_that_runs_far_past_its_estimate_is_stopped_and_runs_again),
        cmocka_unit_test(a_long_loop_on_one_worker_yields_between_its_ranges),
        cmocka_unit_test(the_profiler_does_not_charge_a_pause_to_the_site_that_made_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
