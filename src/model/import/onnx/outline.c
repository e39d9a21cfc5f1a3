#include "model/import/onnx/outline.h"

#include "model/graph/load_memory.h"
#include "model/import/onnx/decode.h"

enum {
    LENGTH_BYTES = 5, /* a length is padded, so that it can be written last */
    FIELD_BYTES = 32, /* at least a key and two varints */
};

typedef enum treatment {
    DROP,
    COPY,
    LEAVE_IN_FILE,
} treatment;

static treatment treatment_of(const ProtobufCMessageDescriptor *message,
                              const ProtobufCFieldDescriptor *field)
{
    if (!field || field->id == BD_ONNX_SPANS_FIELD)
        return DROP;
    bool is_list = field->label == PROTOBUF_C_LABEL_REPEATED && field->type != PROTOBUF_C_TYPE_MESSAGE;
    if (message == &onnx__attribute_proto__descriptor && is_list)
        return LEAVE_IN_FILE;
    if (message == &onnx__tensor_proto__descriptor && field->offset != offsetof(onnx_tensor, dims) &&
        (is_list || field->offset == offsetof(onnx_tensor, raw_data)))
        return LEAVE_IN_FILE;
    return COPY;
}

static bd_status make_room(bd_outline *out, size_t bytes, bd_error *err)
{
    if (bytes <= out->capacity - out->size)
        return BD_OK;
    size_t capacity = 2 * out->capacity + bytes;
    BD_TRY(bd_load_reserve(capacity - out->capacity, err));
    uint8_t *grown = realloc(out->bytes, capacity);
    if (!grown)
        return bd_no_memory(err);
    *out = (bd_outline){grown, out->size, capacity};
    return BD_OK;
}

static void put_varint(bd_outline *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        out->bytes[out->size++] = (uint8_t)(value | 0x80);
    out->bytes[out->size++] = (uint8_t)value;
}

static void put_key(bd_outline *out, uint64_t number, ProtobufCWireType type)
{
    put_varint(out, number << 3 | type);
}

static bd_status put_span(bd_outline *out, bd_span span, bd_error *err)
{
    BD_TRY(make_room(out, FIELD_BYTES, err));
    put_key(out, BD_ONNX_SPANS_FIELD, PROTOBUF_C_WIRE_TYPE_VARINT);
    put_varint(out, span.begin);
    put_key(out, BD_ONNX_SPANS_FIELD, PROTOBUF_C_WIRE_TYPE_VARINT);
    put_varint(out, span.end);
    return BD_OK;
}

static bd_status put_copy(bd_wire *wire, bd_span span, bd_outline *out, bd_error *err)
{
    BD_TRY(make_room(out, bd_span_size(span), err));
    BD_TRY(bd_wire_copy(wire, span, out->bytes + out->size, err));
    out->size += bd_span_size(span);
    return BD_OK;
}

static bd_status put_plain(bd_wire *wire, const bd_wire_field *field, bd_outline *out, bd_error *err)
{
    BD_TRY(make_room(out, FIELD_BYTES, err));
    put_key(out, field->number, field->type);
    if (field->type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
        put_varint(out, bd_span_size(field->payload));
        return put_copy(wire, field->payload, out, err);
    }
    if (field->type == PROTOBUF_C_WIRE_TYPE_VARINT) {
        put_varint(out, field->value);
        return BD_OK;
    }
    for (int shift = 0; shift < (field->type == PROTOBUF_C_WIRE_TYPE_32BIT ? 32 : 64); shift += 8)
        out->bytes[out->size++] = (uint8_t)(field->value >> shift);
    return BD_OK;
}

static bd_status put_fields(bd_wire *wire, const ProtobufCMessageDescriptor *descriptor, bd_span message,
                            int depth, bd_outline *out, bd_error *err);

static bd_status put_message(bd_wire *wire, const ProtobufCMessageDescriptor *descriptor,
                             const bd_wire_field *field, int depth, bd_outline *out, bd_error *err)
{
    if (depth > BD_ONNX_MAX_MESSAGE_DEPTH)
        return bd_fail(err, BD_TOO_LARGE, "is nested too deeply: the limit is %d subgraphs",
                       BD_ONNX_MAX_DEPTH);
    if (field->type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        return bd_wire_damaged(wire, err);
    BD_TRY(make_room(out, FIELD_BYTES, err));
    put_key(out, field->number, field->type);
    size_t start = out->size += LENGTH_BYTES;
    BD_TRY(put_fields(wire, descriptor, field->payload, depth, out, err));
    size_t length = out->size - start;
    for (size_t i = 0; i < LENGTH_BYTES; i++)
        out->bytes[start - LENGTH_BYTES + i] =
            (uint8_t)((length >> 7 * i & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
    return BD_OK;
}

static bd_status put_fields(bd_wire *wire, const ProtobufCMessageDescriptor *descriptor, bd_span message,
                            int depth, bd_outline *out, bd_error *err)
{
    const ProtobufCFieldDescriptor *known = NULL;
    treatment how = DROP;
    bool leaves_values = false;
    for (bd_span rest = message; bd_span_size(rest) > 0;) {
        bd_wire_field field;
        BD_TRY(bd_wire_take_field(wire, &rest, &field, err));
        if (!known || known->id != field.number) {
            known = protobuf_c_message_descriptor_get_field(descriptor, field.number);
            how = treatment_of(descriptor, known);
        }
        leaves_values |= how == LEAVE_IN_FILE;
        if (how == COPY && known->type == PROTOBUF_C_TYPE_MESSAGE)
            BD_TRY(put_message(wire, known->descriptor, &field, depth + 1, out, err));
        else if (how == COPY)
            BD_TRY(put_plain(wire, &field, out, err));
    }
    return leaves_values ? put_span(out, message, err) : BD_OK;
}

bd_status bd_onnx_outline(bd_wire *wire, bd_outline *out, bd_error *err)
{
    return put_fields(wire, &onnx__model_proto__descriptor, (bd_span){0, wire->size}, 0, out, err);
}
