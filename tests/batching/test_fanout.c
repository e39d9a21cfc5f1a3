/* Groups: many members that count as one request, and join the queue gradually. */
#include "batching/fanout.h"
#include "batching/rig.h"

static const bd_batch_policy pairs = {.max_batch_size = 2};

/* Its members are consecutive calls. The rig's own observer tells the test of their end and of its own. */
typedef struct test_fanout {
    bd_fanout fanout;
    call *members, *whole;
    size_t fails_at; /* making this member, if not 0 */
} test_fanout;

static bd_status make(bd_fanout *fanout, size_t index, bd_request **out, bd_error *err)
{
    test_fanout *self = (test_fanout *)fanout;
    if (index && index == self->fails_at)
        return bd_fail(err, BD_NO_MEMORY, "no member");
    *out = &self->members[index].request;
    return BD_OK;
}

static bd_status take(bd_fanout *fanout, bd_request *member, BD_UNUSED bd_error *err)
{
    ((test_fanout *)fanout)->whole->request.done(member);
    return BD_OK;
}

static void done(bd_fanout *fanout)
{
    bd_request *whole = &((test_fanout *)fanout)->whole->request;
    whole->error = fanout->error;
    whole->done(whole);
}

static bd_status open_as(test_fanout *self, toy *model, size_t count, bd_sender sender, uint64_t priority)
{
    *self = (test_fanout){{count, make, take, done, sender, priority}, .members = &rig.calls[rig.call_count]};
    for (size_t i = 0; i < count; i++)
        new_call(model, 1);
    self->whole = new_call(model, 1);
    return bd_fanout_open(&self->fanout, model->queue, bd_now_ns(), &rig.err);
}

static bd_status open_fanout(test_fanout *self, toy *model, size_t count)
{
    return open_as(self, model, count, (bd_sender){0}, 0);
}

static void start_fanout(test_fanout *self, toy *model, size_t count)
{
    assert_ok(open_fanout(self, model, count), rig.err);
    bd_fanout_start(&self->fanout);
}

static bd_status finish_fanout(test_fanout *self)
{
    bd_status status = await_end(self->whole);
    bd_fanout_close(&self->fanout, status);
    for (size_t i = 0; i < self->fanout.count && status == BD_OK; i++)
        assert_answered(&self->members[i]);
    return status;
}

static void a_newcomer_waits_behind_one_batch_of_a_fanout(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_fanout fanout;
    occupy_worker(model);
    start_fanout(&fanout, model, 7);
    send_call(model, 1);

    open_model(model);

    assert_int_equal(finish_fanout(&fanout), BD_OK);
    assert_history("[0][1 2][9 3][4 5][6 7]");
}

static void fanouts_share_the_batches_evenly(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_fanout first, second;
    occupy_worker(model);
    start_fanout(&first, model, 5);
    start_fanout(&second, model, 3);

    open_model(model);

    assert_int_equal(finish_fanout(&first), BD_OK);
    assert_int_equal(finish_fanout(&second), BD_OK);
    assert_history("[0][1 2][7 3][8 4][9 5]");
}

/* Six fan-outs of one key are under way when one of eight members comes. */
static void assert_share_of_newcomer(uint64_t key, uint64_t priority, size_t batches)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 4});
    test_fanout fanouts[7], *newcomer = &fanouts[6];
    occupy_worker(model);
    for (test_fanout *f = fanouts; f <= newcomer; f++) {
        bd_sender sender = {f == newcomer ? key : 100, (uint64_t)(f - fanouts)};
        assert_ok(open_as(f, model, 8, sender, f == newcomer ? priority : 0), rig.err);
        bd_fanout_start(&f->fanout);
    }

    open_model(model);

    for (test_fanout *f = fanouts; f <= newcomer; f++)
        assert_int_equal(finish_fanout(f), BD_OK);
    size_t started = 0;
    for (const char *at = rig.history, *last = strstr(at, "62"); at < last; at++)
        started += *at == '[';
    assert_int_equal(started - 1, batches);
}

static void a_key_gets_half_of_each_batch_however_many_fanouts_another_has(BD_UNUSED void **state)
{
    assert_share_of_newcomer(200, 0, 4);
}

static void an_urgent_fanout_gets_whole_batches(BD_UNUSED void **state)
{
    assert_share_of_newcomer(100, 1, 2);
}

static void a_fanout_has_one_place_and_counts_as_one_request(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 8, .queue_limit = 2});
    test_fanout fanout, refused;
    occupy_worker(model);
    start_fanout(&fanout, model, 30);
    send_call(model, 1);

    assert_int_equal(stats_of(model).waiting, 2);
    assert_int_equal(open_fanout(&refused, model, 1), BD_OVERLOADED);
    assert_int_equal(try_submit(new_call(model, 1)), BD_OVERLOADED);
    open_model(model);

    assert_int_equal(finish_fanout(&fanout), BD_OK);
    bd_stats stats = stats_of(model);
    assert_int_equal(stats.waiting, 0);
    assert_int_equal(stats.success.count, 3);
    assert_int_equal(stats.inference_count, 32);
}

static void a_cancelled_fanout_runs_nothing_more(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_fanout fanout;
    occupy_worker(model);
    start_fanout(&fanout, model, 9);

    bd_fanout_cancel(&fanout.fanout);

    assert_int_equal(finish_fanout(&fanout), BD_CANCELLED);
    bd_stats stats = stats_of(model);
    assert_int_equal(stats.waiting, 0);
    assert_int_equal(stats.failures[BD_FAILURE_CANCELLED], 1);
    assert_history("[0]");
}

static void cancelling_stops_a_fanout_whose_last_member_runs(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_fanout fanout;
    model->is_shut = true;
    start_fanout(&fanout, model, 1);
    await_started(1);

    bd_fanout_cancel(&fanout.fanout);
    open_model(model);

    assert_int_equal(finish_fanout(&fanout), BD_CANCELLED);
    assert_int_equal(fanout.members[0].request.error.status, BD_CANCELLED);
}

static void members_that_outgrow_their_batch_run_again(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1 << 20;
    toy *model = new_model(pairs);
    model->scratch_bytes = 600 << 10;
    test_fanout fanout;
    occupy_worker(model);
    start_fanout(&fanout, model, 5);

    open_model(model);

    assert_int_equal(finish_fanout(&fanout), BD_OK);
    assert_int_equal(stats_of(model).waiting, 0);
    assert_int_equal(stats_of(model).inference_count, 6);
}

static void the_first_failure_ends_a_fanout(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 1});
    test_fanout unlucky, unmade;
    assert_ok(open_fanout(&unlucky, model, 9), rig.err);
    assert_ok(open_fanout(&unmade, model, 9), rig.err);
    unlucky.members[1].elements[0] = -1;
    unmade.fails_at = 2;

    bd_fanout_start(&unlucky.fanout);
    assert_int_equal(finish_fanout(&unlucky), BD_INVALID);
    bd_fanout_start(&unmade.fanout);
    assert_int_equal(finish_fanout(&unmade), BD_NO_MEMORY);

    assert_false(has_ended(&unlucky.members[4]));
    assert_int_equal(stats_of(model).failures[BD_FAILURE_BACKEND], 1);
    assert_int_equal(stats_of(model).fail.count, 2);
}

static void unloading_ends_a_fanout(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_fanout fanout;
    occupy_worker(model);
    start_fanout(&fanout, model, 9);

    bd_queue_abort(model->queue);

    assert_int_equal(finish_fanout(&fanout), BD_UNAVAILABLE);
}

static void a_fanout_of_the_heaviest_caller_gives_up_its_place(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 2, .queue_limit = 3});
    test_fanout oldest, started, unstarted;
    occupy_worker(model);
    start_fanout(&oldest, model, 3);
    start_fanout(&started, model, 3);
    assert_ok(open_fanout(&unstarted, model, 3), rig.err);
    call *light[] = {new_call(model, 1), new_call(model, 1)};

    for (size_t i = 0; i < BD_COUNT(light); i++) {
        light[i]->request.sender.connection = i + 1;
        submit(light[i]);
    }

    assert_fails(finish_fanout(&started), started.fanout.error, BD_OVERLOADED, "the most requests");
    bd_fanout_start(&unstarted.fanout);
    assert_int_equal(finish_fanout(&unstarted), BD_OVERLOADED);
    assert_int_equal(stats_of(model).failures[BD_FAILURE_REJECTED], 2);
    open_model(model);
    assert_int_equal(finish_fanout(&oldest), BD_OK);
    assert_answered(light[1]);
}

static void a_fanout_keeps_every_worker_busy(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_fanout fanout;
    model->is_shut = true;

    start_fanout(&fanout, model, 200);

    await_started(3);
    open_model(model);
    assert_int_equal(finish_fanout(&fanout), BD_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_newcomer_waits_behind_one_batch_of_a_fanout),
        TEST(fanouts_share_the_batches_evenly),
        TEST(a_key_gets_half_of_each_batch_however_many_fanouts_another_has),
        TEST(an_urgent_fanout_gets_whole_batches),
        TEST(a_fanout_has_one_place_and_counts_as_one_request),
        TEST(a_cancelled_fanout_runs_nothing_more),
        TEST(cancelling_stops_a_fanout_whose_last_member_runs),
        TEST(members_that_outgrow_their_batch_run_again),
        TEST(the_first_failure_ends_a_fanout),
        TEST(unloading_ends_a_fanout),
        TEST(a_fanout_of_the_heaviest_caller_gives_up_its_place),
        THREADED_TEST(a_fanout_keeps_every_worker_busy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
