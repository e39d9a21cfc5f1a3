/* src/model/import/onnx/lists.h: reads the values that the outline left in the file. The file may have
 * changed since, so nothing that an earlier pass found is trusted. */
#pragma once

#include "core/array/array.h"
#include "model/graph/stored_list.h"
#include "model/import/onnx/wire.h"

/* One field of a tensor or an attribute. */
typedef struct bd_onnx_list {
    bd_wire *wire;
    const ProtobufCFieldDescriptor *field;
    const uint64_t *spans;
    size_t span_count;
} bd_onnx_list;

#define BD_ONNX_LIST(wire, message, name)                                                                    \
    ((bd_onnx_list){(wire),                                                                                  \
                    protobuf_c_message_descriptor_get_field_by_name((message)->base.descriptor, name),       \
                    (message)->spans, (message)->n_spans / 2})

typedef struct bd_onnx_list_size {
    size_t count;
    size_t text_bytes; /* of all its strings */
    bd_span last;      /* string; of a field that is not repeated, that is the value */
} bd_onnx_list_size;

BD_MUST_USE bd_status bd_onnx_list_measure(bd_onnx_list list, bd_onnx_list_size *out, bd_error *err);

/* Fills a dense array. A type narrower than the field's, FP16 included, lies in the low bytes of each. */
BD_MUST_USE bd_status bd_onnx_list_read_numbers(bd_onnx_list list, const nd_array *out, bd_error *err);

/* Moves the reader's place past one element: a number's bits, or a string's payload. */
BD_MUST_USE bd_status bd_onnx_list_next(const bd_onnx_list *list, bd_list_reader *reader, bd_wire_field *out,
                                        bd_error *err);
