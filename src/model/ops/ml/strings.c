/* Operators that join, cut and match strings. A piece points into the string that it was cut from. */
#include "base/text.h"
#include "core/ops/copy.h"
#include "model/ops/ml/ml.h"
#include "model/ops/ml/re2.h"

static nd_string string_attribute(const bd_node *node, const char *name)
{
    const nd_array *value = bd_attr_array(node, name);
    return value ? *(const nd_string *)value->data : bd_string("");
}

static bool is_utf8(nd_string text)
{
    for (size_t at = 0, size; at < text.size; at += size)
        if (!(size = (uint8_t)text.bytes[at] < 0x80 ? 1 : bd_utf8_length(text.bytes + at, text.size - at)))
            return false;
    return true;
}

static bd_status concat_prepare(bd_node *node, bd_error *err)
{
    node->outputs[0]->rank = bd_broadcast_rank(node);
    return bd_prepare_alike(node, err);
}

static char *append(char *place, nd_string text)
{
    return text.size ? mempcpy(place, text.bytes, text.size) : place;
}

static bd_status concat_compute(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                                nd_context *ctx)
{
    nd_shape shape;
    size_t table;
    BD_TRY(nd_shape_broadcast(&in[0].shape, &in[1].shape, &shape, ctx->err));
    BD_TRY(nd_shape_bytes(&shape, ND_STRING, &table, ctx->err));
    int64_t count = nd_shape_count(&shape);
    double text = 0;
    for (int i = 0; i < 2 && count; i++) {
        int64_t repeats = count / nd_count(&in[i]);
        text += (double)bd_text_bytes(&in[i]) * (double)repeats;
    }
    BD_TRY(bd_ml_expect_room(2.0 * (double)table + text, ctx));

    ND_AUTO tails = {0};
    BD_TRY(nd_empty(ND_STRING, &shape, ND_C, &tails, ctx));
    nd_buffer *buffer;
    BD_TRY(nd_buffer_new(table + (size_t)text, &buffer, ctx->err));
    nd_string *results = nd_buffer_data(buffer);
    *out = nd_borrow(results, ND_STRING, &shape);
    out->buffer = buffer;
    BD_TRY(nd_copy(&in[0], out, ctx));
    BD_TRY(nd_copy(&in[1], &tails, ctx));
    char *place = (char *)(results + count);
    for (int64_t i = 0; i < count; i++) {
        char *end = append(append(place, results[i]), ((const nd_string *)tails.data)[i]);
        results[i] = (nd_string){place, (size_t)(end - place)};
        place = end;
    }
    return BD_OK;
}

/* These two return how many pieces there are. `pieces` may be NULL. */
static int64_t split_at_spaces(nd_string text, int64_t cuts, nd_string *pieces)
{
    int64_t count = 0;
    while (text.size && text.bytes[text.size - 1] == ' ')
        text.size--;
    for (size_t at = 0, end; at < text.size; at = end, count++) {
        while (text.bytes[at] == ' ')
            at++;
        const char *space = count == cuts ? NULL : memchr(text.bytes + at, ' ', text.size - at);
        end = space ? (size_t)(space - text.bytes) : text.size;
        if (pieces)
            pieces[count] = (nd_string){text.bytes + at, end - at};
    }
    return count;
}

static int64_t split_text(nd_string text, nd_string delimiter, int64_t cuts, nd_string *pieces)
{
    if (!delimiter.size || !text.size)
        return split_at_spaces(text, cuts, pieces);
    for (int64_t count = 0;; count++) {
        const char *found =
            count == cuts ? NULL : memmem(text.bytes, text.size, delimiter.bytes, delimiter.size);
        size_t size = found ? (size_t)(found - text.bytes) : text.size;
        if (pieces)
            pieces[count] = (nd_string){text.bytes, size};
        if (!found)
            return count + 1;
        text = (nd_string){found + delimiter.size, text.size - size - delimiter.size};
    }
}

static bd_status split_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[1]->dtype = ND_I64;
    return BD_OK;
}

static bd_status split_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const nd_string *texts = in->data, delimiter = string_attribute(node, "delimiter");
    int64_t cuts = bd_attr_int(node, "maxsplit", -1), count = nd_count(in), width = 0;
    nd_shape shape = in->shape;
    BD_TRY(bd_set_rank(&shape, shape.rank + 1, ctx->err));
    BD_TRY(nd_empty(ND_I64, &in->shape, ND_C, &out[1], ctx));
    int64_t *counts = out[1].data;
    for (int64_t i = 0; i < count; i++) {
        counts[i] = split_text(texts[i], delimiter, cuts, NULL);
        width = BD_MAX(width, counts[i]);
    }
    shape.dims[shape.rank - 1] = width;
    BD_TRY(bd_ml_expect_room((double)count * (double)width * sizeof(nd_string), ctx));
    BD_TRY(nd_empty(ND_STRING, &shape, ND_C, out, ctx));
    for (int64_t i = 0; i < count; i++) {
        nd_string *row = (nd_string *)out->data + i * width;
        for (int64_t at = split_text(texts[i], delimiter, cuts, row); at < width; at++)
            row[at] = bd_string("");
    }
    return BD_OK;
}

static bd_status match_prepare(bd_node *node, bd_error *err)
{
    node->outputs[0]->dtype = ND_BOOL;
    return bd_re2_compile(string_attribute(node, "pattern"), true, node->state, err);
}

static void match_release(bd_node *node)
{
    bd_re2_release(node->state);
}

/* It is never stacked, since the steps that it may take are one request's. What is not UTF-8 matches nothing.
 */
static bd_status match_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_empty(ND_BOOL, &in->shape, ND_C, out, ctx));
    BD_AUTO_RE2_RUN run = {ctx};
    for (int64_t i = 0, count = nd_count(in); i < count; i++) {
        nd_string text = ((const nd_string *)in->data)[i], match = {0};
        BD_TRY(bd_re2_begin_text(&run, node->state, text.size));
        if (is_utf8(text))
            BD_TRY(bd_re2_find(&run, node->state, text, 0, &match));
        ((uint8_t *)out->data)[i] = match.bytes != NULL;
    }
    return BD_OK;
}

typedef struct tokenizer_state {
    enum {
        BY_CHARACTER,
        BY_CLASS, /* one repeated ASCII class, as scikit-learn's default is exported */
        BY_PATTERN,
        BY_SEPARATORS,
    } way;
    bool is_in_class[UINT8_MAX + 1];
    bd_re2 *patterns;
    size_t pattern_count, min_length;
} tokenizer_state;

/* Reads a regular expression such as [a-zA-Z0-9_]+ and no other kind. */
static bool read_class(nd_string source, bool *members)
{
    const char *pattern = source.bytes;
    size_t end = strcspn(pattern, "]");
    if (pattern[0] != '[' || end < 2 || end + 2 != source.size || strcmp(pattern + end, "]+") != 0 ||
        pattern[1] == '^')
        return false;
    for (size_t at = 1; at < end; at++) {
        uint8_t first = (uint8_t)pattern[at];
        at += at + 2 < end && pattern[at + 1] == '-' ? 2 : 0;
        uint8_t last = (uint8_t)pattern[at];
        if (last < first || last > 0x7f || strchr("\\[", first) || last == '\\')
            return false;
        memset(members + first, true, last - first + 1U);
    }
    return true;
}

static bd_status tokenizer_prepare(bd_node *node, bd_error *err)
{
    tokenizer_state *state = node->state;
    const nd_array *separators = bd_ml_list(node, "separators");
    nd_string expression = string_attribute(node, "tokenexp");
    const nd_string *sources = separators ? separators->data : &expression;
    size_t count = separators ? (size_t)nd_count(separators) : 1;
    int64_t min_length = bd_attr_int(node, "mincharnum", 1);
    state->min_length = (size_t)BD_MAX(min_length, 1);
    if (!separators && !expression.size)
        return bd_fail(err, BD_INVALID, "needs attribute 'tokenexp' or 'separators'");
    if (count == 1 && bd_string_is(*sources, separators ? "" : "."))
        return min_length <= 1 ? BD_OK
                               : bd_fail(err, BD_INVALID, "cuts into characters, so 'mincharnum' must be 1");
    state->way = separators                                   ? BY_SEPARATORS
                 : read_class(expression, state->is_in_class) ? BY_CLASS
                                                              : BY_PATTERN;
    if (state->way == BY_CLASS)
        return BD_OK;
    state->patterns = calloc(count, sizeof *state->patterns);
    if (!state->patterns)
        return bd_no_memory(err);
    state->pattern_count = count;
    for (size_t i = 0; i < count; i++)
        BD_TRY(bd_re2_compile(sources[i], false, &state->patterns[i], err));
    return BD_OK;
}

static void tokenizer_release(bd_node *node)
{
    tokenizer_state *state = node->state;
    for (size_t i = 0; i < state->pattern_count; i++)
        bd_re2_release(&state->patterns[i]);
    free(state->patterns);
}

/* The tokens of one text after another. */
typedef struct token_list {
    const tokenizer_state *state;
    bd_re2_run run;
    nd_buffer *memory;
    nd_string *tokens;
    size_t count, capacity;
} token_list;

static void token_list_release(token_list *list)
{
    bd_re2_run_release(&list->run);
    nd_buffer_release(list->memory);
}

static bd_status grow(token_list *list)
{
    nd_context *ctx = list->run.ctx;
    size_t capacity = 2 * list->capacity + 256, bytes = capacity * sizeof(nd_string);
    BD_TRY(bd_ml_expect_room((double)bytes, ctx));
    BD_TRY(list->memory ? nd_buffer_move(&list->memory, 0, list->count * sizeof(nd_string), bytes, ctx->err)
                        : nd_buffer_new(bytes, &list->memory, ctx->err));
    list->tokens = nd_buffer_data(list->memory);
    list->capacity = capacity;
    return BD_OK;
}

static inline bd_status add_token(token_list *list, nd_string token)
{
    if (list->count == list->capacity)
        BD_TRY(grow(list));
    list->tokens[list->count++] = token;
    return BD_OK;
}

/* In valid UTF-8. It is past the end if `at` is the end. */
static size_t after_character(nd_string text, size_t at)
{
    do
        at++;
    while (at < text.size && ((uint8_t)text.bytes[at] & 0xc0) == 0x80);
    return at;
}

static bool is_long_enough(const tokenizer_state *state, nd_string token)
{
    size_t length = 0;
    for (size_t at = 0; at < token.size && length < state->min_length; at = after_character(token, at))
        length++;
    return length == state->min_length;
}

static bd_status add_characters(token_list *list, nd_string text)
{
    for (size_t at = 0, end; at < text.size; at = end) {
        end = after_character(text, at);
        BD_TRY(add_token(list, (nd_string){text.bytes + at, end - at}));
    }
    return BD_OK;
}

static bd_status add_runs(token_list *list, nd_string text)
{
    for (size_t start = 0, end = 0; start < text.size; start = ++end) {
        while (end < text.size && list->state->is_in_class[(uint8_t)text.bytes[end]])
            end++;
        if (end - start >= list->state->min_length)
            BD_TRY(add_token(list, (nd_string){text.bytes + start, end - start}));
    }
    return BD_OK;
}

/* A longer match may begin inside one that is too short. */
static bd_status add_matches(token_list *list, nd_string text)
{
    BD_TRY(bd_re2_begin_text(&list->run, list->state->patterns, text.size));
    for (size_t at = 0; at < text.size;) {
        nd_string match;
        BD_TRY(bd_re2_find(&list->run, list->state->patterns, text, at, &match));
        if (!match.bytes)
            break;
        size_t start = (size_t)(match.bytes - text.bytes);
        bool is_token = is_long_enough(list->state, match);
        if (is_token)
            BD_TRY(add_token(list, match));
        at = is_token ? start + match.size : after_character(text, start);
    }
    return BD_OK;
}

/* As in onnxruntime, a separator that matches nothing takes the next character with it. */
static bd_status add_pieces(token_list *list, const bd_re2 *separator, nd_string text)
{
    for (size_t at = 0; at < text.size;) {
        nd_string match;
        BD_TRY(bd_re2_find(&list->run, separator, text, at, &match));
        size_t end = match.bytes ? (size_t)(match.bytes - text.bytes) : text.size;
        nd_string piece = {text.bytes + at, end - at};
        if (is_long_enough(list->state, piece))
            BD_TRY(add_token(list, piece));
        at = match.size ? end + match.size : after_character(text, end);
    }
    return BD_OK;
}

/* Each separator cuts the pieces that those before it have left. */
static bd_status add_separated(token_list *list, nd_string text)
{
    size_t first = list->count;
    BD_TRY(add_token(list, text));
    for (size_t s = 0; s < list->state->pattern_count; s++) {
        size_t end = list->count;
        BD_TRY(bd_re2_begin_text(&list->run, &list->state->patterns[s], text.size));
        for (size_t i = first; i < end; i++)
            BD_TRY(add_pieces(list, &list->state->patterns[s], list->tokens[i]));
        memmove(list->tokens + first, list->tokens + end, (list->count - end) * sizeof(nd_string));
        list->count -= end - first;
    }
    return BD_OK;
}

static bd_status add_tokens(token_list *list, nd_string text, int64_t index)
{
    if (list->state->way == BY_CLASS)
        return add_runs(list, text);
    if (!is_utf8(text))
        return bd_fail(list->run.ctx->err, BD_INVALID, "string %" PRId64 " is not valid UTF-8", index);
    if (list->state->way == BY_CHARACTER)
        return add_characters(list, text);
    return list->state->way == BY_PATTERN ? add_matches(list, text) : add_separated(list, text);
}

static bd_status tokenizer_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(bd_expect_rank(in, "the input", 1, 2, ctx->err));
    __attribute__((cleanup(token_list_release))) token_list list = {node->state, {ctx}};
    ND_AUTO table = {0};
    BD_TRY(nd_empty(ND_I64, &in->shape, ND_C, &table, ctx));
    int64_t *counts = table.data, rows = nd_count(in), width = 0;
    for (int64_t i = 0; i < rows; i++) {
        size_t before = list.count;
        BD_TRY(add_tokens(&list, ((const nd_string *)in->data)[i], i));
        counts[i] = (int64_t)(list.count - before);
        width = BD_MAX(width, counts[i]);
    }

    bool marks = width && bd_attr_int(node, "mark", 0);
    nd_shape shape = in->shape;
    shape.dims[shape.rank++] = width += marks ? 2 : 0;
    BD_TRY(bd_ml_expect_room((double)rows * (double)width * sizeof(nd_string), ctx));
    BD_TRY(nd_empty(ND_STRING, &shape, ND_C, out, ctx));
    const nd_string *next = list.tokens, padding = string_attribute(node, "pad_value");
    nd_string *place = out->data;
    for (int64_t i = 0; width && i < rows; next += counts[i++]) {
        const nd_string *end = place + width;
        if (marks)
            *place++ = bd_string("\x02");
        place = mempcpy(place, next, (size_t)counts[i] * sizeof *next);
        if (marks)
            *place++ = bd_string("\x03");
        while (place < end)
            *place++ = padding;
    }
    return BD_OK;
}

#define RE2_NOTE "RE2's syntax, without \\C; a request fails if the expression backtracks too much"

static const bd_operator operators[] = {
    {.name = "StringConcat",
     .since_opset = 20,
     .inputs = {2, 2},
     .dtypes = ND_TYPE(ND_STRING),
     .prepare = concat_prepare,
     .compute = concat_compute},
    {.name = "StringSplit",
     .since_opset = 20,
     .inputs = {1, 1},
     .outputs = {2, 2},
     .dtypes = ND_TYPE(ND_STRING),
     .attributes = "delimiter:s maxsplit:i",
     .note = "without a delimiter it cuts at spaces only, as onnxruntime does",
     .prepare = split_prepare,
     .compute = split_compute},
    {.name = "RegexFullMatch",
     .since_opset = 20,
     .inputs = {1, 1},
     .dtypes = ND_TYPE(ND_STRING),
     .attributes = "pattern:s",
     .note = RE2_NOTE,
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(bd_re2),
     .prepare = match_prepare,
     .release = match_release,
     .compute = match_compute},
    {.name = "Tokenizer",
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {1, 1},
     .dtypes = ND_TYPE(ND_STRING),
     .attributes = "mark:i mincharnum:i pad_value:s! separators:S tokenexp:s",
     .note = RE2_NOTE,
     .state_size = sizeof(tokenizer_state),
     .prepare = tokenizer_prepare,
     .release = tokenizer_release,
     .compute = tokenizer_compute},
};
BD_OPERATOR_FAMILY(bd_string_family, operators);
