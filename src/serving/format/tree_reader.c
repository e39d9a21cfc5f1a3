/* Fills a message from protobuf's text format, or from JSON through base's reader. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

#include "base/json/reader.h"
#include "base/util.h"
#include "serving/format/tree.h"

enum {
    DEEPEST = 32,
    END = -1,
};

typedef const ProtobufCFieldDescriptor field_info;

typedef struct reader {
    bd_tree *tree;
    const char *at, *end;
    bd_text_place place, token_place; /* of `at`, and of the last thing looked at */
    bd_bytes token;                   /* the last word or string, with a zero behind it */
    bool is_quoted;
    bd_json json; /* over a copy of the text, if that is JSON */
    int depth;
    bd_error *err;
} reader;

static void locate(const reader *r, bd_error *err)
{
    bd_error_prefix(err, "%s:%d:%d", r->tree->origin, r->token_place.line, r->token_place.column);
}
#define fail(r, ...) (bd_error_set((r)->err, BD_INVALID, __VA_ARGS__), locate((r), (r)->err), BD_INVALID)

static int current(const reader *r)
{
    return r->at < r->end ? (unsigned char)*r->at : END;
}

static bool is_one_of(int character, const char *set)
{
    return character > 0 && strchr(set, character);
}

/* Columns count characters, and not the bytes that continue one. */
static char advance(reader *r)
{
    char passed = *r->at++;
    if (passed == '\n' || (passed == '\r' && current(r) != '\n'))
        r->place = (bd_text_place){r->place.line + 1, 1};
    else
        r->place.column += (passed & 0xC0) != 0x80;
    return passed;
}

/* The next character that is neither space nor comment. */
static int peek(reader *r)
{
    for (bool is_comment = false; r->at < r->end; advance(r)) {
        is_comment = current(r) == '#' || (is_comment && !is_one_of(current(r), "\r\n"));
        if (!is_comment && !isspace(current(r)))
            break;
    }
    r->token_place = r->place;
    return current(r);
}

static bool take(reader *r, char wanted)
{
    return peek(r) == wanted && advance(r);
}

static bd_status unexpected(reader *r, const char *what)
{
    if (peek(r) == END)
        return fail(r, "expected %s, but the text ends", what);
    size_t size = bd_utf8_length(r->at, (size_t)(r->end - r->at));
    return fail(r, "expected %s, but got '%s'", what, bd_quote((nd_string){r->at, BD_MAX(size, 1)}).text);
}

/* -1 if there is no digit. */
static long read_digits(reader *r, int base, size_t most)
{
    char digits[9] = "";
    for (size_t i = 0; i < most && is_one_of(current(r), base == 8 ? "01234567" : "0123456789abcdefABCDEF");)
        digits[i++] = advance(r);
    return *digits ? strtol(digits, NULL, base) : -1;
}

static long read_code_point(reader *r)
{
    long code = read_digits(r, 16, advance(r) == 'u' ? 4 : 8);
    if (code >> 10 != 0xD800 >> 10 || r->end - r->at < 2 || memcmp(r->at, "\\u", 2) != 0)
        return code;
    advance(r);
    advance(r);
    return 0x10000 + ((code & 0x3FF) << 10) + (read_digits(r, 16, 4) & 0x3FF);
}

static bd_status read_escape(reader *r)
{
    static const char letters[] = "abfnrtv\\'\"?/", meanings[] = "\a\b\f\n\r\t\v\\'\"?/";
    bool is_unicode = is_one_of(current(r), "uU");
    long code;
    if (is_unicode)
        code = read_code_point(r);
    else if (is_one_of(current(r), letters))
        code = (unsigned char)meanings[strchr(letters, advance(r)) - letters];
    else
        code = is_one_of(current(r), "xX") && advance(r) ? read_digits(r, 16, 2) : read_digits(r, 8, 3);
    if (code < 0 || code > (is_unicode ? 0x10FFFF : 0xFF))
        return fail(r, "this string has a bad escape; write \\\\ for a backslash");
    uint8_t bytes[4] = {(uint8_t)code};
    bd_bytes_add(&r->token, bytes, is_unicode ? (size_t)utf8proc_encode_char((int32_t)code, bytes) : 1);
    return BD_OK;
}

static bd_status read_quoted(reader *r)
{
    for (char quote = advance(r); current(r) != END && !is_one_of(current(r), "\r\n");) {
        char character = advance(r);
        if (character == quote)
            return BD_OK;
        if (character == '\\')
            BD_TRY(read_escape(r));
        else
            bd_bytes_add(&r->token, &character, 1);
    }
    return fail(r, "this string has no closing quote");
}

static bd_status end_token(reader *r)
{
    bd_bytes_add(&r->token, "", 1);
    if (r->token.has_failed)
        return bd_no_memory(r->err);
    return strlen(r->token.data) + 1 == r->token.size ? BD_OK : fail(r, "this string holds a zero byte");
}

/* A word, a number, or strings side by side. */
static bd_status read_token(reader *r, const char *what)
{
    r->token.size = 0;
    r->is_quoted = is_one_of(peek(r), "\"'");
    bd_text_place start = r->place;
    while (r->is_quoted && is_one_of(peek(r), "\"'"))
        BD_TRY(read_quoted(r));
    while (!r->is_quoted && (isalnum(current(r)) || is_one_of(current(r), "_.+-")))
        bd_bytes_add(&r->token, &(char){advance(r)}, 1);
    if (!r->is_quoted && r->token.size == 0)
        return unexpected(r, what);
    r->token_place = start;
    return end_token(r);
}

/* Letter case and underscores aside, which also lets JSON's maxBatchSize in. */
static bool is_name(const char *typed, const char *known)
{
    for (;; typed++, known++) {
        typed += strspn(typed, "_");
        known += strspn(known, "_");
        if (!*typed || tolower((unsigned char)*typed) != tolower((unsigned char)*known))
            return !*typed && !*known;
    }
}

static bd_status store_integer(reader *r, field_info *field, void *value)
{
    bool is_signed = field->type == PROTOBUF_C_TYPE_INT64;
    const char *text = r->token.data;
    char *end;
    errno = 0;
    uint64_t number = is_signed ? (uint64_t)strtoll(text, &end, 0) : strtoull(text, &end, 0);
    size_t bits = 8 * bd_field_size(field) - (field->type == PROTOBUF_C_TYPE_INT32);
    bool fits = bits == 64 || number >> bits == 0;
    if (end == text || *end || errno || !fits || (!is_signed && strchr(text, '-')))
        return fail(r, "%s: expected a whole number%s of at most %zu bits, but got \"%.100s\"", field->name,
                    is_signed ? "" : ", not negative,", bits, text);
    memcpy(value, &number, bd_field_size(field));
    return BD_OK;
}

/* The text format allows an f behind the digits. */
static bd_status store_float(reader *r, field_info *field, float *value)
{
    char *end;
    *value = strtof(r->token.data, &end);
    if (end == r->token.data || end[is_one_of(*end, "fF")] || !isfinite(*value))
        return fail(r, "%s: expected a finite number, but got \"%.100s\"", field->name, r->token.data);
    return BD_OK;
}

static bd_status store_bool(reader *r, field_info *field, protobuf_c_boolean *value)
{
    static const char *const words[] = {"false", "true", "f", "t", "0", "1"};
    for (size_t i = 0; i < BD_COUNT(words); i++) {
        *value = (int)(i % 2);
        if (is_name(r->token.data, words[i]))
            return BD_OK;
    }
    return fail(r, "%s: expected true or false, but got \"%.100s\"", field->name, r->token.data);
}

static bd_status store_enum(reader *r, field_info *field, int *value)
{
    const ProtobufCEnumDescriptor *schema = field->descriptor;
    char names[512] = "";
    for (const ProtobufCEnumValue *known = schema->values; known < schema->values + schema->n_values;
         known++) {
        char number[16];
        snprintf(number, sizeof number, "%d", known->value);
        *value = known->value;
        if (is_name(r->token.data, known->name) || is_name(r->token.data, number))
            return BD_OK;
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", known->name);
    }
    return fail(r, "%s: expected one of %sbut got \"%.100s\"", field->name, names, r->token.data);
}

static bd_status store_token(reader *r, field_info *field, void *value)
{
    if (field->type == PROTOBUF_C_TYPE_BOOL)
        return store_bool(r, field, value);
    if (field->type == PROTOBUF_C_TYPE_ENUM)
        return store_enum(r, field, value);
    if (field->type == PROTOBUF_C_TYPE_FLOAT)
        return store_float(r, field, value);
    if (field->type != PROTOBUF_C_TYPE_STRING)
        return store_integer(r, field, value);
    if (!r->is_quoted)
        return fail(r, "%s: expected a string in quotes, but got %.100s", field->name, r->token.data);
    char *copy = bd_tree_copy_text(r->tree, r->token.data);
    if (!copy)
        return bd_no_memory(r->err);
    *bd_tree_place(copy) = r->token_place;
    *(char **)value = copy;
    return BD_OK;
}

/* Where a field's next value goes; NULL if there is no memory. A list doubles at each power of two. */
static void *next_value(reader *r, char *message, field_info *field)
{
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return message + field->offset;
    char **items = (char **)(message + field->offset);
    size_t *count = (size_t *)(message + field->quantifier_offset), size = bd_field_size(field);
    if ((*count & (*count - 1)) == 0) {
        char *grown = bd_tree_allocate(r->tree, BD_MAX(2 * *count, 1) * size);
        if (!grown)
            return NULL;
        *items = *count ? memcpy(grown, *items, *count * size) : grown;
    }
    return *items + (*count)++ * size;
}

static bd_status add_message(reader *r, char *parent, field_info *field, char **out)
{
    char **slot = next_value(r, parent, field);
    *out = bd_tree_new_message(r->tree, field->descriptor);
    if (!slot || !*out)
        return bd_no_memory(r->err);
    *slot = *out;
    *bd_tree_place(*out) = r->token_place;
    return BD_OK;
}

/* Of the name that has just been read; NULL if the schema lacks it. */
static field_info *find_field(reader *r, const ProtobufCMessageDescriptor *schema)
{
    for (unsigned i = 0; i < schema->n_fields; i++)
        if (is_name(r->token.data, schema->fields[i].name))
            return &schema->fields[i];
    bd_tree *tree = r->tree;
    if (tree->warning_count == BD_MOST_WARNINGS)
        return NULL;
    bd_error note;
    bd_error_set(&note, BD_INVALID, "%.100s is ignored, as batchd has no such setting%s", r->token.data,
                 tree->warning_count + 1 < BD_MOST_WARNINGS ? "" : "; further ones are not named");
    locate(r, &note);
    if ((tree->warnings[tree->warning_count] = bd_tree_copy_text(tree, note.message)))
        tree->warning_count++;
    return NULL;
}

/* *seen has a bit for each of the message's single fields that has been given. */
static bd_status mark_seen(reader *r, const char *message, field_info *field, uint64_t *seen)
{
    uint64_t bit = 1ULL << (field - ((const ProtobufCMessage *)message)->descriptor->fields);
    if (*seen & bit)
        return fail(r, "%s is given twice, but expected once", field->name);
    *seen |= field->label == PROTOBUF_C_LABEL_REPEATED ? 0 : bit;
    return BD_OK;
}

/* Refuses a second alternative of a oneof. */
static bd_status choose(reader *r, char *message, field_info *field)
{
    if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF))
        return BD_OK;
    const ProtobufCMessageDescriptor *schema = ((ProtobufCMessage *)message)->descriptor;
    uint32_t *chosen = (uint32_t *)(message + field->quantifier_offset);
    if (*chosen)
        return fail(r, "expected only one of %s and %s",
                    protobuf_c_message_descriptor_get_field(schema, *chosen)->name, field->name);
    *chosen = field->id;
    return BD_OK;
}

static bd_status check_kind(reader *r, field_info *field, bool is_message)
{
    if (is_message == (field->type == PROTOBUF_C_TYPE_MESSAGE))
        return BD_OK;
    return fail(r, "%s: expected %s", field->name,
                is_message ? "a value, and not a message" : "a message in { }");
}

static bd_status check_list(reader *r, field_info *field)
{
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return BD_OK;
    return fail(r, "%s: expected one value, and not a list", field->name);
}

static bd_status add_token(reader *r, char *message, field_info *field)
{
    void *value = next_value(r, message, field);
    return value ? store_token(r, field, value) : bd_no_memory(r->err);
}

static bd_status end_message(reader *r, char *message)
{
    return bd_tree_settle_maps(r->tree, (ProtobufCMessage *)message) ? BD_OK : bd_no_memory(r->err);
}

/* NOLINTBEGIN(misc-no-recursion): DEEPEST bounds the text format, and the schema bounds JSON */

/* In these, a NULL `field` or `message` reads what is being skipped. */
static bd_status read_fields(reader *r, char *message, int closer);

static bd_status read_message(reader *r, char *parent, field_info *field)
{
    int closer = advance(r) == '{' ? '}' : '>';
    char *message = NULL;
    if (field)
        BD_TRY(add_message(r, parent, field, &message));
    if (++r->depth > DEEPEST)
        return fail(r, "messages may be nested %d deep", DEEPEST);
    BD_TRY(read_fields(r, message, closer));
    r->depth--;
    return BD_OK;
}

static bd_status read_value(reader *r, char *message, field_info *field)
{
    bool opens = is_one_of(peek(r), "{<");
    if (field)
        BD_TRY(check_kind(r, field, opens));
    if (opens)
        return read_message(r, message, field);
    BD_TRY(read_token(r, "a value"));
    return field ? add_token(r, message, field) : BD_OK;
}

static bd_status read_values(reader *r, char *message, field_info *field)
{
    if (field)
        BD_TRY(choose(r, message, field));
    if (!take(r, '['))
        return read_value(r, message, field);
    if (field)
        BD_TRY(check_list(r, field));
    while (!take(r, ']')) {
        BD_TRY(read_value(r, message, field));
        if (!take(r, ',') && peek(r) != ']')
            return unexpected(r, "',' or ']'");
    }
    return BD_OK;
}

static bd_status read_fields(reader *r, char *message, int closer)
{
    const ProtobufCMessageDescriptor *schema = message ? ((ProtobufCMessage *)message)->descriptor : NULL;
    bd_text_place opened = r->token_place;
    uint64_t seen = 0;
    while (peek(r) != closer) {
        if (current(r) == END)
            return fail(r, "expected '%c' to close the message at %d:%d", closer, opened.line, opened.column);
        BD_TRY(read_token(r, "a field's name"));
        if (r->is_quoted || !isalpha((unsigned char)*r->token.data))
            return fail(r, "expected a field's name, but got \"%.100s\"", r->token.data);
        field_info *field = schema ? find_field(r, schema) : NULL;
        if (field)
            BD_TRY(mark_seen(r, message, field, &seen));
        if (!take(r, ':') && !is_one_of(current(r), "{<["))
            return unexpected(r, "':'");
        BD_TRY(read_values(r, message, field));
        if (!take(r, ','))
            take(r, ';');
    }
    if (closer != END)
        advance(r);
    return message ? end_message(r, message) : BD_OK;
}

/* Like peek, and brings the place in the text up to the JSON reader's. */
static char peek_json(reader *r)
{
    char next = bd_json_peek(&r->json);
    while (r->json.status == BD_OK && r->end - r->at > r->json.end - r->json.at)
        advance(r);
    r->token_place = r->place;
    return next;
}

static bool has_json_item(reader *r, char closer)
{
    peek_json(r);
    return bd_json_next(&r->json, closer);
}

static bd_status read_json_token(reader *r, bool is_key)
{
    r->is_quoted = peek_json(r) == '"';
    nd_string token = {r->json.at};
    if (is_key || r->is_quoted) {
        token = is_key ? bd_json_any_key(&r->json) : bd_json_string(&r->json, "a value");
    } else {
        bd_json_skip(&r->json);
        token.size = (size_t)(r->json.at - token.bytes);
    }
    BD_TRY(r->json.status);
    r->token.size = 0;
    bd_bytes_add(&r->token, token.bytes, token.size);
    return end_token(r);
}

static bd_status read_json_fields(reader *r, char *message);

static bd_status read_json_value(reader *r, char *message, field_info *field)
{
    bool is_object = peek_json(r) == '{';
    BD_TRY(check_kind(r, field, is_object));
    if (!is_object) {
        BD_TRY(read_json_token(r, false));
        return add_token(r, message, field);
    }
    char *child;
    if (!bd_field_is_map(field)) {
        BD_TRY(add_message(r, message, field, &child));
        return read_json_fields(r, child);
    }
    field_info *key = ((const ProtobufCMessageDescriptor *)field->descriptor)->fields;
    for (bd_json_enter(&r->json, '{', "a map"); has_json_item(r, '}');) {
        BD_TRY(read_json_token(r, true));
        BD_TRY(add_message(r, message, field, &child));
        BD_TRY(add_token(r, child, key));
        BD_TRY(read_json_value(r, child, key + 1));
    }
    return r->json.status;
}

static bd_status read_json_values(reader *r, char *message, field_info *field)
{
    bool is_list = peek_json(r) == '[';
    if (bd_json_take(&r->json, "null"))
        return BD_OK;
    BD_TRY(choose(r, message, field));
    if (!is_list)
        return read_json_value(r, message, field);
    BD_TRY(check_list(r, field));
    for (bd_json_enter(&r->json, '[', "a list"); has_json_item(r, ']');)
        BD_TRY(read_json_value(r, message, field));
    return r->json.status;
}

static bd_status read_json_fields(reader *r, char *message)
{
    uint64_t seen = 0;
    for (bd_json_enter(&r->json, '{', "an object"); has_json_item(r, '}');) {
        BD_TRY(read_json_token(r, true));
        field_info *field = find_field(r, ((ProtobufCMessage *)message)->descriptor);
        if (field) {
            BD_TRY(mark_seen(r, message, field, &seen));
            BD_TRY(read_json_values(r, message, field));
        } else {
            bd_json_skip(&r->json);
        }
    }
    BD_TRY(r->json.status);
    return end_message(r, message);
}
/* NOLINTEND(misc-no-recursion) */

static bd_status read_json(reader *r)
{
    size_t size = (size_t)(r->end - r->at);
    BD_AUTO_FREE char *copy = malloc(size);
    if (!copy)
        return bd_no_memory(r->err);
    r->json = bd_json_open(memcpy(copy, r->at, size), size, r->err);
    bd_status status = read_json_fields(r, r->tree->root);
    if (status == BD_OK) {
        peek_json(r);
        status = bd_json_close(&r->json);
    }
    if (r->json.status != BD_OK)
        locate(r, r->err);
    return status;
}

bd_status bd_tree_read(bd_tree *tree, const ProtobufCMessageDescriptor *schema, nd_string text,
                       const char *origin, bd_error *err)
{
    *tree = (bd_tree){0};
    tree->origin = bd_tree_copy_text(tree, origin);
    tree->root = bd_tree_new_message(tree, schema);
    if (!tree->origin || !tree->root)
        return bd_no_memory(err);
    if (text.size == 0)
        return BD_OK;

    reader r = {tree, text.bytes, text.bytes + text.size, {1, 1}, .err = err};
    bd_status status = peek(&r) == '{' ? read_json(&r) : read_fields(&r, tree->root, END);
    bd_bytes_release(&r.token);
    return status;
}
