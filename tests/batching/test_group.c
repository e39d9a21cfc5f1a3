/* Groups: many members that count as one request, and join the queue gradually. */
#include "batching/group.h"
#include "batching/rig.h"

static const bd_batch_policy pairs = {.max_batch_size = 2};

/* Its members are consecutive calls. The rig's own observer tells the test of their end and of its own. */
typedef struct test_group {
    bd_group group;
    call *members, *whole;
    size_t fails_at; /* making this member, if not 0 */
} test_group;

static bd_status make(bd_group *group, size_t index, bd_request **out, bd_error *err)
{
    test_group *self = (test_group *)group;
    if (index && index == self->fails_at)
        return bd_fail(err, BD_NO_MEMORY, "no member");
    *out = &self->members[index].request;
    return BD_OK;
}

static bd_status take(bd_group *group, bd_request *member, BD_UNUSED bd_error *err)
{
    ((test_group *)group)->whole->request.done(member);
    return BD_OK;
}

static void done(bd_group *group)
{
    bd_request *whole = &((test_group *)group)->whole->request;
    whole->error = group->error;
    whole->done(whole);
}

static bd_status open_group(test_group *self, toy *model, size_t count)
{
    *self = (test_group){{count, make, take, done}, .members = &rig.calls[rig.call_count]};
    for (size_t i = 0; i < count; i++)
        new_call(model, 1);
    self->whole = new_call(model, 1);
    return bd_group_open(&self->group, model->queue, bd_now_ns(), &rig.err);
}

static void start_group(test_group *self, toy *model, size_t count)
{
    assert_ok(open_group(self, model, count), rig.err);
    bd_group_start(&self->group);
}

static bd_status finish_group(test_group *self)
{
    bd_status status = await_end(self->whole);
    bd_group_close(&self->group, status);
    for (size_t i = 0; i < self->group.count && status == BD_OK; i++)
        assert_answered(&self->members[i]);
    return status;
}

static void a_newcomer_waits_behind_one_batch_of_a_group(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_group group;
    occupy_worker(model);
    start_group(&group, model, 7);
    send_call(model, 1);

    open_model(model);

    assert_int_equal(finish_group(&group), BD_OK);
    assert_history("[0][1 2][9 3][4 5][6 7]");
}

static void groups_share_the_batches_evenly(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_group first, second;
    occupy_worker(model);
    start_group(&first, model, 5);
    start_group(&second, model, 3);

    open_model(model);

    assert_int_equal(finish_group(&first), BD_OK);
    assert_int_equal(finish_group(&second), BD_OK);
    assert_history("[0][1 2][7 3][8 4][9 5]");
}

static void a_group_has_one_place_and_counts_as_one_request(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 8, .queue_limit = 2});
    test_group group, refused;
    occupy_worker(model);
    start_group(&group, model, 30);
    send_call(model, 1);

    assert_int_equal(stats_of(model).waiting, 2);
    assert_int_equal(open_group(&refused, model, 1), BD_OVERLOADED);
    assert_int_equal(try_submit(new_call(model, 1)), BD_OVERLOADED);
    open_model(model);

    assert_int_equal(finish_group(&group), BD_OK);
    bd_stats stats = stats_of(model);
    assert_int_equal(stats.waiting, 0);
    assert_int_equal(stats.success.count, 3);
    assert_int_equal(stats.inference_count, 32);
}

static void a_cancelled_group_runs_nothing_more(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_group group;
    occupy_worker(model);
    start_group(&group, model, 9);

    bd_group_cancel(&group.group);

    assert_int_equal(finish_group(&group), BD_CANCELLED);
    bd_stats stats = stats_of(model);
    assert_int_equal(stats.waiting, 0);
    assert_int_equal(stats.failures[BD_FAILURE_CANCELLED], 1);
    assert_history("[0]");
}

static void cancelling_stops_a_group_whose_last_member_runs(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_group group;
    model->is_shut = true;
    start_group(&group, model, 1);
    await_started(1);

    bd_group_cancel(&group.group);
    open_model(model);

    assert_int_equal(finish_group(&group), BD_CANCELLED);
    assert_int_equal(group.members[0].request.error.status, BD_CANCELLED);
}

static void members_that_outgrow_their_batch_run_again(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1 << 20;
    toy *model = new_model(pairs);
    model->scratch_bytes = 600 << 10;
    test_group group;
    occupy_worker(model);
    start_group(&group, model, 5);

    open_model(model);

    assert_int_equal(finish_group(&group), BD_OK);
    assert_int_equal(stats_of(model).waiting, 0);
    assert_int_equal(stats_of(model).inference_count, 6);
}

static void the_first_failure_ends_a_group(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.max_batch_size = 1});
    test_group unlucky, unmade;
    assert_ok(open_group(&unlucky, model, 9), rig.err);
    assert_ok(open_group(&unmade, model, 9), rig.err);
    unlucky.members[1].elements[0] = -1;
    unmade.fails_at = 2;

    bd_group_start(&unlucky.group);
    assert_int_equal(finish_group(&unlucky), BD_INVALID);
    bd_group_start(&unmade.group);
    assert_int_equal(finish_group(&unmade), BD_NO_MEMORY);

    assert_false(has_ended(&unlucky.members[4]));
    assert_int_equal(stats_of(model).failures[BD_FAILURE_BACKEND], 1);
    assert_int_equal(stats_of(model).fail.count, 2);
}

static void unloading_ends_a_group(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_group group;
    occupy_worker(model);
    start_group(&group, model, 9);

    bd_queue_abort(model->queue);

    assert_int_equal(finish_group(&group), BD_UNAVAILABLE);
}

static void a_group_keeps_every_worker_busy(BD_UNUSED void **state)
{
    toy *model = new_model(pairs);
    test_group group;
    model->is_shut = true;

    start_group(&group, model, 200);

    await_started(3);
    open_model(model);
    assert_int_equal(finish_group(&group), BD_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_newcomer_waits_behind_one_batch_of_a_group),
        TEST(groups_share_the_batches_evenly),
        TEST(a_group_has_one_place_and_counts_as_one_request),
        TEST(a_cancelled_group_runs_nothing_more),
        TEST(cancelling_stops_a_group_whose_last_member_runs),
        TEST(members_that_outgrow_their_batch_run_again),
        TEST(the_first_failure_ends_a_group),
        TEST(unloading_ends_a_group),
        THREADED_TEST(a_group_keeps_every_worker_busy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
