#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "config/address.h"
#include "config/config.h"
#include "support/check.h"

#define MS BD_NS_PER_MS

static int make_config(void **state)
{
    bd_error err;
    return bd_config_new((bd_config **)state, &err) != BD_OK;
}

static int free_config(void **state)
{
    bd_config_unref(*state);
    return 0;
}

static bd_status read_text(bd_config *config, const char *text, bd_error *err)
{
    char path[] = "/tmp/batchd-config-XXXXXX";
    int fd = mkstemp(path);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    close(fd);
    bd_status status = bd_config_read(config, path, err);
    unlink(path);
    return status;
}

static void defaults_are_the_documented_ones(void **state)
{
    bd_batch_policy policy = bd_config_policy(*state, "any");

    assert_true(policy.mode == BD_MODE_BATCHED && !policy.max_batch_size && !policy.max_delay_ns &&
                !policy.timeout_ns);
    assert_int_equal(policy.queue_limit, 1024);
    assert_int_equal(bd_config_number(*state, BD_KEY_MAX_REQUEST_SIZE), 64 << 20);
    assert_int_equal(bd_config_number(*state, BD_KEY_SHUTDOWN_TIMEOUT), 30000 * MS);
    assert_true(bd_config_number(*state, BD_KEY_STRICT_READINESS));
    assert_false(bd_config_number(*state, BD_KEY_ALLOW_CONTROL));
}

static void a_file_may_be_written_as_people_write_them(void **state)
{
    bd_config *config = *state;
    bd_error err;

    assert_ok(read_text(config,
                        "\xef\xbb\xbf[ Server ] ; ours\r\n"
                        "  Threads = 3 # three\r\n"
                        "\tMAX_MEMORY=1.5 gib ; indented, and no continuation\r\n"
                        "# a comment\r\n\r\n"
                        "allow_control: Yes\r"
                        "models = \"/srv/a #b ;c\" # it's \"quoted\"\n"
                        "models = it's#beside ; isn't it\n"
                        "\u00a0threads\u00a0=\u00a03\u00a0# pasted\n"
                        "[batching]\nmode = Sequential",
                        &err),
              err);

    const bd_text_list *models = &config->settings[BD_KEY_MODELS].texts;
    assert_int_equal(bd_config_number(config, BD_KEY_THREADS), 3);
    assert_int_equal(bd_config_number(config, BD_KEY_MAX_MEMORY), 3 << 29);
    assert_true(bd_config_number(config, BD_KEY_ALLOW_CONTROL));
    assert_int_equal(models->count, 2);
    assert_string_equal(models->items[0], "/srv/a #b ;c");
    assert_string_equal(models->items[1], "/tmp/it's#beside");
    assert_int_equal(bd_config_policy(config, "any").mode, BD_MODE_SEQUENTIAL);
}

static void no_break_spaces_and_quotes_within_a_value_are_part_of_it(void **state)
{
    static const char *const cases[][2] = {
        {"/my\u00a0models", "/my\u00a0models"},
        {"\u00a0/my\u00a0models\u00a0; pasted", "/my\u00a0models"},
        {"\"/models\u00a0\"\u00a0", "/models\u00a0"},
        {"'/a\u00a0#b'\u00a0# it's", "/a\u00a0#b"},
        {"/a='b # it's", "/a='b"},
        {"'90s ; not the 80's", "/tmp/'90s"},
        {"\"/a\"b\" # c", "/a\"b"},
    };
    bd_config *config = *state;
    const bd_text_list *models = &config->settings[BD_KEY_MODELS].texts;
    char text[100];
    bd_error err;
    for (size_t i = 0; i < BD_COUNT(cases); i++) {
        snprintf(text, sizeof text, "[server]\nmodels = %s\n", cases[i][0]);
        assert_ok(read_text(config, text, &err), err);
        assert_string_equal(models->items[i], cases[i][1]);
    }

    assert_ok(
        read_text(config,
                  "[server]\nlisten = unix:/a\u00a0b\nstartup_model = a\u00a0b\nmax_memory = 1\u00a0kB\n"
                  "[model\u00a0a\u00a0b]\u00a0\n[model \"c\u00a0\"]\n",
                  &err),
        err);
    assert_string_equal(config->settings[BD_KEY_LISTEN].texts.items[0], "unix:/a\u00a0b");
    assert_string_equal(config->settings[BD_KEY_STARTUP_MODEL].texts.items[0], "a\u00a0b");
    assert_int_equal(bd_config_number(config, BD_KEY_MAX_MEMORY), 1000);
    assert_string_equal(config->models[0].name, "a\u00a0b");
    assert_string_equal(config->models[1].name, "c\u00a0");
}

static void long_names_and_paths_stay_whole(void **state)
{
    bd_config *config = *state;
    char text[10000];
    bd_error err;

    snprintf(text, sizeof text, "[model %0200d]\npath = /%03000d\n", 1, 2);
    assert_ok(read_text(config, text, &err), err);
    assert_int_equal(strlen(config->models[0].name), 200);
    assert_int_equal(strlen(config->models[0].settings[BD_KEY_PATH].texts.items[0]), 3001);

    snprintf(text, sizeof text, "[server]\nmodels = /%09000d\n", 1);
    assert_fails(read_text(config, text, &err), err, BD_TOO_LARGE, ":2: the line is longer");
}

static void flags_override_the_file_and_a_model_overrides_both(void **state)
{
    bd_config *config = *state;
    bd_error err;
    assert_ok(bd_config_assign(config, "batching.max_delay=500us", &err), err);
    assert_ok(bd_config_assign(config, "model.v1.2.queue_limit=7", &err), err);
    assert_ok(bd_config_set(config, BD_KEY_LISTEN, "[::1]:1", &err), err);

    assert_ok(read_text(config,
                        "[model v1.2]\nmax_delay = 2ms\nqueue_limit = 9\n"
                        "[batching]\nmax_delay = 1s\ntimeout = 1m\n"
                        "[server]\nlisten = a:2\nlisten = b:3\n",
                        &err),
              err);

    bd_batch_policy own = bd_config_policy(config, "v1.2"), other = bd_config_policy(config, "V1.2");
    assert_true(own.max_delay_ns == 2 * MS && own.queue_limit == 7 && own.timeout_ns == 60000 * MS);
    assert_true(other.max_delay_ns == MS / 2 && other.queue_limit == 1024);
    assert_int_equal(config->settings[BD_KEY_LISTEN].texts.count, 1);
}

static uint64_t stamp_after(const char *text)
{
    BD_AUTO(bd_config) config = NULL;
    bd_error err;
    assert_ok(bd_config_new(&config, &err), err);
    assert_ok(read_text(config, text, &err), err);
    return bd_config_model_stamp(config, "a");
}

static void only_a_change_to_its_own_keys_changes_the_stamp_of_a_model(BD_UNUSED void **state)
{
    static const char *const texts[] = {
        "",
        "[model a]\npooling = cls",
        "[model a]\nmax_length = 128",
        "[model a]\nmax_length = 256",
        "[model a]\nprompt_name = query",
        "[model a]\nprompt_name = Query",
    };
    for (size_t i = 0; i < BD_COUNT(texts); i++)
        for (size_t j = 0; j < BD_COUNT(texts); j++)
            assert_int_equal(stamp_after(texts[i]) == stamp_after(texts[j]), i == j);
    assert_int_equal(stamp_after("[model b]\nprompt_name = query"), stamp_after(""));
}

static void mistakes_are_told_with_line_and_key(BD_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"threads = 1", ":1: threads: expected a section"},
        {"[sever]", ":1: unknown section \"sever\""},
        {"[server", ":1: expected a line of the form [section]"},
        {"[model]", ":1: expected the model's name"},
        {"[server]\n\nthraeds = 1", ":3: thraeds: unknown key; did you mean threads?"},
        {"[server]\nmax-delay = 1ms", "did you mean max_delay in [batching]?"},
        {"[model a]\nthreads = 1", "did you mean threads in [server]?"},
        {"[server]\nthreads\nthreads = x", ":2: expected KEY = VALUE"},
        {"[server]\nthreads = 1\n[server]\nthreads = 2", ":4: threads: line 2 gives it a different value"},
        {"[model a]\npath = /a\npath = /b", ":3: path: line 2 gives"},
        {"[server]\nthreads = 0", ":2: threads: expected auto or a whole number from 1"},
        {"[server]\nthreads = 1.000", "a whole number"},
        {"[server]\nthreads =", "a whole number"},
        {"[batching]\nqueue_limit = 1,024", "a whole number"},
        {"[batching]\nmax_delay = 5", "a duration with a unit"},
        {"[batching]\nmax_delay = -1s", "a duration with a unit"},
        {"[batching]\nmax_delay = 99999999999h", "a duration with a unit"},
        {"[server]\nmax_memory = 2 bananas", "auto or a size"},
        {"[batching]\nmode = fast", "expected batched, sequential or inplace, but got \"fast\""},
        {"[server]\nstrict_readiness = maybe", "true or false"},
        {"[server]\napi_key_file =", ":2: api_key_file: expected a path"},
        {"[server]\nsocket_mode = 680", "three octal digits"},
        {"[server]\nsocket_mode = 4755", "three octal digits"},
        {"[model a]\ndevice = cuda:", "expected auto, cpu, cuda or cuda:N"},
        {"[model a]\ndevice = cuda:-1", "expected auto, cpu, cuda or cuda:N"},
    };
    for (size_t i = 0; i < BD_COUNT(cases); i++) {
        BD_AUTO(bd_config) config = NULL;
        bd_error err;
        assert_ok(bd_config_new(&config, &err), err);
        assert_int_not_equal(read_text(config, cases[i][0], &err), BD_OK);
        if (!strstr(err.message, "/tmp/batchd-config-") || !strstr(err.message, cases[i][1]))
            fail_msg("\"%s\" does not contain the file and \"%s\"", err.message, cases[i][1]);
    }
}

static void addresses_split_into_host_and_port(BD_UNUSED void **state)
{
    static const char *const wrong[] = {"8000",    ":8000",  "host",  "host:",          "host:65536",
                                        "host:-1", "::1:80", "[::1]", "http://host:80", "unix:"};
    bd_address address;
    bd_error err;

    assert_ok(bd_address_parse("[::1]:65535", &address, &err), err);
    assert_string_equal(address.host, "::1");
    assert_string_equal(address.port, "65535");
    assert_ok(bd_address_parse("unix:/run/a:b", &address, &err), err);
    assert_string_equal(address.path, "/run/a:b");
    for (size_t i = 0; i < BD_COUNT(wrong); i++)
        assert_fails(bd_address_parse(wrong[i], &address, &err), err, BD_INVALID, "expected");
}

#define config_test(name) cmocka_unit_test_setup_teardown(name, make_config, free_config)

int main(void)
{
    const struct CMUnitTest tests[] = {
        config_test(defaults_are_the_documented_ones),
        config_test(a_file_may_be_written_as_people_write_them),
        config_test(no_break_spaces_and_quotes_within_a_value_are_part_of_it),
        config_test(long_names_and_paths_stay_whole),
        config_test(flags_override_the_file_and_a_model_overrides_both),
        cmocka_unit_test(only_a_change_to_its_own_keys_changes_the_stamp_of_a_model),
        cmocka_unit_test(mistakes_are_told_with_line_and_key),
        cmocka_unit_test(addresses_split_into_host_and_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
