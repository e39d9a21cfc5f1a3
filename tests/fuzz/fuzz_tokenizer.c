/* Text for the tokenizer. An input that begins with '{' brings its own tokenizer.json, up to a zero byte.
 * Aims at: src/text */
#include <utf8proc.h>

#include "fuzz.h"
#include "text/component.h"

/* No added token begins with a space, so spaces before a text change nothing. */
static const char TOKENIZER[] =
    "{\"normalizer\": {\"type\": \"BertNormalizer\", \"clean_text\": %s, \"handle_chinese_chars\": %s,"
    "  \"strip_accents\": %s, \"lowercase\": %s},"
    " \"pre_tokenizer\": {\"type\": \"BertPreTokenizer\"},"
    " \"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"<\", 1], \"sep\": [\">\", 2]},"
    " \"added_tokens\": [{\"content\": \"[SEP]\", \"normalized\": false, \"lstrip\": true, \"rstrip\": true},"
    "  {\"content\": \"ba\", \"normalized\": false, \"single_word\": true}, {\"content\": \"\\u00c9 a\"},"
    "  {\"content\": \"cc\", \"single_word\": true}],"
    " \"model\": {\"unk_token\": \"?\", \"continuing_subword_prefix\": \"##\","
    "  \"max_input_chars_per_word\": 20, \"vocab\": {\"?\": 0, \"a\": 1, \"##b\": 2, \"ab\": 3, \"##a\": 4,"
    "  \"e\": 5, \"##\\u0301\": 6, \"\\u4e2d\": 7, \",\": 8, \"##bab\": 9}}}";

typedef struct tokens {
    int32_t *ids; /* with no spare room, so that the sanitizer sees any excess */
    size_t count;
} tokens;

static tokens tokenize(const bd_tokenizer *tokenizer, nd_string text, size_t room, size_t enough)
{
    int32_t *ids = calloc(room, sizeof *ids);
    require(ids, "no memory");
    return (tokens){ids, bd_tokenize(tokenizer, text, ids, room, enough)};
}

static void check_pair(const bd_tokenizer *tokenizer, tokens first, tokens second, size_t room)
{
    bd_sequence pair = {BD_TEXT_PAIR, {first.ids, second.ids}, {first.count, second.count}};
    size_t limit = bd_sequence_length(tokenizer, &(bd_sequence){BD_TEXT_PAIR}) + room;
    size_t length = BD_MIN(bd_sequence_length(tokenizer, &pair), limit);
    bd_sequence_truncate(tokenizer, &pair, limit);
    require(bd_sequence_length(tokenizer, &pair) == length, "%zu", length);
    require(pair.counts[0] <= first.count && pair.counts[1] <= second.count, "a text grew");
    BD_AUTO_FREE int64_t *ids = calloc(length, sizeof *ids);
    BD_AUTO_FREE int64_t *type_ids = calloc(length, sizeof *ids);
    require(ids && type_ids, "no memory");
    bd_sequence_write(tokenizer, &pair, ids, type_ids);
}

/* Stopping early gives the start of the whole, and so does moving the text against the window. */
static void check_ids(const bd_tokenizer *tokenizer, nd_string text, size_t spaces, size_t limit)
{
    tokens whole = tokenize(tokenizer, text, 3 * text.size + 1, SIZE_MAX);
    require(whole.count <= 3 * text.size, "%zu", whole.count);
    for (size_t i = 0; i < whole.count; i++)
        require((size_t)whole.ids[i] < bd_tokenizer_size(tokenizer), "%d", whole.ids[i]);

    BD_AUTO_FREE char *moved = malloc(spaces + text.size + 1);
    require(moved, "no memory");
    memset(moved, ' ', spaces);
    memcpy(moved + spaces, text.bytes, text.size);
    tokens start = tokenize(tokenizer, (nd_string){moved, spaces + text.size}, limit, limit);
    size_t kept = BD_MIN(whole.count, limit);
    require(start.count >= kept && start.count <= whole.count, "%zu of %zu", start.count, whole.count);
    require(memcmp(start.ids, whole.ids, kept * sizeof *whole.ids) == 0, "after %zu spaces", spaces);
    check_pair(tokenizer, start, whole, limit);
    size_t count = bd_tokenize_end(tokenizer, text, start.ids, limit);
    require(count == whole.count &&
                memcmp(start.ids, whole.ids + count - kept, kept * sizeof *whole.ids) == 0,
            "the last %zu of %zu", kept, count);
    free(start.ids);
    free(whole.ids);
}

/* Against utf8proc's NFD of the whole text, which is too short here for a run of marks to be split. */
static void check_accents(nd_string text)
{
    text.size = BD_MIN(text.size, 2 * (size_t)BD_SORTED_MARKS);
    int32_t codes[8 * BD_SORTED_MARKS];
    utf8proc_ssize_t count = utf8proc_decompose((const uint8_t *)text.bytes, (utf8proc_ssize_t)text.size,
                                                codes, BD_COUNT(codes), UTF8PROC_DECOMPOSE);
    char expected[sizeof codes], ours[sizeof codes + BD_NORMALIZER_SLACK];
    size_t size = 0;
    for (utf8proc_ssize_t i = 0; i < count; i++)
        if (utf8proc_category(codes[i]) != UTF8PROC_CATEGORY_MN)
            size += (size_t)utf8proc_encode_char(codes[i], (uint8_t *)expected + size);
    char json[sizeof TOKENIZER + 16];
    snprintf(json, sizeof json, TOKENIZER, "false", "false", "true", "false");
    BD_AUTO(bd_tokenizer) tokenizer = NULL;
    bd_error err;
    require_ok(bd_tokenizer_read(json, strlen(json), &(bd_tokenizer_options){0}, &tokenizer, &err), err);
    bd_normalizer normalizer = {tokenizer->settings[BD_NORMALIZER], text};
    nd_string stripped = {ours, tokenizer->types[BD_NORMALIZER]->normalize(&normalizer, ours, sizeof ours)};
    require(count < 0 || fuzz_equal(stripped, (nd_string){expected, size}), "%.*s", SHOW(text));
}

static const char *pick_switch(unsigned *state)
{
    return fuzz_pick(state, 2) ? "true" : "false";
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    nd_string text = {(const char *)data, size}, json;
    unsigned state = fuzz_hash(text);
    char built[sizeof TOKENIZER + 16];
    bool brings_own = size && *data == '{';
    if (brings_own) {
        json = (nd_string){text.bytes, strnlen(text.bytes, size)};
        text = fuzz_after(text, json.size);
    } else {
        snprintf(built, sizeof built, TOKENIZER, pick_switch(&state), pick_switch(&state),
                 pick_switch(&state), pick_switch(&state));
        json = bd_string(built);
    }
    BD_AUTO_FREE char *copy = malloc(json.size);
    require(copy, "no memory");
    memcpy(copy, json.bytes, json.size);
    BD_AUTO(bd_tokenizer) tokenizer = NULL;
    bd_error err;
    if (bd_tokenizer_read(copy, json.size, &(bd_tokenizer_options){0}, &tokenizer, &err) != BD_OK) {
        require(brings_own, "%s", err.message);
        fuzz_check_refusal(&err);
        return 0;
    }
    check_ids(tokenizer, text, brings_own ? 0 : fuzz_pick(&state, 2500), 1 + fuzz_pick(&state, 600));
    check_accents(text);
    return 0;
}
