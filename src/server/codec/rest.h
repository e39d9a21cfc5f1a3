/* src/server/codec/rest.h: infer requests and replies as HTTP carries them: JSON, then binary tensors. */
#pragma once

#include "base/json/reader.h"
#include "serving/infer/infer.h"

/* The value of Inference-Header-Content-Length when there is no such header. */
#define BD_ALL_JSON SIZE_MAX

/* Fills and seals `infer`. The first json_size bytes of the body are JSON, which is overwritten; with
 * a json_size of 0 the whole body is the model's one input. */
BD_MUST_USE bd_status bd_rest_read_request(bd_infer *infer, const bd_bytes *body, size_t json_size,
                                           bd_error *err);

/* The request's timeout in nanoseconds, or 0 if it has none that is plain to see. It changes nothing. */
uint64_t bd_rest_find_timeout(const bd_bytes *body, size_t json_size);

/* Likewise its sequence's id and `sequence_start`. *tag starts as all zeros. */
void bd_rest_find_sequence(const bd_bytes *body, size_t json_size, bd_sequence_tag *tag);

/* Reads the value at the cursor. */
void bd_rest_read_sequence_id(bd_json *json, bd_sequence_tag *tag);

/* Writes the wanted outputs to the empty `out`, and sets *json_size as the reader takes it. */
BD_MUST_USE bd_status bd_rest_write_reply(const bd_infer *infer, const char *model, const char *version,
                                          bd_bytes *out, size_t *json_size, bd_error *err);

typedef enum bd_data_form {
    BD_DATA_JSON,
    BD_DATA_BINARY,
    BD_DATA_PYTHON, /* JSON, with the digits and spaces of Python's */
    BD_DATA_SHARED, /* for an output that lies in shared memory: no data */
} bd_data_form;

/* The client's side: a request for every output, with one dense array for each input. */
BD_MUST_USE bd_status bd_rest_write_request(const bd_signature *signature, const nd_array *inputs,
                                            bd_data_form form, bd_bytes *out, size_t *json_size,
                                            bd_error *err);

/* Fills a slot of `infer` from the value at the cursor: a list, flat or nested, or a lone element. */
void bd_rest_read_data(bd_infer *infer, nd_array *slot, bd_json *json);

/* Reads a whole number that is not negative, or fails and returns 0. */
static inline uint64_t bd_rest_read_count(bd_json *json, const char *what)
{
    char *start = json->at;
    bool is_negative;
    uint64_t value;
    if (bd_json_integer(json, &is_negative, &value) && !is_negative)
        return value;
    json->at = start;
    bd_json_expected(json, what);
    return 0;
}
