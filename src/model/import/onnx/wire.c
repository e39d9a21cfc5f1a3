#include "model/import/onnx/wire.h"

#include <string.h>

enum {
    LONGEST_VARINT = 10,
    LARGEST_FIELD_NUMBER = (1 << 29) - 1,
};

static bd_status refill(bd_wire *wire, uint64_t begin, bd_error *err)
{
    size_t size = BD_MIN(wire->size - begin, sizeof wire->buffer);
    wire->buffer_begin = wire->buffer_end = begin;
    BD_TRY(bd_read_exactly(wire->fd, begin, wire->buffer, size, err));
    wire->buffer_end += size;
    return BD_OK;
}

/* For a span that is no larger than the buffer. */
static inline bd_status look_at(bd_wire *wire, bd_span span, const uint8_t **out, bd_error *err)
{
    if (span.begin < wire->buffer_begin || span.end > wire->buffer_end)
        BD_TRY(refill(wire, span.begin, err));
    *out = wire->buffer + (span.begin - wire->buffer_begin);
    return BD_OK;
}

bd_status bd_wire_copy(bd_wire *wire, bd_span span, void *out, bd_error *err)
{
    if (bd_span_size(span) > sizeof wire->buffer)
        return bd_read_exactly(wire->fd, span.begin, out, bd_span_size(span), err);
    const uint8_t *bytes;
    BD_TRY(look_at(wire, span, &bytes, err));
    memcpy(out, bytes, bd_span_size(span));
    return BD_OK;
}

/* These two return the end of the number at `next`, or NULL if none ends by `end`. */
static inline const uint8_t *parse_varint(const uint8_t *next, const uint8_t *end, uint64_t *out)
{
    uint64_t value = 0;
    for (int shift = 0; next < end && shift < 64; shift += 7) {
        value |= (uint64_t)(*next & 0x7f) << shift;
        if (*next++ < 0x80) {
            *out = value;
            return next;
        }
    }
    return NULL;
}

/* For a length-prefixed field the number is its length. */
static inline const uint8_t *parse_number(const uint8_t *next, const uint8_t *end, ProtobufCWireType type,
                                          uint64_t *out)
{
    if (type == PROTOBUF_C_WIRE_TYPE_VARINT || type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        return parse_varint(next, end, out);
    if (type == PROTOBUF_C_WIRE_TYPE_32BIT && end - next >= 4) {
        uint32_t word;
        memcpy(&word, next, sizeof word);
        *out = word;
        return next + sizeof word;
    }
    if (type == PROTOBUF_C_WIRE_TYPE_64BIT && end - next >= 8) {
        memcpy(out, next, sizeof *out);
        return next + sizeof *out;
    }
    return NULL;
}

bd_status bd_wire_take_varint(bd_wire *wire, bd_span *span, uint64_t *out, bd_error *err)
{
    size_t most = BD_MIN(bd_span_size(*span), LONGEST_VARINT);
    const uint8_t *start;
    BD_TRY(look_at(wire, (bd_span){span->begin, span->begin + most}, &start, err));
    const uint8_t *next = parse_varint(start, start + most, out);
    if (!next)
        return bd_wire_damaged(wire, err);
    span->begin += (size_t)(next - start);
    return BD_OK;
}

bd_status bd_wire_take_field(bd_wire *wire, bd_span *message, bd_wire_field *out, bd_error *err)
{
    size_t most = BD_MIN(bd_span_size(*message), (size_t)2 * LONGEST_VARINT);
    const uint8_t *start;
    BD_TRY(look_at(wire, (bd_span){message->begin, message->begin + most}, &start, err));
    uint64_t key = 0, value = 0;
    const uint8_t *next = parse_varint(start, start + most, &key);
    ProtobufCWireType type = (ProtobufCWireType)(key & 7);
    next = next ? parse_number(next, start + most, type, &value) : NULL;
    if (!next || key >> 3 == 0 || key >> 3 > LARGEST_FIELD_NUMBER)
        return bd_wire_damaged(wire, err);
    uint64_t begin = message->begin + (size_t)(next - start);
    uint64_t size = type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ? value : 0;
    if (size > message->end - begin)
        return bd_wire_damaged(wire, err);
    *out = (bd_wire_field){(uint32_t)(key >> 3), type, value, {begin, begin + size}};
    message->begin = begin + size;
    return BD_OK;
}
