/* Text for the tokenizer. An input that begins with '{' brings its own tokenizer.json, up to a zero byte. One
 * that begins with a byte from 1 to 8 brings the files of a class instead; see read_as_class.
 * Aims at: src/text src/serving/text_settings/sentencepiece.c */
#include "fuzz.h"
#include "serving/text_settings/sentencepiece.h"

enum {
    MOST_TOKENS = 20000 /* a tokenizer may multiply a text without end */
};

/* Whichever parts it gets, spaces before a text change no id. */
static const char TOKENIZER[] =
    "{\"normalizer\": %s, \"model\": %s, \"decoder\": {\"type\": \"ByteLevel\"},"
    " \"pre_tokenizer\": {\"type\": \"Sequence\", \"pretokenizers\": [%s, {\"type\": \"WhitespaceSplit\"}]},"
    " \"post_processor\": {\"type\": \"RobertaProcessing\", \"cls\": [\"<\", 1], \"sep\": [\">\", 2]},"
    " \"added_tokens\": [{\"content\": \"[SEP]\", \"normalized\": false, \"lstrip\": true, \"rstrip\": true},"
    "  {\"content\": \"ba\", \"normalized\": false, \"single_word\": true}, {\"content\": \"\\u00c9 a\"},"
    "  {\"content\": \"cc\", \"single_word\": true}]}";

static const char *const normalizers[] = {
    "null",
    "{\"type\": \"BertNormalizer\"}",
    "{\"type\": \"NFKC\"}",
    "{\"type\": \"Strip\"}",
    "{\"type\": \"Replace\", \"pattern\": {\"Regex\": \"(?<=a)b+|,$\"}, \"content\": \"e\"}",
    "{\"type\": \"Replace\", \"pattern\": {\"String\": \"aba\"}, \"content\": \"\"}",
};

static const char *const pre_tokenizers[] = {
    "{\"type\": \"BertPreTokenizer\"}",
    "{\"type\": \"Whitespace\"}",
    "{\"type\": \"Digits\"}",
    "{\"type\": \"Split\", \"pattern\": {\"Regex\": \"\\\\p{L}{1,3}(?!b)\"}, \"behavior\": "
    "\"MergedWithNext\"}",
    "{\"type\": \"Split\", \"pattern\": {\"String\": \"ab\"}, \"behavior\": \"Contiguous\", \"invert\": "
    "true}",
};

#define VOCABULARY                                                                                           \
    "\"unk_token\": \"?\", \"vocab\": {\"?\": 0, \"a\": 1, \"##b\": 2, \"ab\": 3, \"##a\": 4, \"e\": 5, "    \
    "\"b\": 6, \"\\u4e2d\": 7, \"<0x2C>\": 8, \"aa\": 9}"

static const char *const models[] = {
    ("{\"continuing_subword_prefix\": \"##\", \"max_input_chars_per_word\": 20, " VOCABULARY "}"),
    ("{\"merges\": [\"a b\", [\"a\", \"a\"]], \"fuse_unk\": true, \"byte_fallback\": true, " VOCABULARY "}"),
    ("{\"unk_id\": 0, \"byte_fallback\": true, \"vocab\": [[\"?\", 0], [\"a\", -2.1], [\"b\", -3], [\"ab\", "
     "-4], [\"aa\", -2.5], [\"<0x2C>\", 0]]}"),
};

/* Its ids have no spare room, so that the sanitizer sees any excess. False if the tokenizer refuses the text.
 */
static bool tokenize(const bd_tokenizer *tokenizer, nd_string text, bd_tokens *tokens)
{
    tokens->ids = calloc(BD_MAX(tokens->room, 1), sizeof *tokens->ids);
    require(tokens->ids, "no memory");
    bd_error err;
    if (bd_encode(tokenizer, text, tokens, &err) == BD_OK)
        return true;
    fuzz_check_refusal(&err);
    return false;
}

static void check_pair(const bd_tokenizer *tokenizer, bd_tokens first, bd_tokens second, size_t room)
{
    bd_sequence pair = {BD_TEXT_PAIR, {first.ids, second.ids}, {first.count, second.count}};
    size_t limit = bd_sequence_length(tokenizer, &(bd_sequence){BD_TEXT_PAIR}) + room;
    size_t length = BD_MIN(bd_sequence_length(tokenizer, &pair), limit);
    bd_sequence_truncate(tokenizer, &pair, limit);
    require(bd_sequence_length(tokenizer, &pair) == length, "%zu", length);
    require(pair.counts[0] <= first.count && pair.counts[1] <= second.count, "a text grew");
    BD_AUTO_FREE int64_t *ids = calloc(length + !length, sizeof *ids);
    BD_AUTO_FREE int64_t *type_ids = calloc(length + !length, sizeof *ids);
    require(ids && type_ids, "no memory");
    bd_sequence_write(tokenizer, &pair, ids, type_ids);
}

static void check_tokens(const bd_tokenizer *tokenizer, nd_string text, bd_tokens whole)
{
    BD_AUTO_FREE nd_string *spellings = calloc(whole.count + 1, sizeof *spellings);
    require(spellings, "no memory");
    for (size_t i = 0; i < whole.count; i++) {
        bd_token_place place = whole.places[i];
        require((size_t)whole.ids[i] < bd_tokenizer_size(tokenizer), "%d", whole.ids[i]);
        require(place.start <= place.end && place.end <= text.size, "%u to %u", place.start, place.end);
        spellings[i] = bd_token_text(tokenizer, whole.ids[i]);
    }
    BD_AUTO_FREE char *decoded = NULL;
    size_t size = 0;
    bd_error err;
    if (bd_decode(tokenizer, spellings, BD_MIN(whole.count, 50), &decoded, &size, &err) != BD_OK)
        fuzz_check_refusal(&err);
    for (size_t at = 0; at < size; at += bd_utf8_length(decoded + at, size - at))
        require(bd_utf8_length(decoded + at, size - at), "byte %zu is not UTF-8", at);
}

/* Stopping early gives the start of the whole, and so does moving the text against the streams' chunks. */
static void check_parts(const bd_tokenizer *tokenizer, nd_string text, bd_tokens whole, size_t spaces,
                        size_t limit)
{
    BD_AUTO_FREE char *moved = malloc(spaces + text.size + 1);
    require(moved, "no memory");
    memset(moved, ' ', spaces);
    memcpy(moved + spaces, text.bytes, text.size);
    bd_tokens start = {.room = limit, .enough = limit}, end = {.room = limit, .keeps_end = true};
    size_t kept = BD_MIN(whole.count, limit);
    require(tokenize(tokenizer, (nd_string){moved, spaces + text.size}, &start) && start.count == kept,
            "%zu of %zu", start.count, whole.count);
    require(memcmp(start.ids, whole.ids, kept * sizeof *whole.ids) == 0, "after %zu spaces", spaces);
    check_pair(tokenizer, start, whole, limit);
    require(tokenize(tokenizer, text, &end) && end.count == whole.count &&
                memcmp(end.ids, whole.ids + end.count - kept, kept * sizeof *whole.ids) == 0,
            "the last %zu of %zu", kept, end.count);
    free(start.ids);
    free(end.ids);
}

#define PICK(state, list) (list)[fuzz_pick(state, BD_COUNT(list))]

static bd_status read_copy(bd_tokenizer_format format, nd_string file, nd_string merges,
                           const bd_tokenizer_options *options, bd_tokenizer **out, bd_error *err)
{
    BD_AUTO_FREE char *copy = malloc(file.size + !file.size);
    require(copy, "no memory");
    bd_tokenizer_files files = {format, memcpy(copy, file.bytes, file.size), file.size, merges};
    return bd_tokenizer_read(&files, options, out, err);
}

/* Cuts what comes before a zero byte off *rest. */
static nd_string take_file(nd_string *rest)
{
    nd_string file = {rest->bytes, strnlen(rest->bytes, rest->size)};
    *rest = fuzz_after(*rest, BD_MIN(file.size + 1, rest->size));
    return file;
}

static const char *const class_names[] = {
    "BertTokenizer",  "MPNetTokenizer",      "RobertaTokenizer",   "Qwen2Tokenizer",
    "GemmaTokenizer", "XLMRobertaTokenizer", "CamembertTokenizer", "DebertaV2Tokenizer",
};

/* vocab.txt, or vocab.json and merges.txt; or a SentencePiece model, which comes last as it has zeros. */
static bd_status read_as_class(nd_string *text, const char *name, bd_tokenizer **out, bd_error *err)
{
    bd_class_arguments arguments = {bd_tokenizer_class_find(name)};
    memcpy((void *)arguments.tokens, (const void *)arguments.class->tokens, sizeof arguments.tokens);
    bd_tokenizer_options options = {bd_tokenizer_class_apply, &arguments};
    nd_string first = take_file(text);
    if (strcmp(arguments.class->model, "WordPiece") == 0)
        return read_copy(BD_VOCAB_LINES, first, bd_string(""), &options, out, err);
    if (!arguments.class->sentencepiece_file)
        return read_copy(BD_VOCAB_AND_MERGES, first, take_file(text), &options, out, err);
    BD_AUTO_BYTES json = {0};
    BD_AUTO_BYTES controls = {0};
    BD_TRY(bd_sentencepiece_convert(*text, &arguments, &json, &controls, err));
    *text = first;
    return read_copy(BD_TOKENIZER_JSON, bd_view(&json), bd_string(""), &options, out, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    nd_string text = {(const char *)data, size};
    unsigned state = fuzz_hash(text);
    bool has_class = size && *data >= 1 && *data <= BD_COUNT(class_names),
         brings_own = has_class || (size && *data == '{');
    char built[4096];
    const char *normalizer = PICK(&state, normalizers), *model = PICK(&state, models);
    snprintf(built, sizeof built, TOKENIZER, normalizer, model, PICK(&state, pre_tokenizers));
    BD_AUTO(bd_tokenizer) tokenizer = NULL;
    bd_error err;
    text = fuzz_after(text, has_class);
    if ((has_class ? read_as_class(&text, class_names[*data - 1], &tokenizer, &err)
                   : read_copy(BD_TOKENIZER_JSON, brings_own ? take_file(&text) : bd_string(built),
                               bd_string(""), &(bd_tokenizer_options){0}, &tokenizer, &err)) != BD_OK) {
        require(brings_own, "%s", err.message);
        fuzz_check_refusal(&err);
        return 0;
    }
    static bd_token_place places[MOST_TOKENS];
    bd_tokens whole = {NULL, places, MOST_TOKENS, MOST_TOKENS};
    if (tokenize(tokenizer, text, &whole) && whole.count < MOST_TOKENS) {
        size_t spaces = brings_own ? 0 : fuzz_pick(&state, 2500);
        check_tokens(tokenizer, text, whole);
        check_parts(tokenizer, text, whole, spaces, 1 + fuzz_pick(&state, 600));
    }
    free(whole.ids);
    return 0;
}
