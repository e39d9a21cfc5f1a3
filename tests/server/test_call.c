#include "server/codec/sample.h"
#include "server/service/call.h"
#include "server/service/supervisor.h"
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

static void start(test_call *started, bd_service *service)
{
    static const bd_codec codec = {decode, encode, finish};
    static bd_account connection;
    *started = (test_call){0};
    bd_call_init(&started->call, service, &codec, &connection);
    bd_call_infer(&started->call, bd_string("digits"), bd_string(""), false);
}

static void assert_answered_by(test_call *started, const char *version)
{
    bd_call *call = &started->call;
    for (bd_calls_settle(call->service); !started->finish_count; bd_calls_settle(call->service))
        uv_run(call->service->loop, UV_RUN_ONCE);
    assert_ok(call->request.error.status, call->request.error);
    assert_true(bd_string_is((nd_string){call->reply.data, call->reply.size}, version));
    assert_int_equal(started->finish_count, 1);
    bd_call_release(call);
}

static void a_replaced_version_answers_the_calls_that_it_accepted(BD_UNUSED void **state)
{
    BD_AUTO(bd_config) config = NULL;
    bd_version *second;
    bd_service service;
    bd_supervisor supervisor = {.service = &service};
    uv_loop_t loop;
    test_call before, after;
    bd_error err;
    assert_int_equal(uv_loop_init(&loop), 0);
    assert_ok(bd_config_new(&config, &err), err);
    assert_ok(bd_config_set(config, BD_KEY_MODELS, DIGITS_PATH, &err), err);
    assert_ok(bd_service_start(&service, config, &loop, &supervisor, &err), err);
    BD_AUTO_SURVEY survey = {0};
    bd_version_options options = {config, service.scheduler};
    assert_ok(bd_survey_take(&survey, &(bd_source){"digits", DIGITS_PATH}, NULL, &err), err);
    assert_ok(bd_version_load(&survey, &(bd_version_file){"2", DIGITS_PATH}, &options, true, &second, &err),
              err);
    start(&before, &service);

    bd_version **serving = service.repository.entries->versions.items;
    bd_version_unref(*serving);
    *serving = second;
    start(&after, &service);

    assert_int_equal(before.call.version->references, 1);
    assert_answered_by(&before, "1");
    assert_answered_by(&after, "2");
    bd_service_stop(&service);
    assert_int_equal(service.budget.usage.used, 0);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replaced_version_answers_the_calls_that_it_accepted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
