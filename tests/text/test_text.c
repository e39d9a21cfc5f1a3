/* What a request cannot reach or show. tests/e2e/text/test_tokenizer.py compares the ids with Hugging
 * Face's. */
#include "support/check.h"

#include "text/pooling.h"
#include "text/tokenizer.h"

static int read_tokenizer(void **state)
{
    char json[] =
        "{\"normalizer\": {\"type\": \"BertNormalizer\"},"
        " \"pre_tokenizer\": {\"type\": \"BertPreTokenizer\"},"
        " \"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"<\", 8], \"sep\": [\">\", 9]},"
        " \"model\": {\"unk_token\": \"?\", \"continuing_subword_prefix\": \"##\","
        " \"max_input_chars_per_word\": 9, \"vocab\": {\"?\": 0, \"a\": 1, \"##b\": 2}}}";
    bd_tokenizer *tokenizer;
    bd_error err;
    assert_ok(bd_tokenizer_read(json, sizeof json - 1, &(bd_tokenizer_options){0}, &tokenizer, &err), err);
    *state = tokenizer;
    return 0;
}

static int free_tokenizer(void **state)
{
    bd_tokenizer_free(*state);
    return 0;
}

static size_t tokenize(void **state, const char *text, int32_t *ids, size_t limit)
{
    return bd_tokenize(*state, (nd_string){text, strlen(text)}, ids, limit, limit);
}

static void it_stops_after_the_word_that_reaches_the_limit(void **state)
{
    int32_t ids[] = {-1, -1, -1, -1};

    assert_int_equal(tokenize(state, "a abbb a a a a", ids, 3), 5);

    assert_memory_equal(ids, ((int32_t[]){1, 1, 2, -1}), sizeof ids);
}

static void a_word_that_turns_out_unknown_does_not_reach_the_limit(void **state)
{
    int32_t ids[3];

    assert_int_equal(tokenize(state, "abbbbc a", ids, 3), 2);

    assert_memory_equal(ids, ((int32_t[]){0, 1}), 2 * sizeof *ids);
}

static void bytes_that_are_not_utf8_are_cleaned_away(void **state)
{
    int32_t ids[4];

    assert_int_equal(tokenize(state, "A\377\355\240\200B \360\237", ids, 4), 2);

    assert_memory_equal(ids, ((int32_t[]){1, 2}), 2 * sizeof *ids);
}

static void scaling_spares_zeros_and_copes_with_the_extremes(BD_UNUSED void **state)
{
    float zeros[] = {0, 0}, large[] = {3e37F, 4e37F}, small[] = {3e-30F, 4e-30F};

    bd_scale_to_unit_length(zeros, 2);
    bd_scale_to_unit_length(large, 2);
    bd_scale_to_unit_length(small, 2);

    assert_close(zeros[0], 0, 0);
    assert_close(large[0], 0.6, 1e-6);
    assert_close(small[1], 0.8, 1e-6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_stops_after_the_word_that_reaches_the_limit),
        cmocka_unit_test(a_word_that_turns_out_unknown_does_not_reach_the_limit),
        cmocka_unit_test(bytes_that_are_not_utf8_are_cleaned_away),
        cmocka_unit_test(scaling_spares_zeros_and_copes_with_the_extremes),
    };
    return cmocka_run_group_tests(tests, read_tokenizer, free_tokenizer);
}
