/* src/model/import/onnx/wire.h: reads protobuf's wire format from a file, through a small buffer. */
#pragma once

#include <inttypes.h>
#include <protobuf-c/protobuf-c.h>

#include "model/import/common/file.h"

/* The caller sets `fd` and `size`, and zeroes the rest. */
typedef struct bd_wire {
    int fd;
    uint64_t size;
    uint64_t buffer_begin, buffer_end; /* the part of the file that is buffered */
    uint8_t buffer[16 << 10];
} bd_wire;

/* A part of the file. Reading from it advances `begin`. */
typedef struct bd_span {
    uint64_t begin, end;
} bd_span;

typedef struct bd_wire_field {
    uint32_t number;
    ProtobufCWireType type;
    uint64_t value;  /* unless it is length-prefixed */
    bd_span payload; /* if it is */
} bd_wire_field;

/* Takes the next field of a message, without reading its payload. */
BD_MUST_USE bd_status bd_wire_take_field(bd_wire *wire, bd_span *message, bd_wire_field *out, bd_error *err);

BD_MUST_USE bd_status bd_wire_take_varint(bd_wire *wire, bd_span *span, uint64_t *out, bd_error *err);

BD_MUST_USE bd_status bd_wire_copy(bd_wire *wire, bd_span span, void *out, bd_error *err);

static inline bd_status bd_wire_damaged(const bd_wire *wire, bd_error *err)
{
    return bd_fail(err, BD_INVALID, "is truncated or damaged: its %" PRIu64 " bytes do not decode as ONNX",
                   wire->size);
}

static inline size_t bd_span_size(bd_span span)
{
    return span.end - span.begin;
}
