/* src/server/codec/text/fields.h: reads a request's body by a table of its fields. Whatever changes a result
 * in an API is in that API's table, to be honoured or refused. Other fields are skipped, and so is null. */
#pragma once

#include "base/json/reader.h"
#include "serving/tasks/text_request.h"

#define BD_TASK(name) (1U << BD_TASK_##name)
#define BD_AT(member) offsetof(bd_text_request, member)

typedef struct bd_text_field bd_text_field;
typedef void bd_field_reader(bd_text_request *request, bd_json *json, const bd_text_field *field);

/* A table ends with an entry that has no name, and goes on with that one's `table`. At most 64 in all. */
struct bd_text_field {
    const char *name;
    bd_field_reader *read;
    size_t offset;    /* in the request, for the readers that say so */
    unsigned tasks;   /* that have the field; 0 for all. A request of BD_TASK_INFER has all fields */
    bool is_required; /* unless the task is BD_TASK_INFER */
    const char *only; /* for bd_read_fixed: the one value that batchd has, as JSON, or NULL */
    const bd_text_field *table; /* for bd_read_object */
};

/* Every body may also have "priority". */
BD_MUST_USE bd_status bd_text_body_read(bd_text_request *request, bd_bytes *body, const bd_text_field *table,
                                        bd_error *err);

/* Each sets the member at the field's offset. Several fields may set one count or switch, as long as they
 * agree. A count is above 0. */
bd_field_reader bd_read_string, bd_read_count, bd_read_switch;

bd_field_reader bd_read_object, bd_read_fixed;
bd_field_reader bd_read_texts; /* a list of strings */
bd_field_reader bd_read_input; /* that, or a string, a list of token ids or a list of such lists */
bd_field_reader bd_read_truncate, bd_read_direction, bd_read_return_documents;

/* What Cohere's, Jina's and Voyage's rerank APIs have. */
extern const bd_text_field bd_rerank_fields[];

/* For an API's own readers. Each fails the reader with a message that names the field. */

void bd_field_expected(bd_json *json, const bd_text_field *field, const char *what);
void bd_field_contradicts(bd_json *json, const bd_text_field *field);
void bd_field_enter_list(bd_json *json, const bd_text_field *field);
nd_string bd_field_string(bd_json *json, const bd_text_field *field);
nd_string bd_field_item(bd_json *json, const bd_text_field *field); /* a string in its list */
bool bd_field_bool(bd_json *json, const bd_text_field *field);
uint64_t bd_field_count(bd_json *json, const bd_text_field *field);
void bd_field_switch(bd_json *json, const bd_text_field *field, bd_override *state, bool is_on);

/* The place of a word, in any case, among the NULL-ended `words`. `what` lists them for the error. */
size_t bd_field_word(bd_json *json, const bd_text_field *field, const char *const *words, const char *what);

/* Adds it to the request's texts, up to max_texts. */
void bd_field_add_text(bd_text_request *request, bd_json *json, const bd_text_field *field, bd_text text);
