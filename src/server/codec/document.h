/* src/server/codec/document.h: control messages. One handler writes its reply as JSON or as protobuf, in one
 * pass and with no tree. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/json/tree.h"
#include "core/array/array.h"
#include "serving/format/bytes.h"

/* An object or a list that is being written. */
typedef struct bd_document {
    bd_bytes *out;
    bool is_protobuf;
    const ProtobufCMessageDescriptor *schema; /* of an object */
    const ProtobufCFieldDescriptor *field;    /* that it is the value of */
    size_t start;                             /* of its content in `out` */
    char closer;                              /* '}' or ']'; 0 for what holds the root */
} bd_document;

/* What holds the root of a reply. With a `schema` that is protobuf, where keys that it lacks are left out. */
#define BD_DOCUMENT(out, schema) (&(const bd_document){(out), (schema) != NULL, (schema)})

/* Each writes a value: under `key`, or with a NULL key at the end of a list. A key for the root names the
 * protobuf field that wraps it, and JSON ignores it. */
bd_document bd_document_object(const bd_document *parent, const char *key);
bd_document bd_document_list(const bd_document *parent, const char *key);
void bd_document_string(const bd_document *parent, const char *key, nd_string string);
void bd_document_bool(const bd_document *parent, const char *key, bool value);
void bd_document_unsigned(const bd_document *parent, const char *key, uint64_t value);
void bd_document_signed(const bd_document *parent, const char *key, int64_t value);
void bd_document_float(const bd_document *parent, const char *key, float value);          /* a finite one */
void bd_document_data(const bd_document *parent, const char *key, const nd_array *array); /* JSON only */

static inline void bd_document_text(const bd_document *parent, const char *key, const char *text)
{
    bd_document_string(parent, key, bd_string(text));
}

/* Writes the fields of a bd_tree's message: defaults too, JSON's enums by name, and absent messages and
 * alternatives not at all. */
void bd_tree_write(const ProtobufCMessage *message, const bd_document *object);

/* Ends an object or a list, before more is written to its parent. */
void bd_document_close(const bd_document *document);

/* Ends the root. If memory ran out on the way, it empties the reply and fails. */
BD_MUST_USE bd_status bd_document_finish(const bd_document *root, bd_error *err);

/* Reads a control message, which it overwrites: a small object, or nothing, which is {}. On BD_OK the caller
 * deletes *out. */
BD_MUST_USE bd_status bd_document_read(nd_string text, cJSON **out, bd_error *err);
