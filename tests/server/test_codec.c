#include <model_config.pb-c.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json/reader.h"
#include "base/util.h"
#include "core/memory/allocator.h"
#include "server/codec/document.h"
#include "server/codec/rest.h"
#include "serving/format/json_writer.h"
#include "serving/format/tree.h"
#include "serving/infer/sample.h"
#include "support/check.h"

static bd_port ports[] = {
    {"pixels", ND_F32, {2, {-1, 2}}},
    {"ids", ND_I64, {1, {-1}}},
    {"words", ND_STRING, {2, {-1, -1}}},
    {"halves", ND_F16, {0}},
};
static const bd_signature signature = {ports, ports, 4, 4};

static const char request[] =
    "{\"id\":\"a\\u00e9\",\"parameters\":{\"timeout\":250,\"priority\":3,\"x\":[{}]},\"inputs\":["
    "{\"name\":\"pixels\",\"shape\":[1,2],\"datatype\":\"FP32\",\"data\":[[0.123456789012,-2e-3]]},"
    "{\"data\":[-9007199254740993],\"datatype\":\"INT64\",\"shape\":[1,1],\"name\":\"ids\"},"
    "{\"name\":\"words\",\"shape\":[1,2],\"datatype\":\"BYTES\",\"data\":[\"\\ud83d\\ude00\",\"東\"]},"
    "{\"name\":\"halves\",\"shape\":[],\"datatype\":\"FP16\",\"data\":[null]}],"
    "\"outputs\":[{\"name\":\"ids\",\"parameters\":{\"binary_data\":true}}]}";

/* The text has a block of exactly its size, so that a sanitizer sees any read past its end. */
static bd_status read_request(const char *text, size_t size, size_t json_size, bd_infer *infer, bd_error *err)
{
    BD_AUTO_FREE char *copy = malloc(size);
    assert_non_null(copy);
    bd_bytes body = {.data = memcpy(copy, text, size), .size = size};
    BD_TRY(bd_infer_init(infer, &signature, NULL, err));
    return bd_rest_read_request(infer, &body, json_size, err);
}

static void request_fills_the_inputs_and_outlives_its_text(BD_UNUSED void **state)
{
    BD_AUTO_INFER infer = {0};
    bd_error err;

    assert_ok(read_request(request, strlen(request), BD_ALL_JSON, &infer, &err), err);

    assert_memory_equal(infer.inputs[0].data, ((float[]){0.123456789012F, -2e-3F}), 2 * sizeof(float));
    assert_true(*(int64_t *)infer.inputs[1].data == -9007199254740993);
    assert_true(nd_shape_equal(&infer.inputs[1].shape, ND_SHAPE(1)));
    assert_true(bd_string_is(*(nd_string *)infer.inputs[2].data, "😀"));
    assert_true(bd_string_is((nd_string){infer.id.data, infer.id.size}, "aé"));
    assert_int_equal(infer.timeout_ns, 250000);
    assert_int_equal(infer.priority, 3);
    assert_int_equal(infer.wanted_count, 1);
    assert_true(infer.wanted[0].index == 1 && infer.wanted[0].is_binary);
}

static void every_truncation_is_refused(BD_UNUSED void **state)
{
    for (size_t size = 1; size < strlen(request); size++) {
        BD_AUTO_INFER infer = {0};
        bd_error err;
        assert_int_equal(read_request(request, size, BD_ALL_JSON, &infer, &err), BD_INVALID);
    }
}

static void damaged_requests_are_read_or_refused_and_leak_nothing(BD_UNUSED void **state)
{
    static const char marks[] = "{}[]\",:\\-.e019un \xff";
    size_t blocks = nd_allocator_read_stats().live_blocks, accepted = 0;
    uint64_t seed = 1;
    for (int round = 0; round < 50000; round++) {
        char text[sizeof request];
        memcpy(text, request, sizeof text);
        for (int64_t edits = random_int(&seed, 1, 3); edits > 0; edits--)
            text[random_int(&seed, 0, sizeof text - 2)] = marks[random_int(&seed, 0, sizeof marks - 1)];

        BD_AUTO_INFER infer = {0};
        bd_error err;
        bd_status status = read_request(text, sizeof text - 1, BD_ALL_JSON, &infer, &err);
        assert_true(status == BD_OK || (status == BD_INVALID && err.message[0]));
        accepted += status == BD_OK;
    }
    assert_in_range(accepted, 100, 25000);
    assert_int_equal(nd_allocator_read_stats().live_blocks, blocks);
}

static void each_failed_allocation_is_reported(BD_UNUSED void **state)
{
    nd_allocator_set_model(ND_DIRECT);
    size_t blocks = nd_allocator_read_stats().live_blocks, failures = 0;
    for (bd_status status = BD_NO_MEMORY; status != BD_OK; failures++) {
        BD_AUTO_INFER infer = {0};
        bd_error err;
        nd_allocator_inject_failures(failures, 2);
        status = read_request(request, strlen(request), BD_ALL_JSON, &infer, &err);
        assert_true(status == BD_OK || status == BD_NO_MEMORY);
        assert_true(status != BD_OK || infer.id.size == strlen("aé"));
    }
    nd_allocator_inject_failures(0, 0);
    nd_allocator_set_model(ND_CACHE_ALL);
    assert_true(failures > 5);
    assert_int_equal(nd_allocator_read_stats().live_blocks, blocks);
}

static void decoded_tensors_count_against_the_budget(BD_UNUSED void **state)
{
    char text[sizeof request];
    bd_bytes body = {.data = memcpy(text, request, sizeof text), .size = sizeof text - 1};
    bd_budget budget = BD_BUDGET(40);
    bd_reservation memory = {&budget};
    BD_AUTO_INFER infer = {0};
    bd_error err;
    assert_ok(bd_infer_init(&infer, &signature, &memory, &err), err);

    assert_fails(bd_rest_read_request(&infer, &body, BD_ALL_JSON, &err), err, BD_TOO_LARGE, "words");

    assert_int_equal((size_t)memory.bytes, 19); /* the id and the first tensor */
    assert_int_equal(budget.usage.used, 19);
}

static void made_up_requests_read_back_in_both_forms(BD_UNUSED void **state)
{
    for (int is_binary = 0; is_binary < 2; is_binary++) {
        BD_AUTO_INFER sample = {0};
        BD_AUTO_INFER infer = {0};
        BD_AUTO_BYTES body = {0};
        size_t json_size;
        bd_error err;
        assert_ok(bd_infer_init(&sample, &signature, NULL, &err), err);
        assert_ok(bd_sample_fill(&sample, 5, &err), err);
        assert_ok(bd_rest_write_request(&signature, sample.inputs, is_binary ? BD_DATA_BINARY : BD_DATA_JSON,
                                        &body, &json_size, &err),
                  err);

        assert_ok(read_request(body.data, body.size, json_size, &infer, &err), err);

        assert_memory_equal(infer.inputs[0].data, sample.inputs[0].data, 2 * sizeof(float));
        assert_memory_equal(infer.inputs[3].data, sample.inputs[3].data, 2);
        assert_true(nd_shape_equal(&infer.inputs[2].shape, ND_SHAPE(1, 5)));
        assert_int_equal(infer.wanted[3].is_binary, is_binary);
    }
}

static void strings_are_written_as_valid_json_whatever_they_hold(BD_UNUSED void **state)
{
    static const char raw[] = "a\"\\\n\0\x1b\xc2\x9b\xff東\xe6";
    BD_AUTO_BYTES out = {0};

    assert_false(bd_json_write_string(&out, (nd_string){raw, sizeof raw - 1}));

    bd_bytes_add(&out, "", 1);
    assert_string_equal(out.data, "\"a\\\"\\\\\\n\\u0000\\u001b\\u009b\\ufffd東\\ufffd\"");
}

static bd_status read_config(const char *text, bd_tree *tree, bd_error *err)
{
    return bd_tree_read(tree, &inference__model_config__descriptor, bd_string(text), "config", err);
}

static void a_mistake_in_a_json_config_is_given_its_line_and_column(BD_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"{\"name\": \"\\n\\u00e9\",\n \"name\": \"b\"}", "config:2:2: name is given twice"},
        {"{\"name\": \"é\" \"input\": []}", "config:1:14: expected ',' or '}'"},
        {"{\"input\": [{\"dims\": [1,\n2.5]}]}", "config:2:1: dims: expected a whole number"},
        {"{\"version_policy\": {\"all\": {}, \"latest\": {}}}", "config:1:42: expected only one of all"},
        {"{} x", "config:1:4: expected the end"},
    };
    for (size_t i = 0; i < BD_COUNT(cases); i++) {
        BD_AUTO_TREE tree = {0};
        bd_error err;

        assert_int_equal(read_config(cases[i][0], &tree, &err), BD_INVALID);

        assert_memory_equal(err.message, cases[i][1], strlen(cases[i][1]));
    }
}

static void a_document_in_protobuf_has_what_its_schema_has_and_only_utf8(BD_UNUSED void **state)
{
    BD_AUTO_TREE tree = {0};
    BD_AUTO_BYTES out = {0};
    bd_error err;
    assert_ok(read_config("name: 'a\\xff' input { data_type: TYPE_FP32 dims: -1 } "
                          "model_warmup { inputs { key: 'x' value { zero_data: false } } }",
                          &tree, &err),
              err);

    bd_document root = bd_document_object(BD_DOCUMENT(&out, &inference__model_config__descriptor), NULL);
    bd_document unknown = bd_document_object(&root, "unknown");
    bd_document_text(&unknown, "backend", "left out");
    bd_document_close(&unknown);
    bd_tree_write(tree.root, &root);
    assert_ok(bd_document_finish(&root, &err), err);

    Inference__ModelConfig *config = inference__model_config__unpack(NULL, out.size, (uint8_t *)out.data);
    assert_non_null(config);
    assert_null(memmem(out.data, out.size, "left out", strlen("left out")));
    assert_string_equal(config->name, "a\xef\xbf\xbd");
    assert_int_equal(config->input[0]->data_type, INFERENCE__DATA_TYPE__TYPE_FP32);
    assert_int_equal(config->input[0]->dims[0], -1);
    assert_int_equal(config->model_warmup[0]->inputs[0]->value->source_case,
                     INFERENCE__WARMUP_INPUT__SOURCE_ZERO_DATA);
    inference__model_config__free_unpacked(config, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(request_fills_the_inputs_and_outlives_its_text),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(damaged_requests_are_read_or_refused_and_leak_nothing),
        cmocka_unit_test(each_failed_allocation_is_reported),
        cmocka_unit_test(decoded_tensors_count_against_the_budget),
        cmocka_unit_test(made_up_requests_read_back_in_both_forms),
        cmocka_unit_test(strings_are_written_as_valid_json_whatever_they_hold),
        cmocka_unit_test(a_mistake_in_a_json_config_is_given_its_line_and_column),
        cmocka_unit_test(a_document_in_protobuf_has_what_its_schema_has_and_only_utf8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
