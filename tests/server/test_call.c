#include "base/lock.h"
#include "server/loop/loop.h"
#include "serving/infer/sample.h"
#include "serving/loader/kinds.h"
#include "support/check.h"

typedef struct test_call {
    bd_call call;
    int finish_count;
} test_call;

/* A protocol whose every request is the made-up one, and whose reply is the version that ran it. */
static bd_status decode(bd_call *call, bd_error *err)
{
    return bd_sample_fill(&call->infer, 1, err);
}

static bd_status encode(bd_call *call, BD_UNUSED bd_error *err)
{
    bd_bytes_text(&call->reply, call->version->number);
    return BD_OK;
}

static void finish(bd_call *call)
{
    ((test_call *)call)->finish_count++;
}

static void start(test_call *started, bd_loop *loop)
{
    static const bd_codec codec = {decode, encode, finish};
    static bd_account connection;
    *started = (test_call){0};
    bd_call_init(&started->call, &loop->calls, &codec, &connection, NULL);
    bd_call_infer(&started->call, bd_string("digits"), bd_string(""), false);
}

static void assert_answered_by(test_call *started, const char *version)
{
    bd_call *call = &started->call;
    for (bd_loop_settle(bd_loop_of(call)); !started->finish_count; bd_loop_settle(bd_loop_of(call)))
        uv_run(call->calls->uv, UV_RUN_ONCE);
    assert_ok(call->request.error.status, call->request.error);
    assert_true(bd_string_is((nd_string){call->reply.data, call->reply.size}, version));
    assert_int_equal(started->finish_count, 1);
    bd_call_release(call);
}

static void wake(void *loop)
{
    bd_loop_wake(loop);
}

static void
a_replaced_version_answers_the_calls_that_it_accepted_and_is_freed_off_the_loop(BD_UNUSED void **state)
{
    static bd_loop loop;
    BD_AUTO(bd_config) config = NULL;
    bd_version *second;
    bd_service service;
    test_call before, after;
    bd_error err;
    assert_ok(bd_loop_init(&loop, &service, &err), err);
    assert_ok(bd_config_new(&config, &err), err);
    assert_ok(bd_config_set(config, BD_KEY_MODELS, DIGITS_PATH, &err), err);
    assert_ok(bd_service_start(&service, config, (bd_server_hooks){wake, .context = &loop}, &err), err);
    bd_loop_configure(&loop, config, NULL, 1);
    BD_AUTO_MANIFEST manifest = {0};
    bd_load_options options = {&manifest, &(bd_version_file){"2", DIGITS_PATH}, config, service.scheduler};
    assert_ok(bd_manifest_read(&manifest, &(bd_source){"digits", DIGITS_PATH}, NULL, &err), err);
    assert_ok(bd_version_load(&options, &second, &err), err);
    start(&before, &loop);
    bd_loader_free(BD_TAKE(service.loader)); /* with its reference to the first version */

    bd_version **serving = loop.calls.repository->entries->versions.items;
    bd_version_unlist(*serving);
    *serving = bd_version_list(second);
    bd_version_unref(second);
    start(&after, &loop);

    assert_int_equal(before.call.version->references, 1);
    assert_answered_by(&before, "1");
    assert_int_equal(loop.calls.work_count, 1);
    assert_answered_by(&after, "2");
    while (!bd_calls_are_idle(&loop.calls))
        uv_run(&loop.uv, UV_RUN_ONCE);
    bd_service_stop(&service);
    assert_int_equal(service.budget.usage.used, 0);
    bd_loop_close(&loop);
}

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static bd_status wait_if_large(bd_call *call, BD_UNUSED bd_error *err)
{
    if (call->memory.bytes > 1 << 20) {
        BD_LOCK(&gate);
    }
    return BD_OK;
}

static void await_step(test_call *started, bd_calls *calls)
{
    for (bd_calls_settle(calls); !started->finish_count; bd_calls_settle(calls))
        uv_run(calls->uv, UV_RUN_ONCE);
    bd_call_release(&started->call);
}

static void large_steps_leave_a_thread_for_a_small_one_and_can_be_cancelled(BD_UNUSED void **state)
{
    static bd_loop loop;
    static bd_account connection;
    bd_service service = {.budget = BD_BUDGET(SIZE_MAX)};
    test_call calls[9] = {0}, *small = &calls[8], *leaving = &calls[5];
    bd_error err;
    assert_ok(bd_loop_init(&loop, &service, &err), err);
    pthread_mutex_lock(&gate);
    for (test_call *c = calls; c <= small; c++) {
        bd_call_init(&c->call, &loop.calls, NULL, &connection, NULL);
        bd_reservation_set(&c->call.memory, c == small ? 1000 : 2 << 20);
        bd_call_step(&c->call, wait_if_large, true, finish);
    }

    await_step(small, &loop.calls);
    bd_call_cancel(&leaving->call);
    await_step(leaving, &loop.calls);

    pthread_mutex_unlock(&gate);
    for (test_call *c = calls; c <= small; c++) {
        await_step(c, &loop.calls);
        assert_int_equal(c->finish_count, 1);
        assert_int_equal(c->call.request.error.status, c == leaving ? BD_CANCELLED : BD_OK);
    }
    assert_true(bd_calls_are_idle(&loop.calls));
    bd_loop_close(&loop);
}

static char step_order[16];

static void note_order(bd_call *call)
{
    step_order[strlen(step_order)] = (char)call->request.sender.key;
    finish(call);
}

static void callers_take_turns_at_large_steps(BD_UNUSED void **state)
{
    static bd_loop loop;
    static bd_account connection;
    static const char keys[] = "aaaaabbc";
    bd_service service = {.budget = BD_BUDGET(SIZE_MAX)};
    test_call calls[sizeof keys - 1] = {0};
    bd_error err;
    assert_ok(bd_loop_init(&loop, &service, &err), err);
    loop.calls.large_places = 1;

    for (size_t i = 0; i < BD_COUNT(calls); i++) {
        bd_call_init(&calls[i].call, &loop.calls, NULL, &connection, NULL);
        calls[i].call.request.sender.key = (uint64_t)keys[i];
        bd_reservation_set(&calls[i].call.memory, 2 << 20);
        bd_call_step(&calls[i].call, wait_if_large, true, note_order);
    }

    for (size_t i = 0; i < BD_COUNT(calls); i++)
        await_step(&calls[i], &loop.calls);
    assert_string_equal(step_order, "aabcabaa");
    bd_loop_close(&loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replaced_version_answers_the_calls_that_it_accepted_and_is_freed_off_the_loop),
        cmocka_unit_test(large_steps_leave_a_thread_for_a_small_one_and_can_be_cancelled),
        cmocka_unit_test(callers_take_turns_at_large_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
