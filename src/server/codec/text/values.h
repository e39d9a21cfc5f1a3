/* src/server/codec/text/values.h: the parts that the APIs' replies have in common. */
#pragma once

#include "serving/format/json_writer.h"
#include "serving/tasks/text_answer.h"
#include "serving/tasks/text_request.h"

/* For a reply's size. */
enum {
    BD_ENTRY_BYTES = 80,   /* of the keys and numbers that go with a text or an item */
    BD_DECIMAL_BYTES = 14, /* of a float and its comma */
    BD_BASE64_BYTES = 6,
};

/* Of a reply that has a vector or a score for each text, and perhaps the text. */
size_t bd_text_reply_size(const bd_text_request *request);

/* Writes the comma that comes before all but a list's first item. */
static inline void bd_write_comma(bd_bytes *out, size_t index)
{
    bd_bytes_add(out, ",", index > 0);
}

/* Each writes `before` as it is, and then the value. */
void bd_write_count(bd_bytes *out, const char *before, uint64_t count);
void bd_write_float(bd_bytes *out, const char *before, float value); /* which is finite */
void bd_write_string(bd_bytes *out, const char *before, nd_string string);

typedef void bd_vector_writer(bd_bytes *out, float *vector, size_t size);
bd_vector_writer bd_write_decimals, bd_write_base64;

/* A list of vectors that lie back to back. */
void bd_write_vectors(bd_bytes *out, float *vectors, size_t count, size_t size, bd_vector_writer *write);

/* The list of Cohere's `results`. */
void bd_write_ranking(bd_bytes *out, const bd_text_request *request, const bd_text_rank *ranking);

BD_MUST_USE static inline bd_status bd_check_written(const bd_bytes *out, bd_error *err)
{
    return out->has_failed ? bd_no_memory(err) : BD_OK;
}
