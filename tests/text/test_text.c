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
    bd_tokenizer_files files = {BD_TOKENIZER_JSON, json, sizeof json - 1};
    assert_ok(bd_tokenizer_read(&files, &(bd_tokenizer_options){0}, &tokenizer, &err), err);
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
    bd_tokens tokens = {ids, NULL, limit, limit};
    bd_error err;
    assert_ok(bd_encode(*state, bd_string(text), &tokens, &err), err);
    return tokens.count;
}

static void it_stops_at_the_limit(void **state)
{
    int32_t ids[] = {-1, -1, -1, -1};

    assert_int_equal(tokenize(state, "a abbb a a a a", ids, 3), 3);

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

static bd_status refuse_memory(BD_UNUSED void *owner, BD_UNUSED size_t more, bd_error *err)
{
    return bd_fail(err, BD_OVERLOADED, "no room");
}

/* Tokenizes a megabyte of `part` with only the memory that is not counted. */
static bd_status tokenize_repeated(const char *file, const char *part, bd_tokens *tokens)
{
    BD_AUTO_FREE char *json = strdup(file);
    BD_AUTO(bd_tokenizer) tokenizer = NULL;
    bd_error err;
    assert_ok(bd_tokenizer_read(&(bd_tokenizer_files){BD_TOKENIZER_JSON, json, strlen(file)},
                                &(bd_tokenizer_options){0}, &tokenizer, &err),
              err);
    static char text[1 << 20];
    for (size_t i = 0, size = strlen(part); i < sizeof text; i++)
        text[i] = part[i % size];
    tokens->reserve = refuse_memory;
    return bd_encode(tokenizer, (nd_string){text, sizeof text}, tokens, &err);
}

/* Neither has a pre-tokenizer, so a text is one word. */
static const char *const one_word_tokenizers[] = {
    "{\"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2, \"aa\": 3}, \"merges\": [\"a b\", \"a a\"]}}",
    "{\"model\": {\"vocab\": [[\"a\", -2], [\"b\", -2], [\"ab\", -1], [\"aa\", -1]]}}",
};

static void a_long_word_with_seams_takes_no_memory(BD_UNUSED void **state)
{
    for (size_t i = 0; i < BD_COUNT(one_word_tokenizers); i++) {
        bd_tokens tokens = {.enough = SIZE_MAX};

        assert_int_equal(tokenize_repeated(one_word_tokenizers[i], "ab", &tokens), BD_OK);

        assert_int_equal(tokens.count, 1 << 19);
    }
}

static void a_long_word_without_seams_must_be_granted_its_memory(BD_UNUSED void **state)
{
    for (size_t i = 0; i < BD_COUNT(one_word_tokenizers); i++)
        assert_int_equal(tokenize_repeated(one_word_tokenizers[i], "a", &(bd_tokens){.enough = SIZE_MAX}),
                         BD_OVERLOADED);
}

static void a_text_is_not_read_far_past_the_tokens_that_are_wanted(BD_UNUSED void **state)
{
    static char part[(1 << 20) + 1];
    memset(part, 'a', sizeof part - 1); /* which would need memory */
    for (size_t i = 1; i < 100; i += 2)
        part[i] = 'b';

    for (size_t i = 0; i < BD_COUNT(one_word_tokenizers); i++)
        assert_int_equal(tokenize_repeated(one_word_tokenizers[i], part, &(bd_tokens){.enough = 40}), BD_OK);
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
        cmocka_unit_test(it_stops_at_the_limit),
        cmocka_unit_test(a_word_that_turns_out_unknown_does_not_reach_the_limit),
        cmocka_unit_test(bytes_that_are_not_utf8_are_cleaned_away),
        cmocka_unit_test(a_long_word_with_seams_takes_no_memory),
        cmocka_unit_test(a_long_word_without_seams_must_be_granted_its_memory),
        cmocka_unit_test(a_text_is_not_read_far_past_the_tokens_that_are_wanted),
        cmocka_unit_test(scaling_spares_zeros_and_copes_with_the_extremes),
    };
    return cmocka_run_group_tests(tests, read_tokenizer, free_tokenizer);
}
