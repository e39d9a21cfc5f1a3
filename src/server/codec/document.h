/* src/server/codec/document.h: cJSON, for metadata and control messages, with exact integers and any text. */
#pragma once

#include <cJSON.h>

#include "core/array/array.h"
#include "server/codec/bytes.h"

/* Begins as all zeros. A failed allocation is remembered, so that only bd_document_write checks. */
typedef struct bd_document {
    cJSON *root;
    bool has_failed;
} bd_document;

/* Takes `item` and returns it, or NULL. It goes under `key` in an object, or with a NULL key at the end
 * of an array. The first item of a document has no parent, and is its root. `key` is a literal. */
cJSON *bd_document_add(bd_document *document, cJSON *parent, const char *key, cJSON *item);

/* Items that cJSON's own constructors would get wrong. NULL if there is no memory. */
cJSON *bd_item_text(const char *text);
cJSON *bd_item_count(uint64_t count);
cJSON *bd_item_shape(const nd_shape *shape);
cJSON *bd_item_data(const nd_array *array);

/* Prints it to `out`, and frees it. */
BD_MUST_USE bd_status bd_document_write(bd_document *document, bd_bytes *out, bd_error *err);

/* Reads a control message: a small object, or nothing, which is {}. On BD_OK the caller deletes *out. */
BD_MUST_USE bd_status bd_document_read(nd_string text, cJSON **out, bd_error *err);
