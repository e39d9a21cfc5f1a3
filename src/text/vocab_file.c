/* The vocabulary is most of a tokenizer's file, so it is read without a tree. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "text/component.h"

static bd_status add_token(bd_builder *builder, nd_string text, int32_t id)
{
    bd_tokenizer *tokenizer = builder->tokenizer;
    tokenizer->size = BD_MAX(tokenizer->size, (size_t)id + 1);
    return bd_vocab_add(&tokenizer->vocabulary, text, id, 0, builder->err);
}

static bd_status add_scored_token(bd_builder *builder, nd_string text, double score)
{
    size_t id = builder->tokenizer->vocabulary.count;
    if (id >= builder->score_capacity) {
        double *scores = reallocarray(builder->scores, 2 * id + 16, sizeof *scores);
        if (!scores)
            return bd_no_memory(builder->err);
        builder->scores = scores;
        builder->score_capacity = 2 * id + 16;
    }
    builder->scores[id] = score;
    return add_token(builder, text, (int32_t)id);
}

/* {"token": id, ...} */
static void read_ids(bd_builder *builder, bd_json *json)
{
    for (bd_json_enter(json, '{', "an object"); bd_json_next(json, '}');) {
        nd_string text = bd_json_any_key(json);
        bool is_negative = false;
        uint64_t id = 0;
        if (!bd_json_integer(json, &is_negative, &id) || (is_negative && id) || id > INT32_MAX)
            bd_json_fail(json, BD_INVALID, "expected a whole number for \"%s\"", bd_quote(text).text);
        BD_JSON_TRY(json, add_token(builder, text, (int32_t)id));
    }
}

/* `tokenizers` rounds a number's digits to a double, and then scales that. The last bit decides between
 * tokens whose scores would tie. `number` is valid, and something follows it. */
static double round_twice(const char *number, double exact)
{
    uint64_t digits = 0;
    long exponent = 0;
    bool is_fraction = false, is_full = false;
    for (number += *number == '-'; isdigit((uint8_t)*number) || (*number == '.' && !is_fraction); number++) {
        uint64_t more;
        if (*number == '.') {
            is_fraction = true;
        } else if (!is_full && bd_checked_mul(digits, 10, &more) &&
                   bd_checked_add(more, *number - '0', &more)) {
            digits = more;
            exponent -= is_fraction;
        } else {
            is_full = true;
            exponent += !is_fraction;
        }
    }
    double power =
        (double)exponent + (*number == 'e' || *number == 'E' ? (double)strtol(number + 1, NULL, 10) : 0);
    if (fabs(power) > 300)
        return exact;
    return copysign(power < 0 ? (double)digits / pow(10, -power) : (double)digits * pow(10, power), exact);
}

/* [["token", score], ...] */
static void read_scores(bd_builder *builder, bd_json *json)
{
    static const char what[] = "a token and its score";
    for (bd_json_enter(json, '[', "a list"); bd_json_next(json, ']');) {
        bd_json_enter(json, '[', what);
        nd_string text = bd_json_next(json, ']') ? bd_json_string(json, what) : (nd_string){0};
        bool has_score = text.bytes && bd_json_next(json, ']') && bd_json_peek(json);
        const char *number = json->at;
        double score = 0;
        if (!has_score || !bd_json_f64(json, &score) || bd_json_next(json, ']'))
            bd_json_expected(json, what);
        BD_JSON_TRY(json, add_scored_token(
                              builder, text,
                              builder->options->reads_exact_scores ? score : round_twice(number, score)));
    }
}

static cJSON *read_model_member(bd_builder *builder, bd_json *json, const char *key)
{
    char first = bd_json_peek(json);
    if (strcmp(key, "merges") == 0 && first == '[') { /* they need the vocabulary, which may follow */
        builder->merges = *json;
        bd_json_skip(json);
        return cJSON_CreateArray();
    }
    if (strcmp(key, "vocab") != 0 || (first != '{' && first != '['))
        return bd_json_tree(json);
    if (builder->tokenizer->vocabulary.count)
        bd_json_fail(json, BD_INVALID, "\"vocab\" appears twice");
    (first == '{' ? read_ids : read_scores)(builder, json);
    return first == '{' ? cJSON_CreateObject() : cJSON_CreateArray();
}

/* As bd_json_tree, for the file or its model. NOLINTNEXTLINE(misc-no-recursion) */
static cJSON *read_object(bd_builder *builder, bd_json *json, bool is_model)
{
    if (bd_json_peek(json) != '{')
        return bd_json_tree(json);
    cJSON *object = cJSON_CreateObject();
    if (!object)
        bd_json_fail(json, BD_NO_MEMORY, "out of memory");
    for (bd_json_enter(json, '{', "an object"); bd_json_next(json, '}');) {
        const char *key = bd_json_tree_key(json);
        bd_json_tree_add(json, object, key,
                         is_model                    ? read_model_member(builder, json, key)
                         : strcmp(key, "model") == 0 ? read_object(builder, json, true)
                                                     : bd_json_tree(json));
    }
    return object;
}

static bd_status read_json(bd_builder *builder, const bd_tokenizer_files *files)
{
    bd_json json = bd_json_open(files->text, files->size, builder->err);
    if (files->format == BD_TOKENIZER_JSON)
        builder->tokenizer->root = read_object(builder, &json, false);
    else
        read_ids(builder, &json);
    if (bd_json_close(&json) != BD_OK)
        return json.status == BD_INVALID ? bd_error_prefix(builder->err, "it is not valid JSON")
                                         : json.status;
    if (json.tree_has_zero)
        return bd_fail(builder->err, BD_UNSUPPORTED,
                       "it has U+0000 outside its vocabulary, which batchd does not support");
    return BD_OK;
}

/* A token's id is the number of its line, from 0. */
static bd_status read_lines(bd_builder *builder, nd_string rest)
{
    for (int32_t id = 0; rest.size; id++) {
        nd_string line = {rest.bytes};
        for (size_t size; line.size < rest.size && rest.bytes[line.size] != '\n'; line.size += size)
            if (!(size = bd_utf8_length(rest.bytes + line.size, rest.size - line.size)))
                return bd_fail(builder->err, BD_INVALID, "line %d is not UTF-8", id + 1);
        rest = bd_text_after(rest, BD_MIN(line.size + 1, rest.size));
        for (bd_character last; last = bd_last_character(line), bd_is_space(last.code);)
            line.size -= last.size;
        BD_TRY(add_token(builder, line, id));
    }
    return BD_OK;
}

bd_status bd_vocab_read(bd_builder *builder, const bd_tokenizer_files *files)
{
    bd_tokenizer *tokenizer = builder->tokenizer;
    builder->merge_lines = files->merges;
    if (files->format != BD_TOKENIZER_JSON) {
        cJSON *model = cJSON_AddObjectToObject(tokenizer->root = cJSON_CreateObject(), "model");
        if (!cJSON_AddStringToObject(model, "type", files->format == BD_VOCAB_LINES ? "WordPiece" : "BPE"))
            return bd_no_memory(builder->err);
    }
    BD_TRY(files->format == BD_VOCAB_LINES ? read_lines(builder, (nd_string){files->text, files->size})
                                           : read_json(builder, files));
    return bd_vocab_index(&tokenizer->vocabulary, builder->err);
}

void bd_find_byte_tokens(const bd_vocab *vocab, int32_t ids[UINT8_MAX + 1])
{
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
        char text[8];
        snprintf(text, sizeof text, "<0x%02X>", byte);
        const bd_token *token = bd_vocab_find(vocab, bd_string(text));
        ids[byte] = token ? token->id : -1;
    }
}
