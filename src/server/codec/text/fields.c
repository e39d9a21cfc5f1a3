#include "server/codec/text/fields.h"

#include <stdio.h>

#include "serving/format/json_writer.h"

static void expected_at(bd_json *json, const char *what, const char *where, const bd_text_field *field)
{
    char all[128];
    snprintf(all, sizeof all, "%s %s \"%s\"", what, where, field->name);
    bd_json_expected(json, all);
}

void bd_field_expected(bd_json *json, const bd_text_field *field, const char *what)
{
    expected_at(json, what, "for", field);
}

void bd_field_contradicts(bd_json *json, const bd_text_field *field)
{
    bd_json_fail(json, BD_INVALID, "\"%s\" contradicts an earlier field", field->name);
}

void bd_field_enter_list(bd_json *json, const bd_text_field *field)
{
    if (bd_json_peek(json) != '[')
        bd_field_expected(json, field, "a list");
    bd_json_enter(json, '[', "a list");
}

nd_string bd_field_string(bd_json *json, const bd_text_field *field)
{
    if (bd_json_peek(json) != '"')
        bd_field_expected(json, field, "a string");
    return bd_json_string(json, "a string");
}

nd_string bd_field_item(bd_json *json, const bd_text_field *field)
{
    if (bd_json_peek(json) != '"')
        expected_at(json, "a string", "in", field);
    return bd_json_string(json, "a string");
}

bool bd_field_bool(bd_json *json, const bd_text_field *field)
{
    if (bd_json_take(json, "true"))
        return true;
    if (!bd_json_take(json, "false"))
        bd_field_expected(json, field, "true or false");
    return false;
}

uint64_t bd_field_count(bd_json *json, const bd_text_field *field)
{
    char *start = json->at;
    bool is_negative;
    uint64_t count;
    if (bd_json_integer(json, &is_negative, &count) && !is_negative && count)
        return count;
    json->at = start;
    bd_field_expected(json, field, "a whole number above 0");
    return 0;
}

void bd_field_switch(bd_json *json, const bd_text_field *field, bd_override *state, bool is_on)
{
    if (bd_overridden(*state, is_on) != is_on)
        bd_field_contradicts(json, field);
    *state = is_on ? BD_OVERRIDE_ON : BD_OVERRIDE_OFF;
}

size_t bd_field_word(bd_json *json, const bd_text_field *field, const char *const *words, const char *what)
{
    nd_string word = bd_field_string(json, field);
    for (size_t i = 0; words[i]; i++)
        if (bd_string_is_word(word, words[i]))
            return i;
    bd_json_fail(json, BD_INVALID, "expected %s for \"%s\", but got \"%s\"", what, field->name,
                 bd_quote(word).text);
    return 0;
}

void bd_field_add_text(bd_text_request *request, bd_json *json, const bd_text_field *field, bd_text text)
{
    if (request->count && request->texts_field != field->name)
        bd_field_contradicts(json, field);
    request->texts_field = field->name;
    if (request->count++ == request->max_texts)
        bd_json_fail(json, BD_INVALID, "\"%s\" has too many texts: max_texts allows %zu", field->name,
                     request->max_texts);
    bd_bytes_add(&request->texts, &text, sizeof text);
}

static void *member_of(bd_text_request *request, const bd_text_field *field)
{
    return (char *)request + field->offset;
}

void bd_read_string(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    *(nd_string *)member_of(request, field) = bd_field_string(json, field);
}

void bd_read_count(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    uint64_t *state = member_of(request, field), count = bd_field_count(json, field);
    if (*state && *state != count)
        bd_field_contradicts(json, field);
    *state = count;
}

void bd_read_switch(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    bd_field_switch(json, field, member_of(request, field), bd_field_bool(json, field));
}

void bd_read_fixed(BD_UNUSED bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    const char *start = json->at;
    bd_json_skip(json);
    if (!field->only)
        bd_json_fail(json, BD_INVALID, "batchd does not support \"%s\" on this route", field->name);
    else if (!bd_string_is((nd_string){start, (size_t)(json->at - start)}, field->only))
        bd_json_fail(json, BD_INVALID, "batchd supports only %s for \"%s\"", field->only, field->name);
}

void bd_read_texts(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    for (bd_field_enter_list(json, field); bd_json_next(json, ']');)
        bd_field_add_text(request, json, field, (bd_text){bd_field_item(json, field)});
}

/* Ids are read once the model is known, so that no more are kept than it takes. */
static void add_ids(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    if (bd_json_peek(json) != '[')
        expected_at(json, "a list of token ids", "in", field);
    const char *start = json->at;
    bd_json_skip(json);
    request->are_ids = true;
    bd_field_add_text(request, json, field, (bd_text){{start, (size_t)(json->at - start)}});
}

void bd_read_input(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    if (bd_json_peek(json) == '"') {
        bd_field_add_text(request, json, field, (bd_text){bd_field_string(json, field)});
        return;
    }
    if (bd_json_peek(json) != '[')
        bd_field_expected(json, field, "a string, a list of strings, or token ids");
    bd_json ahead = *json;
    bd_json_take(&ahead, "[");
    char first = bd_json_peek(&ahead);
    if (first == '-' || (first >= '0' && first <= '9'))
        add_ids(request, json, field);
    else if (first != '[')
        bd_read_texts(request, json, field);
    else
        for (bd_field_enter_list(json, field); bd_json_next(json, ']');)
            add_ids(request, json, field);
}

/* Cohere names the side to cut. */
void bd_read_truncate(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    if (bd_json_peek(json) != '"') {
        bd_field_switch(json, field, &request->truncates, bd_field_bool(json, field));
        return;
    }
    enum {
        NONE,
        START,
        END
    };
    size_t side =
        bd_field_word(json, field, BD_NAMES("NONE", "START", "END"), "NONE, START, END, true or false");
    bd_field_switch(json, field, &request->truncates, side != NONE);
    if (side != NONE)
        bd_field_switch(json, field, &request->truncates_left, side == START);
}

void bd_read_direction(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    bd_field_switch(json, field, &request->truncates_left,
                    bd_field_word(json, field, BD_NAMES("right", "left"), "left or right"));
}

void bd_read_return_documents(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    request->returns_documents |= bd_field_bool(json, field);
}

/* The first from `field` on that the task has, or NULL. */
static const bd_text_field *first_for(bd_task task, const bd_text_field *field)
{
    while (field && (!field->name || (field->tasks && task != BD_TASK_INFER && !(field->tasks & 1U << task))))
        field = field->name ? field + 1 : field->table;
    return field;
}

/* Returns a bit for each field that has a value, by its place among those of the task. */
static uint64_t read_fields(bd_text_request *request, bd_json *json, const bd_text_field *table)
{
    uint64_t seen = 0, given = 0;
    for (bd_json_enter(json, '{', "an object"); bd_json_next(json, '}');) {
        nd_string name = bd_json_any_key(json);
        const bd_text_field *field = first_for(request->task, table);
        uint64_t bit = 1;
        for (; field && !bd_string_is(name, field->name); bit <<= 1)
            field = first_for(request->task, field + 1);
        if (field && seen & bit)
            bd_json_fail(json, BD_INVALID, "\"%s\" is given twice", field->name);
        seen |= bit;
        if (!field || bd_json_peek(json) == 'n') {
            bd_json_skip(json);
        } else {
            given |= bit;
            field->read(request, json, field);
        }
    }
    return given;
}

static bd_status check_required(bd_task task, const bd_text_field *table, uint64_t given, bd_error *err)
{
    const bd_text_field *field = first_for(task, table);
    for (; field && task != BD_TASK_INFER; field = first_for(task, field + 1), given >>= 1)
        if (field->is_required && !(given & 1))
            return bd_fail(err, BD_INVALID, "\"%s\" is missing", field->name);
    return BD_OK;
}

void bd_read_object(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    if (bd_json_peek(json) != '{')
        bd_field_expected(json, field, "an object");
    uint64_t given = read_fields(request, json, field->table);
    BD_JSON_TRY(json, check_required(request->task, field->table, given, json->err));
}

static void read_priority(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    char *start = json->at;
    bool is_negative;
    if (bd_json_integer(json, &is_negative, &request->priority) && !is_negative)
        return;
    json->at = start;
    bd_field_expected(json, field, "a whole number that is not negative");
}

bd_status bd_text_body_read(bd_text_request *request, bd_bytes *body, const bd_text_field *table,
                            bd_error *err)
{
    request->body = body->data;
    bd_json json = bd_json_open(body->size ? body->data : "", body->size, err);
    const bd_text_field all[] = {{"priority", read_priority}, {.table = table}};
    uint64_t given = read_fields(request, &json, all);
    BD_TRY(bd_json_close(&json));
    BD_TRY(check_required(request->task, all, given, err));
    if (request->texts.has_failed)
        return bd_no_memory(err);
    for (size_t i = 0; i < request->count && request->returns_documents; i++)
        request->document_bytes += bd_json_string_size(bd_text_at(request, i)->source);
    return BD_OK;
}
