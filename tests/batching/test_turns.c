/* Callers take turns in a queue, and the heaviest is refused first. */
#include "batching/rig.h"

static const bd_batch_policy sequential = {.mode = BD_MODE_SEQUENTIAL};

static call *from(toy *model, uint64_t key, uint64_t connection)
{
    call *c = new_call(model, 1);
    c->request.sender = (bd_sender){key, connection};
    return c;
}

static void send_several(toy *model, uint64_t key, uint64_t connection, int count)
{
    while (count--)
        submit(from(model, key, connection));
}

/* Another model holds the worker, so that this one's queue has seen nothing but what the test sends. */
static toy *new_waiting_model(bd_batch_policy policy)
{
    occupy_worker(new_model(sequential));
    return new_model(policy);
}

static void assert_order(const char *history)
{
    open_model(&rig.models[0]);
    assert_all_answered();
    assert_history(history);
}

static void connections_take_turns_and_each_keeps_its_order(BD_UNUSED void **state)
{
    toy *model = new_waiting_model(sequential);
    send_several(model, 0, 1, 4);
    send_several(model, 0, 2, 2);
    send_several(model, 0, 3, 1);
    assert_order("[0][1][5][7][2][6][3][4]");
}

static void a_key_gets_one_turn_however_many_connections_share_it(BD_UNUSED void **state)
{
    toy *model = new_waiting_model(sequential);
    send_several(model, 100, 1, 2);
    send_several(model, 100, 2, 1);
    send_several(model, 100, 3, 1);
    send_several(model, 200, 4, 3);
    assert_order("[0][1][5][3][6][4][7][2]");
}

static void turns_are_measured_in_work(BD_UNUSED void **state)
{
    toy *model = new_waiting_model(sequential);
    for (int i = 0; i < 7; i++) {
        call *c = from(model, 0, i < 2 ? 1 : 2);
        c->request.work = i < 2 ? 35e6 : 10e6;
        submit(c);
    }
    assert_order("[0][1][3][4][5][6][2][7]");
}

static void priority_comes_before_turns(BD_UNUSED void **state)
{
    toy *model = new_waiting_model(sequential);
    const uint64_t connections[] = {2, 1, 1, 1, 2}, priorities[] = {0, 5, 5, 5, 5};
    for (size_t i = 0; i < BD_COUNT(connections); i++) {
        call *c = from(model, 0, connections[i]);
        c->request.priority = priorities[i];
        submit(c);
    }
    assert_order("[0][2][5][3][4][1]");
}

static void (*observe)(bd_request *request);
static size_t newcomers_left;

static void send_newcomer(bd_request *request)
{
    call *next = (call *)request->context + 1;
    if (newcomers_left-- > 0 && try_submit(next) != BD_OK)
        abort();
    observe(request);
}

static void a_stream_of_newcomers_does_not_starve_a_backlog(BD_UNUSED void **state)
{
    toy *model = new_waiting_model(sequential);
    send_several(model, 0, 1, 3);
    newcomers_left = 9;
    for (uint64_t i = 0; i <= newcomers_left; i++) {
        call *c = from(model, 0, 2 + i);
        observe = c->request.done;
        c->request.done = send_newcomer;
    }
    submit(&rig.calls[4]);

    open_model(&rig.models[0]);

    assert_all_answered();
    assert_true(strstr(rig.history, "[3]") < strstr(rig.history, "[8]"));
}

static void a_light_caller_is_not_batched_into_a_long_run_of_a_heavy_one(BD_UNUSED void **state)
{
    toy *model = new_waiting_model((bd_batch_policy){.max_batch_size = 8});
    for (int i = 0; i < 41; i++) {
        call *c = from(model, 0, i < 40 ? 1 : 2);
        c->request.work = 1e9;
        submit(c);
    }
    model->member_ns = BD_NS_PER_MS * 2;

    open_model(&rig.models[0]);

    assert_all_answered();
    assert_non_null(strstr(rig.history, "[0][1 2 3 4 5 6 7 8][41][9 10 "));
}

static void a_full_queue_refuses_the_newest_request_of_its_heaviest_caller(BD_UNUSED void **state)
{
    toy *model = new_waiting_model((bd_batch_policy){.mode = BD_MODE_SEQUENTIAL, .queue_limit = 5});
    for (uint64_t i = 1; i <= 4; i++) { /* neither connections nor priorities hide a key's weight */
        call *c = from(model, 100, i);
        c->request.priority = i;
        submit(c);
    }
    send_several(model, 200, 5, 1);
    assert_fails(try_submit(from(model, 100, 6)), rig.calls[6].request.error, BD_OVERLOADED, "queue is full");

    send_several(model, 200, 5, 1);

    assert_fails(await_end(&rig.calls[4]), rig.calls[4].request.error, BD_OVERLOADED, "the most requests");
    assert_int_equal(try_submit(from(model, 200, 5)), BD_OVERLOADED); /* 3 against 2 is as even as can be */
    assert_int_equal(stats_of(model).waiting, 5);
    assert_int_equal(stats_of(model).failures[BD_FAILURE_REJECTED], 3);
    open_model(&rig.models[0]);
    assert_answered(&rig.calls[7]);
    assert_history("[0][1][2][3][5][7]");
}

static void turns_begin_once_a_quick_models_queue_is_more_than_a_few(BD_UNUSED void **state)
{
    toy *model = new_model((bd_batch_policy){.mode = BD_MODE_SEQUENTIAL, .queue_limit = 24});
    call *timing = new_call(model, 1);
    timing->request.work = 1e18;
    assert_answered(submit(timing));
    toy *other = new_model(sequential);
    occupy_worker(other);
    for (int i = 0; i < 7; i++) {
        call *c = from(model, 0, i < 6 ? 1 : 2);
        c->request.is_complete = true;
        submit(c);
    }

    open_model(other);

    assert_all_answered();
    assert_history("[0][1][2][3][4][5][8][6][7]");
}

static void each_of_many_models_keeps_its_deadline_and_gets_its_turn(BD_UNUSED void **state)
{
    occupy_worker(new_model(sequential));
    uint64_t seed = 1;
    for (int i = 1; i < MOST_MODELS; i++) {
        toy *model = new_model(sequential);
        call *hurried = new_call(model, 1);
        hurried->request.timeout_ns = (uint64_t)random_int(&seed, 1, 5000) * BD_NS_PER_US;
        submit(hurried);
        send_several(model, 0, 1, 2);
    }
    for (size_t i = 1; i < rig.call_count; i += 3)
        assert_int_equal(await_end(&rig.calls[i]), BD_EXPIRED);

    open_model(&rig.models[0]);

    for (size_t i = 1; i < rig.call_count; i++)
        assert_int_equal(await_end(&rig.calls[i]), i % 3 == 1 ? BD_EXPIRED : BD_OK);
    assert_true(strstr(rig.history, "[188]") < strstr(rig.history, "[3]"));
}

static void a_heap_yields_its_least_key_after_any_changes(BD_UNUSED void **state)
{
    bd_heap heap = {0};
    bd_heap_node nodes[100] = {0};
    bool is_in[BD_COUNT(nodes)] = {0};
    uint64_t seed = 0;
    for (int round = 0; round < 20000; round++) {
        size_t i = (size_t)random_int(&seed, 0, BD_COUNT(nodes) - 1), count = 0;
        if (heap.first && round % 3 == 0)
            i = (size_t)(heap.first - nodes);
        if ((is_in[i] = random_int(&seed, 0, 2) > 0))
            bd_heap_set(&heap, &nodes[i], (bd_heap_key){(uint64_t)random_int(&seed, 0, 500)});
        else
            bd_heap_remove(&heap, &nodes[i]);

        for (i = 0; i < BD_COUNT(nodes); count += is_in[i++]) {
            assert_int_equal(bd_heap_has(&heap, &nodes[i]), is_in[i]);
            assert_true(!is_in[i] || heap.first->key.rank <= nodes[i].key.rank);
        }
        assert_int_equal(heap.count, count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(connections_take_turns_and_each_keeps_its_order),
        TEST(a_key_gets_one_turn_however_many_connections_share_it),
        TEST(turns_are_measured_in_work),
        TEST(priority_comes_before_turns),
        TEST(a_stream_of_newcomers_does_not_starve_a_backlog),
        TEST(a_light_caller_is_not_batched_into_a_long_run_of_a_heavy_one),
        TEST(a_full_queue_refuses_the_newest_request_of_its_heaviest_caller),
        TEST(turns_begin_once_a_quick_models_queue_is_more_than_a_few),
        TEST(each_of_many_models_keeps_its_deadline_and_gets_its_turn),
        cmocka_unit_test(a_heap_yields_its_least_key_after_any_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
