/* Several queues, several workers, and sizing batches by their cost. */
#include "batching/rig.h"

#include "batching/batch_cost.h"
#include "core/memory/allocator.h"

static const bd_batch_policy defaults = {0}, sequential = {.mode = BD_MODE_SEQUENTIAL};

static call *costing(call *c, double work, size_t peak_bytes)
{
    c->request.work = work;
    c->request.peak_bytes = peak_bytes;
    c->request.is_complete = true;
    return c;
}

/* Has run a vast estimate in no time, so that whatever follows is predicted to be tiny. */
static toy *new_quick_model(bd_batch_policy policy)
{
    toy *model = new_model(policy);
    assert_answered(submit(costing(new_call(model, 1), 1e18, 0)));
    return model;
}

static bool ran_here(call *c)
{
    assert_answered(c);
    return pthread_equal(c->done_on, pthread_self());
}

static void tiny_requests_run_as_one_batch_in_the_flush_though_workers_are_busy(BD_UNUSED void **state)
{
    toy *model = new_quick_model(defaults);
    occupy_worker(new_model(defaults));
    for (int i = 0; i < 3; i++)
        assert_false(has_ended(submit(costing(new_call(model, 1), 1e6, 0))));

    bd_scheduler_flush(rig.scheduler);

    assert_history("[0][1][2 3 4]");
    assert_true(ran_here(&rig.calls[4]));
}

static void work_that_is_untimed_unpredictable_or_large_stays_off_the_loop(BD_UNUSED void **state)
{
    toy *untimed = new_model(defaults), *quick = new_quick_model(defaults);
    call *calls[] = {costing(new_call(untimed, 1), 1, 0), new_call(quick, 1),
                     costing(new_call(quick, 1), 1e30, 0),
                     costing(new_call(new_quick_model(sequential), 1), 1, 0)};
    for (size_t i = 0; i < BD_COUNT(calls); i++) {
        submit(calls[i]);
        bd_scheduler_flush(rig.scheduler);
        assert_false(ran_here(calls[i]));
    }
}

/* A model that only reshapes takes no time, but its reply does. */
static void a_large_tensor_stays_off_the_loop_however_quick_its_model(BD_UNUSED void **state)
{
    bd_speed_estimate pace = {.ns_per_work = 1e-9};

    assert_true(
        bd_batch_cost_is_tiny(&(bd_batch_cost){.count = 1, .input_bytes = 1000, .peak_bytes = 1000}, &pace));
    assert_false(bd_batch_cost_is_tiny(&(bd_batch_cost){.count = 1, .input_bytes = 1 << 20}, &pace));
    assert_false(bd_batch_cost_is_tiny(&(bd_batch_cost){.count = 1, .peak_bytes = 1 << 20}, &pace));
}

static void one_core_keeps_longer_batches_on_the_loop(BD_UNUSED void **state)
{
    bd_batch_cost load = {.count = 1, .work = 500e3};

    assert_false(bd_batch_cost_is_tiny(&load, &(bd_speed_estimate){.ns_per_work = 1}));
    assert_true(bd_batch_cost_is_tiny(&load, &(bd_speed_estimate){.ns_per_work = 1, .has_one_core = true}));
    assert_false(bd_batch_cost_is_tiny(&load, &(bd_speed_estimate){.ns_per_work = 2, .has_one_core = true}));
}

static void the_pace_follows_measurements_and_shrugs_off_one_stall(BD_UNUSED void **state)
{
    bd_speed_estimate pace = {0};
    bd_batch_cost load = {.count = 1, .work = 1e9};
    bd_speed_estimate_correct(&pace, &load, 1000 * BD_NS_PER_MS);
    assert_close(bd_speed_estimate_predict_ns(&pace, &load), 1e9, 1);
    assert_false(bd_batch_cost_is_tiny(&load, &pace));

    for (int i = 0; i < 40; i++)
        bd_speed_estimate_correct(&pace, &load, 10 * BD_NS_PER_US);
    assert_close(bd_speed_estimate_predict_ns(&pace, &load), 10e3, 100);

    bd_speed_estimate_correct(&pace, &load, 50 * BD_NS_PER_MS);
    assert_true(bd_batch_cost_is_tiny(&load, &pace));
}

static void an_automatic_batch_is_bounded_by_time_and_by_deadlines(BD_UNUSED void **state)
{
    bd_speed_estimate pace = {.ns_per_work = 1};
    bd_batch_cost light = {.count = 500, .rows = 500, .work = 5e6}, slow = {.count = 2, .work = 1e9};

    assert_true(bd_batch_cost_fullness(&light, &pace, &defaults, 0) < 1);
    assert_true(bd_batch_cost_fullness(&light, &pace, &defaults, 10 * BD_NS_PER_MS) > 1);
    assert_true(bd_batch_cost_fullness(&slow, &pace, &defaults, 0) > 1);
}

static void more_arithmetic_for_each_byte_earns_a_batch_more_bytes(BD_UNUSED void **state)
{
    bd_speed_estimate pace = {.ns_per_work = 1e-9};
    bd_batch_cost streaming = {.count = 4, .work = 1e8, .peak_bytes = 20 << 20};
    bd_batch_cost dense = {.count = 4, .work = 2e10, .peak_bytes = 20 << 20};
    bd_batch_cost vast = {.count = 4, .work = 1e14, .peak_bytes = 1 << 30};

    assert_true(bd_batch_cost_fullness(&streaming, &pace, &defaults, 0) > 1);
    assert_true(bd_batch_cost_fullness(&dense, &pace, &defaults, 0) < 1);
    assert_true(bd_batch_cost_fullness(&vast, &pace, &defaults, 0) > 1);
}

static void a_batch_outgrows_the_cache_only_to_share_large_weights(BD_UNUSED void **state)
{
    bd_speed_estimate pace = {.ns_per_work = 1e-9};
    bd_batch_cost dense = {.count = 4, .work = 2e10, .peak_bytes = 20 << 20};
    bd_batch_cost cached = {.count = 4, .work = 2e10, .peak_bytes = 900 << 10};
    bd_batch_policy light = defaults, heavy = defaults;
    light.weight_bytes = 100 << 10;
    heavy.weight_bytes = 40 << 20;

    assert_true(bd_batch_cost_fullness(&dense, &pace, &light, 0) > 1);
    assert_true(bd_batch_cost_fullness(&cached, &pace, &light, 0) < 1);
    assert_true(bd_batch_cost_fullness(&dense, &pace, &heavy, 0) < 1);
}

static void a_model_that_proves_slower_than_its_estimate_gets_smaller_batches(BD_UNUSED void **state)
{
    toy *model = new_model(defaults);
    model->member_ns = 80 * BD_NS_PER_MS;
    occupy_worker(model);
    send_call(model, 1);
    send_call(model, 1);
    open_model(model);
    assert_all_answered();
    assert_history("[0][1][2]");
}

static void every_idle_worker_takes_a_batch(BD_UNUSED void **state)
{
    toy *model = new_model(sequential);
    model->is_shut = true;
    for (int i = 0; i < 5; i++)
        send_call(model, 1);
    await_started(3);
    assert_int_equal(stats_of(model).running, 3);
    open_model(model);
    assert_all_answered();
}

static void a_gpu_runs_two_batches_at_a_time_and_the_rest_gather_for_the_next(BD_UNUSED void **state)
{
    /* An automatic size would shrink with the time for which the first two are held. */
    toy *model = new_model((bd_batch_policy){.max_batch_size = 8, .is_offloaded = true});
    model->is_shut = true;
    for (int i = 1; i <= 2; i++) {
        send_call(model, 1);
        await_started(i);
    }
    for (int i = 0; i < 3; i++)
        send_call(model, 1);
    assert_answered(send_call(new_model(defaults), 1)); /* the third worker has looked at the queues */
    assert_int_equal(stats_of(model).waiting, 3);
    open_model(model);
    assert_all_answered();
    assert_history("[0][1][5][2 3 4]");
}

static void a_gpu_batch_is_never_tiny_and_outgrows_the_cache(BD_UNUSED void **state)
{
    bd_speed_estimate pace = {.is_offloaded = true};
    bd_batch_cost one = {.count = 1, .work = 1e6},
                  many = {.count = 150, .work = 1.5e8, .peak_bytes = 400 << 20};
    bd_speed_estimate_correct(&pace, &one, 900 * BD_NS_PER_US);

    assert_false(bd_batch_cost_is_tiny(&one, &pace));
    assert_true(bd_batch_cost_fullness(&many, &pace, &defaults, 0) < 1);
    assert_true(bd_batch_cost_fullness(&(bd_batch_cost){.count = 2, .largest_bytes = 100 << 20}, &pace,
                                       &defaults, 0) > 1);
    many.work *= 2;
    assert_true(bd_batch_cost_fullness(&many, &pace, &defaults, 0) > 1);
}

static void
a_large_models_batch_outlasts_the_time_limit_until_its_weights_are_amortised(BD_UNUSED void **state)
{
    bd_batch_policy large = defaults;
    large.row_work = 1e9;
    bd_speed_estimate pace = {0};
    bd_speed_estimate_correct(&pace, &(bd_batch_cost){.count = 1, .work = 12e9}, 200 * BD_NS_PER_MS);
    bd_batch_cost ten = {.count = 10, .work = 120e9}, eleven = {.count = 11, .work = 132e9};

    assert_true(bd_batch_cost_fullness(&ten, &pace, &defaults, 0) > 1);
    assert_true(bd_batch_cost_fullness(&ten, &pace, &large, 0) < 1);
    assert_true(bd_batch_cost_fullness(&eleven, &pace, &large, 0) > 1);
    assert_true(bd_batch_cost_fullness(&ten, &pace, &large, BD_NS_PER_S) > 1);
}

static void a_slow_models_backlog_does_not_hold_up_a_fast_model(BD_UNUSED void **state)
{
    toy *slow = new_model(sequential), *fast = new_model(sequential);
    slow->member_ns = 200 * BD_NS_PER_MS;
    occupy_worker(slow);
    send_call(slow, 1);
    for (int i = 0; i < 3; i++)
        send_call(fast, 1);
    open_model(slow);
    assert_all_answered();
    assert_history("[0][2][3][4][1]");
}

static void an_idle_model_saves_up_no_claim_on_the_workers(BD_UNUSED void **state)
{
    toy *busy = new_model(sequential), *idle = new_model(sequential);
    busy->member_ns = 200 * BD_NS_PER_MS;
    assert_answered(send_call(busy, 1));
    busy->member_ns = 0;
    idle->member_ns = 10 * BD_NS_PER_MS;
    occupy_worker(busy);
    send_call(busy, 1);
    for (int i = 0; i < 15; i++)
        send_call(idle, 1);
    open_model(busy);

    assert_all_answered();

    assert_true(strstr(rig.history, "[2]") < strstr(rig.history, "[17]"));
}

static void a_queued_request_runs_on_the_version_that_accepted_it(BD_UNUSED void **state)
{
    toy *old = new_model(defaults);
    occupy_worker(old);
    send_call(old, 1);
    toy *new = new_model(defaults);
    bd_queue_end_delay(old->queue);
    send_call(new, 1);
    open_model(old);
    assert_all_answered();

    bd_queue_free(BD_TAKE(old->queue));

    assert_answered(send_call(new, 1));
}

static void free_own_queue(bd_request *request)
{
    bd_queue_free(BD_TAKE(((call *)request->context)->model->queue));
}

static void the_last_observer_may_free_its_queue(BD_UNUSED void **state)
{
    toy *model = new_quick_model(defaults);
    call *last = costing(new_call(model, 1), 1, 0);
    last->request.done = free_own_queue;
    submit(last);

    bd_scheduler_flush(rig.scheduler);

    assert_null(model->queue);
}

static void freeing_a_queue_waits_for_its_running_batch(BD_UNUSED void **state)
{
    toy *model = new_model(defaults);
    model->member_ns = 20 * BD_NS_PER_MS;
    call *c = send_call(model, 1);
    await_started(1);

    bd_queue_free(BD_TAKE(model->queue));

    assert_non_null(c->output.data);
}

static void a_batch_wakes_its_loop_once(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 8, .max_delay_ns = UINT64_MAX});
    for (int i = 0; i < 8; i++)
        send_call(model, 1);
    assert_all_answered();
    bd_queue_free(BD_TAKE(model->queue));
    bd_scheduler_free(BD_TAKE(rig.scheduler));
    assert_int_equal(rig.wake_ups, 1);
}

static void a_warm_queue_asks_the_system_for_no_memory(BD_UNUSED void **state)
{
    toy *model = new_quick_model(defaults);
    uint64_t misses = 0;
    for (int round = 0; round < 3; round++) {
        misses = nd_allocator_read_stats().misses;
        for (int i = 0; i < 8; i++)
            submit(costing(new_call(model, 2), 1, 0));
        bd_scheduler_flush(rig.scheduler);
        for (size_t i = rig.call_count - 8; i < rig.call_count; i++) {
            assert_true(ran_here(&rig.calls[i]));
            nd_release(&rig.calls[i].output);
        }
    }
    assert_int_equal(nd_allocator_read_stats().misses, misses);
}

enum {
    CLIENTS = 4,
    WINDOW = 16,
    ROUNDS = 100,
};

typedef struct client {
    pthread_t thread;
    call *calls;
    uint64_t seed, wrong;
} client;

static void submit_at_random(client *self, call *c, bool *is_accepted)
{
    c->model = &rig.models[random_int(&self->seed, 0, MODELS - 1)];
    c->request.is_complete = random_int(&self->seed, 0, 3) > 0;
    c->request.priority = (uint64_t)random_int(&self->seed, 0, 2);
    c->request.timeout_ns = (uint64_t)random_int(&self->seed, 0, 2) * 100 * BD_NS_PER_US;
    c->request.peak_bytes = (size_t)random_int(&self->seed, 0, 12 << 10);
    c->done_calls = 0;
    *is_accepted = try_submit(c) == BD_OK;
    if (*is_accepted && random_int(&self->seed, 0, 7) == 0)
        bd_queue_cancel(c->model->queue, &c->request);
}

/* One thread with many requests in flight. */
static void *run_client(void *argument)
{
    client *self = argument;
    for (int round = 0; round < ROUNDS; round++) {
        bool is_accepted[WINDOW];
        for (size_t i = 0; i < WINDOW; i++)
            submit_at_random(self, &self->calls[i], &is_accepted[i]);
        bd_scheduler_flush(rig.scheduler);
        for (size_t i = 0; i < WINDOW; i++) {
            call *c = &self->calls[i];
            if (is_accepted[i] && await_end(c) == BD_OK)
                self->wrong += *(float *)c->output.data != c->elements[0] + c->model->version;
            self->wrong += c->done_calls != is_accepted[i];
            nd_release(&c->output);
        }
    }
    return NULL;
}

static void under_a_storm_each_request_ends_once_and_the_gauges_return_to_zero(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 64 << 10;
    new_model(defaults);
    new_model((bd_batch_policy){.max_batch_size = 6, .max_delay_ns = 150 * BD_NS_PER_US});
    new_model((bd_batch_policy){.mode = BD_MODE_SEQUENTIAL, .queue_limit = 4});
    for (int64_t i = 0; i < CLIENTS * WINDOW; i++)
        new_call(NULL, 1 + i % 3);
    client clients[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = (client){.calls = &rig.calls[i * WINDOW], .seed = i};
        assert_int_equal(pthread_create(&clients[i].thread, NULL, run_client, &clients[i]), 0);
    }

    uint64_t wrong = 0, counted = 0;
    for (size_t i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i].thread, NULL);
        wrong += clients[i].wrong;
    }

    assert_int_equal(wrong, 0);
    for (size_t i = 0; i < MODELS; i++) {
        bd_stats stats = stats_of(&rig.models[i]);
        assert_int_equal(stats.waiting + stats.running, 0);
        assert_true(stats.success.count > 0);
        counted += stats.success.count + stats.fail.count;
    }
    assert_int_equal(counted, CLIENTS * WINDOW * ROUNDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(tiny_requests_run_as_one_batch_in_the_flush_though_workers_are_busy),
        TEST(work_that_is_untimed_unpredictable_or_large_stays_off_the_loop),
        TEST(a_large_tensor_stays_off_the_loop_however_quick_its_model),
        TEST(one_core_keeps_longer_batches_on_the_loop),
        TEST(the_pace_follows_measurements_and_shrugs_off_one_stall),
        TEST(an_automatic_batch_is_bounded_by_time_and_by_deadlines),
        TEST(more_arithmetic_for_each_byte_earns_a_batch_more_bytes),
        TEST(a_batch_outgrows_the_cache_only_to_share_large_weights),
        TEST(a_model_that_proves_slower_than_its_estimate_gets_smaller_batches),
        THREADED_TEST(every_idle_worker_takes_a_batch),
        THREADED_TEST(a_gpu_runs_two_batches_at_a_time_and_the_rest_gather_for_the_next),
        TEST(a_gpu_batch_is_never_tiny_and_outgrows_the_cache),
        TEST(a_large_models_batch_outlasts_the_time_limit_until_its_weights_are_amortised),
        TEST(a_slow_models_backlog_does_not_hold_up_a_fast_model),
        TEST(an_idle_model_saves_up_no_claim_on_the_workers),
        TEST(a_queued_request_runs_on_the_version_that_accepted_it),
        TEST(the_last_observer_may_free_its_queue),
        TEST(freeing_a_queue_waits_for_its_running_batch),
        TEST(a_batch_wakes_its_loop_once),
        TEST(a_warm_queue_asks_the_system_for_no_memory),
        THREADED_TEST(under_a_storm_each_request_ends_once_and_the_gauges_return_to_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
