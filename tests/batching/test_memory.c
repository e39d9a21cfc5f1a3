/* The memory budget: its shares, and runs and replies that take more than was foreseen. */
#include "batching/rig.h"

#define KIB ((size_t)1 << 10)

static const bd_batch_policy defaults = {0};

static call *costing(call *c, size_t peak_bytes)
{
    c->request.work = 1e30; /* a batch of its own */
    c->request.peak_bytes = peak_bytes;
    return c;
}

/* Adds reservations of `bytes` to an account until one is refused, and returns how many fitted. */
static size_t fill(bd_account *account, size_t bytes)
{
    for (size_t count = 0;; count++) {
        call *c = new_call(NULL, 1);
        bd_reservation_join(&c->memory, account);
        if (bd_reservation_grow(&c->memory, bytes, &rig.err) != BD_OK)
            return count;
    }
}

static void an_account_leaves_room_for_the_next(BD_UNUSED void **state)
{
    static bd_account first = {BD_CONNECTION_ACCOUNT}, second = {BD_CONNECTION_ACCOUNT},
                      model = {BD_MODEL_ACCOUNT};
    rig.budget.usage.limit = 900 * KIB;

    assert_int_equal(fill(&first, 10 * KIB), 60);
    assert_fails(rig.err.status, rig.err, BD_OVERLOADED, "this connection hold 614400 bytes");
    assert_int_equal(fill(&second, 10 * KIB), 20);
    assert_int_equal(fill(&model, 10 * KIB), 6);
    assert_fails(rig.err.status, rig.err, BD_OVERLOADED, "this model");
}

static void the_oldest_request_of_an_account_may_pass_its_share(BD_UNUSED void **state)
{
    static bd_account account = {BD_CONNECTION_ACCOUNT};
    rig.budget.usage.limit = 900 * KIB;
    call *c = new_call(NULL, 1);
    bd_reservation_join(&c->memory, &account);

    assert_ok(bd_reservation_grow(&c->memory, 900 * KIB, &rig.err), rig.err);

    assert_fails(bd_reservation_grow(&c->memory, 1, &rig.err), rig.err, BD_TOO_LARGE, "needs 921601 bytes");
}

static void a_reservation_outlives_its_account(BD_UNUSED void **state)
{
    bd_account account = {BD_CONNECTION_ACCOUNT};
    call *c = new_call(NULL, 1);
    bd_reservation_join(&c->memory, &account);
    bd_reservation_set(&c->memory, 100);

    bd_account_close(&account, &rig.budget);
    bd_reservation_charge(&c->memory, 20);

    assert_int_equal(account.held, 0);
    assert_int_equal(rig.budget.usage.used, 120);
}

static void a_request_is_admitted_only_with_room_to_run(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    call *c = costing(new_call(new_model(defaults), 1), 1000 * KIB), *other = new_call(NULL, 1);
    bd_reservation_set(&c->memory, 4);
    assert_fails(try_submit(c), c->request.error, BD_TOO_LARGE, "needs 1024004 bytes");

    c->request.peak_bytes = 600 * KIB;
    bd_reservation_set(&other->memory, 500 * KIB);
    assert_fails(try_submit(c), c->request.error, BD_OVERLOADED, "512000 of the 1024000");

    bd_reservation_release(&other->memory);
    assert_answered(submit(c));
}

static void arrivals_leave_the_room_that_a_waiting_request_needs(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model(defaults);
    occupy_worker(model);
    call *waiting = submit(costing(new_call(model, 1), 900 * KIB)), *arrival = new_call(NULL, 1);

    assert_fails(bd_reservation_grow(&arrival->memory, 200 * KIB, &rig.err), rig.err, BD_OVERLOADED, "busy");
    assert_ok(bd_reservation_grow(&arrival->memory, 80 * KIB, &rig.err), rig.err);

    open_model(model);
    assert_answered(waiting);
}

static void a_batch_waits_for_the_memory_that_another_holds(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model(defaults);
    model->is_shut = true;
    submit(costing(new_call(model, 1), 600 * KIB));
    await_started(1);
    submit(costing(new_call(model, 1), 600 * KIB));
    call *late = new_call(model, 1);
    late->request.timeout_ns = 20 * BD_NS_PER_MS; /* time enough for an idle worker to go wrong */
    assert_int_equal(await_end(submit(late)), BD_EXPIRED);

    assert_history("[0]");
    assert_int_equal(rig.budget.usage.used, 600 * KIB);
    open_model(model);
    assert_answered(&rig.calls[1]);
}

static void members_that_fit_alone_run_again_alone(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model(defaults);
    model->scratch_bytes = 600 * KIB;
    occupy_worker(model);
    for (int i = 0; i < 3; i++)
        send_call(model, 1);

    open_model(model);

    assert_all_answered();
    assert_history("[0][1 2 3][2][3]");
    assert_int_equal(stats_of(model).success.count, 4);
    assert_int_equal(stats_of(model).fail.count, 0);
}

static void scratch_that_could_never_fit_is_refused_for_good(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model(defaults);
    model->scratch_bytes = 1001 * KIB;

    call *c = send_call(model, 1);

    assert_fails(await_end(c), c->request.error, BD_TOO_LARGE, "max_memory is 1024000");
}

static void a_reply_that_could_never_fit_is_refused_for_good(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;

    call *c = submit(with_reply(new_call(new_model(defaults), 1), 1001 * KIB, 0));

    assert_fails(await_end(c), c->request.error, BD_TOO_LARGE, "the reply needs");
}

static void assert_a_reply_waits_for_an_unread_one_while_others_pass(size_t guess)
{
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model(defaults);
    call *unread = submit(with_reply(new_call(model, 1), 600 * KIB, guess));
    assert_answered(unread);
    call *blocked = submit(with_reply(new_call(model, 1), 600 * KIB, guess));

    assert_answered(send_call(model, 1));
    assert_answered(send_call(model, 1));
    assert_false(has_ended(blocked));

    read_reply(unread);
    assert_answered(blocked);
}

static void a_foreseen_reply_waits_without_running(BD_UNUSED void **state)
{
    assert_a_reply_waits_for_an_unread_one_while_others_pass(600 * KIB);
    assert_history("[0][2][3][1]");
}

static void an_unforeseen_reply_waits_and_runs_again(BD_UNUSED void **state)
{
    assert_a_reply_waits_for_an_unread_one_while_others_pass(0);
    assert_int_equal(stats_of(&rig.models[0]).success.count, 4);
}

static void only_small_replies_overtake_a_blocked_one_of_their_connection(BD_UNUSED void **state)
{
    static bd_account connection = {BD_CONNECTION_ACCOUNT};
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model(defaults), *another = new_model(defaults);
    call *other = new_call(NULL, 1), *first = new_call(model, 1), *large = new_call(another, 1),
         *small = new_call(another, 1);
    bd_reservation_set(&other->memory, 600 * KIB);
    for (call *c = first; c <= small; c++) {
        c->memory.sequence = &connection;
        bd_reservation_join(&c->memory, &connection);
    }
    submit(with_reply(first, 500 * KIB, 500 * KIB));
    submit(with_reply(large, 200 * KIB, 200 * KIB));

    assert_answered(submit(with_reply(small, KIB, KIB)));
    assert_history("[3]");

    bd_reservation_release(&other->memory);
    assert_answered(first);
    read_reply(first);
    assert_answered(large);
}

static void no_room_is_kept_for_a_request_that_waits_for_a_reader(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model(defaults);
    call *unread = submit(with_reply(new_call(model, 1), 600 * KIB, 600 * KIB));
    assert_answered(unread);
    call *stalled = submit(with_reply(new_call(model, 1), 600 * KIB, 600 * KIB));
    assert_answered(send_call(model, 1)); /* so the queue has looked at it */

    call *arrival = new_call(NULL, 1);
    assert_ok(bd_reservation_grow(&arrival->memory, 200 * KIB, &rig.err), rig.err);

    read_reply(unread);
    assert_answered(stalled);
}

static void requests_whose_inputs_block_each_other_lose_the_fewest(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model(defaults);
    for (int i = 0; i < 4; i++)
        bd_reservation_set(&new_call(model, 1)->memory, 150 * KIB);

    for (int i = 0; i < 4; i++)
        submit(with_reply(&rig.calls[i], 500 * KIB, 500 * KIB));

    assert_fails(await_end(&rig.calls[3]), rig.calls[3].request.error, BD_OVERLOADED,
                 "other waiting requests");
    for (int i = 0; i < 3; i++) {
        assert_answered(&rig.calls[i]);
        read_reply(&rig.calls[i]);
    }
}

static void a_small_batch_passes_one_that_waits_for_memory(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model(defaults), *another = new_model(defaults);
    model->is_shut = true;
    submit(costing(new_call(model, 1), 600 * KIB));
    await_started(1);
    call *waiting = submit(costing(new_call(model, 1), 600 * KIB));

    for (int i = 0; i < 3; i++) /* until it has had more time than the other model */
        assert_answered(submit(costing(new_call(another, 1), 20 * KIB)));

    assert_false(has_ended(waiting));
    open_model(model);
    assert_answered(waiting);
}

static void in_place_a_request_that_lacks_memory_waits_for_it(BD_UNUSED void **state)
{
    rig.budget.usage.limit = 1000 * KIB;
    toy *model = new_model((bd_batch_policy){.mode = BD_MODE_INPLACE});
    call *unread = submit(with_reply(new_call(model, 1), 600 * KIB, 0));
    call *blocked = submit(with_reply(new_call(model, 1), 600 * KIB, 0));
    assert_true(has_ended(unread));
    assert_false(has_ended(blocked));

    read_reply(unread);

    assert_answered(blocked);
}

static void a_running_request_is_told_that_its_client_left(BD_UNUSED void **state)
{
    toy *model = new_model(defaults);
    call *running = occupy_worker(model);

    bd_queue_cancel(model->queue, &running->request);
    open_model(model);

    assert_int_equal(await_end(running), BD_CANCELLED);
    assert_int_equal(stats_of(model).failures[BD_FAILURE_CANCELLED], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_account_leaves_room_for_the_next),
        TEST(the_oldest_request_of_an_account_may_pass_its_share),
        TEST(a_reservation_outlives_its_account),
        TEST(a_request_is_admitted_only_with_room_to_run),
        TEST(arrivals_leave_the_room_that_a_waiting_request_needs),
        THREADED_TEST(a_batch_waits_for_the_memory_that_another_holds),
        TEST(members_that_fit_alone_run_again_alone),
        TEST(scratch_that_could_never_fit_is_refused_for_good),
        TEST(a_reply_that_could_never_fit_is_refused_for_good),
        TEST(a_foreseen_reply_waits_without_running),
        TEST(an_unforeseen_reply_waits_and_runs_again),
        TEST(only_small_replies_overtake_a_blocked_one_of_their_connection),
        TEST(no_room_is_kept_for_a_request_that_waits_for_a_reader),
        TEST(requests_whose_inputs_block_each_other_lose_the_fewest),
        THREADED_TEST(a_small_batch_passes_one_that_waits_for_memory),
        TEST(in_place_a_request_that_lacks_memory_waits_for_it),
        TEST(a_running_request_is_told_that_its_client_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
