/* One model's queue: how batches form, and how requests end early. */
#include "batching/rig.h"

static const bd_batch_policy defaults = {0};
static const uint64_t HOUR_NS = 3600 * BD_NS_PER_S;

/* Sends calls of these rows while the only worker is busy, and checks the batches that they form. */
static void assert_batches(bd_batch_policy policy, const int64_t *rows, size_t count, const char *history)
{
    toy *model = new_model(policy);
    occupy_worker(model);
    for (size_t i = 0; i < count; i++)
        send_call(model, rows[i]);
    open_model(model);
    assert_all_answered();
    assert_history(history);
}

static void a_lone_request_starts_at_once_and_others_gather_behind_it(BD_UNUSED void **state)
{
    assert_batches((bd_batch_policy){.max_batch_size = 64}, (int64_t[]){1, 5, 12, 1}, 4, "[0][1 2 3 4]");
}

static void max_batch_size_counts_rows_and_a_larger_request_runs_alone(BD_UNUSED void **state)
{
    assert_batches((bd_batch_policy){.max_batch_size = 4}, (int64_t[]){1, 3, 2, 9, 1, 1}, 6,
                   "[0][1 2][3][4][5 6]");
}

static void sequential_runs_each_request_alone(BD_UNUSED void **state)
{
    assert_batches((bd_batch_policy){.mode = BD_MODE_SEQUENTIAL}, (int64_t[]){1, 2, 1}, 3, "[0][1][2][3]");
}

static void inplace_answers_on_the_submitting_thread(BD_UNUSED void **state)
{
    call *c = submit(new_call(new_model((bd_batch_policy){.mode = BD_MODE_INPLACE}), 3));
    assert_true(has_ended(c));
    assert_true(pthread_equal(c->done_on, pthread_self()));
    assert_answered(c);
}

static void a_full_batch_does_not_wait_out_max_delay(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 3, .max_delay_ns = HOUR_NS});
    for (int i = 0; i < 4; i++)
        send_call(model, 1);
    assert_answered(&rig.calls[2]);
    assert_history("[0 1 2]");
    assert_int_equal(stats_of(model).waiting, 1);
}

static void what_a_full_batch_leaves_behind_runs_after_max_delay(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 4, .max_delay_ns = 20 * BD_NS_PER_MS});
    for (int round = 0; round < 2; round++) {
        send_call(model, 3);
        uint64_t sent_ns = bd_now_ns();
        assert_answered(send_call(model, 2));
        assert_true(bd_now_ns() - sent_ns >= 20 * BD_NS_PER_MS);
    }
    assert_history("[0][1][2][3]");
}

static void higher_priority_goes_first_and_equals_keep_their_order(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 2});
    occupy_worker(model);
    const uint64_t priorities[] = {0, 7, 1, UINT64_MAX, 7, 1, 0};
    for (size_t i = 0; i < BD_COUNT(priorities); i++) {
        call *c = new_call(model, 1);
        c->request.priority = priorities[i];
        submit(c);
    }
    open_model(model);
    assert_all_answered();
    assert_history("[0][3 6][2 5][4 1][7]");
}

static call *send_with_timeout(toy *model, uint64_t timeout_ns)
{
    call *c = new_call(model, 1);
    c->request.timeout_ns = timeout_ns;
    return submit(c);
}

static void a_deadline_passes_while_a_long_batch_runs_and_is_never_computed(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 8});
    occupy_worker(model);
    call *patient = send_with_timeout(model, HOUR_NS), *endless = send_with_timeout(model, UINT64_MAX);
    uint64_t sent_ns = bd_now_ns();
    call *later = send_with_timeout(model, 20 * BD_NS_PER_MS), *soon = send_with_timeout(model, BD_NS_PER_MS);

    assert_fails(await_end(soon), soon->request.error, BD_EXPIRED, "after 1000 microseconds");
    assert_fails(await_end(later), later->request.error, BD_EXPIRED, "Request timeout expired");
    assert_true(bd_now_ns() - sent_ns >= 20 * BD_NS_PER_MS);

    open_model(model);
    assert_answered(patient);
    assert_answered(endless);
    assert_history("[0][1 2]");
}

static void the_queues_timeout_bounds_every_request(BD_UNUSED void **state)
{
    occupy_worker(new_model(defaults));
    toy *model = new_model((bd_batch_policy){.timeout_ns = BD_NS_PER_MS});
    assert_int_equal(await_end(send_call(model, 1)), BD_EXPIRED);
    assert_int_equal(await_end(send_with_timeout(model, HOUR_NS)), BD_EXPIRED);
}

static void a_request_that_is_late_already_does_not_run_on_an_idle_worker(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.timeout_ns = BD_NS_PER_MS});
    for (int i = 0; i < 50; i++) {
        call *c = new_call(model, 1);
        assert_ok(bd_queue_submit(model->queue, &c->request, bd_now_ns() - BD_NS_PER_MS, &rig.err), rig.err);
        assert_int_equal(await_end(c), BD_EXPIRED);
    }
    assert_history("");
}

static void cancelling_drops_a_waiting_request_at_once(BD_UNUSED void **state)
{
    toy *model = new_model(defaults);
    call *running = occupy_worker(model), *leaving = send_with_timeout(model, HOUR_NS);
    call *staying = send_call(model, 1);

    bd_queue_cancel(model->queue, &leaving->request);
    bd_queue_cancel(model->queue, &leaving->request);

    assert_int_equal(await_end(leaving), BD_CANCELLED);
    assert_false(has_ended(running));
    open_model(model);
    assert_answered(running);
    assert_answered(staying);
    assert_history("[0][2]");
}

static void a_full_queue_refuses_at_once_without_calling_the_observer(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.queue_limit = 1});
    occupy_worker(model);
    call *waiting = send_call(model, 1), *refused = new_call(model, 1);

    assert_fails(try_submit(refused), refused->request.error, BD_OVERLOADED, "Exceeds maximum queue size");

    open_model(model);
    assert_answered(waiting);
    assert_false(has_ended(refused));
    assert_answered(submit(refused));
}

static void a_failing_request_leaves_its_neighbours_and_the_worker_alive(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 3, .max_delay_ns = HOUR_NS});
    call *before = send_call(model, 1), *bad = new_call(model, 1);
    bad->elements[0] = -1;
    submit(bad);
    call *after = send_call(model, 1);

    assert_fails(await_end(bad), bad->request.error, BD_INVALID, "negative input");
    assert_answered(before);
    assert_answered(after);
    assert_answered(send_call(model, 3));
    assert_history("[0 -1 2][3]");
}

static void stats_count_rows_batches_and_each_kind_of_failure(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 64, .queue_limit = 3});
    model->member_ns = BD_NS_PER_MS;
    occupy_worker(model);
    assert_int_equal(await_end(send_with_timeout(model, 1)), BD_EXPIRED);
    bd_queue_cancel(model->queue, &send_call(model, 1)->request);
    send_call(model, 2);
    call *last = send_call(model, 3), *bad = new_call(model, 1);
    bad->elements[0] = -1;
    submit(bad);
    assert_int_equal(try_submit(new_call(model, 1)), BD_OVERLOADED);
    assert_int_equal(stats_of(model).waiting, 3);
    assert_int_equal(stats_of(model).running, 1);
    open_model(model);
    assert_answered(last);

    bd_stats stats = stats_of(model);

    assert_int_equal(stats.waiting + stats.running, 0);
    assert_int_equal(stats.inference_count, 6);
    assert_int_equal(stats.execution_count, 2);
    assert_int_equal(stats.success.count, 3);
    assert_int_equal(stats.queue.count, 3);
    assert_int_equal(stats.fail.count, 4);
    assert_memory_equal(stats.failures, ((uint64_t[]){2, 1, 1, 0}), sizeof stats.failures);
    assert_int_equal(stats.batches[1].infer.count, 1);
    assert_int_equal(stats.batches[5].infer.count, 1);
    assert_int_equal(stats.compute.infer.ns, stats.batches[1].infer.ns + 2 * stats.batches[5].infer.ns);
    assert_true(stats.compute.infer.ns >= 7 * BD_NS_PER_MS);
    assert_int_equal(stats.success.ns, stats.queue.ns + stats.compute.input.ns + stats.compute.infer.ns +
                                           stats.compute.output.ns);
    assert_in_range(stats.last_inference_ms / 1000, time(NULL) - 60, time(NULL) + 1);
}

static void large_batches_are_counted_under_the_power_of_two_below(BD_UNUSED void **state)
{
    const int64_t cases[][2] = {{128, 128}, {255, 128}, {256, 256}, {5000, 4096}, {INT64_MAX, 1LL << 31}};
    for (size_t i = 0; i < BD_COUNT(cases); i++) {
        bd_stats stats = {0};
        bd_request request = {.entry.rows = cases[i][0]};
        bd_batch batch = {0};
        bd_batch_add(&batch, &request);

        bd_stats_count_batch(&stats, &batch, &(bd_batch_times){0});

        for (size_t k = 0; k < BD_BATCH_SIZE_CLASSES; k++)
            assert_int_equal(stats.batches[k].infer.count, bd_stats_batch_size(k) == (uint64_t)cases[i][1]);
    }
}

static void in_a_hurried_queue_no_request_waits_for_company(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_delay_ns = HOUR_NS});
    call *accepted = send_call(model, 1);

    bd_queue_end_delay(model->queue);

    assert_answered(accepted);
    assert_answered(send_call(model, 1));
}

static void aborting_fails_what_waits_and_finishes_what_runs(BD_UNUSED void **state)
{
    toy *model = new_model(defaults);
    call *running = occupy_worker(model), *waiting = send_call(model, 1);

    bd_queue_abort(model->queue);

    assert_int_equal(await_end(waiting), BD_UNAVAILABLE);
    open_model(model);
    assert_answered(running);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_lone_request_starts_at_once_and_others_gather_behind_it),
        TEST(max_batch_size_counts_rows_and_a_larger_request_runs_alone),
        TEST(sequential_runs_each_request_alone),
        TEST(inplace_answers_on_the_submitting_thread),
        TEST(a_full_batch_does_not_wait_out_max_delay),
        TEST(what_a_full_batch_leaves_behind_runs_after_max_delay),
        TEST(higher_priority_goes_first_and_equals_keep_their_order),
        TEST(a_deadline_passes_while_a_long_batch_runs_and_is_never_computed),
        TEST(the_queues_timeout_bounds_every_request),
        TEST(a_request_that_is_late_already_does_not_run_on_an_idle_worker),
        TEST(cancelling_drops_a_waiting_request_at_once),
        TEST(a_full_queue_refuses_at_once_without_calling_the_observer),
        TEST(a_failing_request_leaves_its_neighbours_and_the_worker_alive),
        TEST(stats_count_rows_batches_and_each_kind_of_failure),
        TEST(large_batches_are_counted_under_the_power_of_two_below),
        TEST(in_a_hurried_queue_no_request_waits_for_company),
        TEST(aborting_fails_what_waits_and_finishes_what_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
