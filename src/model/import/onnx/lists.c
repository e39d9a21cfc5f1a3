#include "model/import/onnx/lists.h"

#include <string.h>

/* A list may be packed or not, and may come in several pieces. Each is one field on the wire. */
typedef bd_status piece_visitor(const bd_onnx_list *list, const bd_wire_field *piece, void *context,
                                bd_error *err);

static ProtobufCWireType element_type(const bd_onnx_list *list)
{
    switch (list->field->type) {
    case PROTOBUF_C_TYPE_BYTES:
        return PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
    case PROTOBUF_C_TYPE_FLOAT:
        return PROTOBUF_C_WIRE_TYPE_32BIT;
    case PROTOBUF_C_TYPE_DOUBLE:
        return PROTOBUF_C_WIRE_TYPE_64BIT;
    default:
        return PROTOBUF_C_WIRE_TYPE_VARINT;
    }
}

static size_t fixed_size(ProtobufCWireType type)
{
    return type == PROTOBUF_C_WIRE_TYPE_32BIT ? 4 : 8;
}

static inline bd_status visit_pieces(const bd_onnx_list *list, piece_visitor *visit, void *context,
                                     bd_error *err)
{
    for (size_t i = 0; i < list->span_count; i++) {
        for (bd_span rest = {list->spans[2 * i], list->spans[2 * i + 1]}; bd_span_size(rest) > 0;) {
            bd_wire_field piece;
            BD_TRY(bd_wire_take_field(list->wire, &rest, &piece, err));
            if (piece.number != list->field->id)
                continue;
            if (piece.type != element_type(list) && piece.type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
                return bd_wire_damaged(list->wire, err);
            BD_TRY(visit(list, &piece, context, err));
        }
    }
    return BD_OK;
}

static bd_status count_varints(bd_wire *wire, bd_span span, size_t *count, bd_error *err)
{
    uint8_t bytes[4096];
    for (size_t size; (size = BD_MIN(bd_span_size(span), sizeof bytes)) > 0; span.begin += size) {
        BD_TRY(bd_wire_copy(wire, (bd_span){span.begin, span.begin + size}, bytes, err));
        size_t ends = 0;
        for (size_t i = 0; i < size; i++)
            ends += bytes[i] < 0x80;
        *count += ends;
        if (size == bd_span_size(span) && bytes[size - 1] >= 0x80)
            return bd_wire_damaged(wire, err);
    }
    return BD_OK;
}

static bd_status measure_piece(const bd_onnx_list *list, const bd_wire_field *piece, void *context,
                               bd_error *err)
{
    bd_onnx_list_size *size = context;
    ProtobufCWireType type = element_type(list);
    if (piece->type == type) {
        *size = (bd_onnx_list_size){size->count + 1, size->text_bytes + bd_span_size(piece->payload),
                                    piece->payload};
        return BD_OK;
    }
    if (type == PROTOBUF_C_WIRE_TYPE_VARINT)
        return count_varints(list->wire, piece->payload, &size->count, err);
    size->count += bd_span_size(piece->payload) / fixed_size(type);
    return bd_span_size(piece->payload) % fixed_size(type) ? bd_wire_damaged(list->wire, err) : BD_OK;
}

bd_status bd_onnx_list_measure(bd_onnx_list list, bd_onnx_list_size *out, bd_error *err)
{
    *out = (bd_onnx_list_size){0};
    return visit_pieces(&list, measure_piece, out, err);
}

/* What is still to be filled. */
typedef struct destination {
    char *next, *end;
    size_t element_bytes;
} destination;

static inline bd_status append(const bd_onnx_list *list, destination *to, const void *element, bd_error *err)
{
    if (to->next == to->end)
        return bd_wire_damaged(list->wire, err);
    /* A copy of a constant size is one instruction, where any other is a call. */
    if (to->element_bytes == sizeof(int64_t))
        memcpy(to->next, element, sizeof(int64_t));
    else if (to->element_bytes == sizeof(float))
        memcpy(to->next, element, sizeof(float));
    else
        memcpy(to->next, element, to->element_bytes);
    to->next += to->element_bytes;
    return BD_OK;
}

static bd_status read_numbers(const bd_onnx_list *list, const bd_wire_field *piece, void *context,
                              bd_error *err)
{
    destination *to = context;
    ProtobufCWireType type = element_type(list);
    if (piece->type == type)
        return append(list, to, &piece->value, err);
    bd_span rest = piece->payload;
    if (type != PROTOBUF_C_WIRE_TYPE_VARINT) {
        size_t size = bd_span_size(rest);
        if (size > (size_t)(to->end - to->next) || size % to->element_bytes != 0)
            return bd_wire_damaged(list->wire, err);
        to->next += size;
        return bd_wire_copy(list->wire, rest, to->next - size, err);
    }
    while (bd_span_size(rest) > 0) {
        uint64_t number;
        BD_TRY(bd_wire_take_varint(list->wire, &rest, &number, err));
        BD_TRY(append(list, to, &number, err));
    }
    return BD_OK;
}

bd_status bd_onnx_list_read_numbers(bd_onnx_list list, const nd_array *out, bd_error *err)
{
    destination to = {out->data, (char *)out->data + nd_array_bytes(out), nd_dtype_size(out->dtype)};
    BD_TRY(visit_pieces(&list, read_numbers, &to, err));
    return to.next == to.end ? BD_OK : bd_wire_damaged(list.wire, err);
}

static bd_status next_packed(const bd_onnx_list *list, bd_list_reader *reader, uint64_t *out, bd_error *err)
{
    ProtobufCWireType type = element_type(list);
    bd_span rest = {reader->packed, reader->next};
    if (type == PROTOBUF_C_WIRE_TYPE_VARINT) {
        BD_TRY(bd_wire_take_varint(list->wire, &rest, out, err));
        reader->packed = rest.begin;
        return BD_OK;
    }
    if (bd_span_size(rest) < fixed_size(type))
        return bd_wire_damaged(list->wire, err);
    reader->packed += fixed_size(type);
    return bd_wire_copy(list->wire, (bd_span){rest.begin, reader->packed}, out, err);
}

bd_status bd_onnx_list_next(const bd_onnx_list *list, bd_list_reader *reader, bd_wire_field *out,
                            bd_error *err)
{
    while (reader->packed == reader->next) {
        if (reader->span == list->span_count)
            return bd_wire_damaged(list->wire, err);
        const uint64_t *span = &list->spans[2 * reader->span];
        bd_span rest = {BD_MAX(reader->next, span[0]), span[1]};
        if (rest.begin >= rest.end) {
            *reader = (bd_list_reader){reader->list, reader->taken, reader->span + 1};
            continue;
        }
        BD_TRY(bd_wire_take_field(list->wire, &rest, out, err));
        reader->packed = reader->next = rest.begin;
        if (out->number != list->field->id)
            continue;
        if (out->type == element_type(list))
            return BD_OK;
        reader->packed = out->payload.begin;
    }
    *out = (bd_wire_field){0};
    return next_packed(list, reader, &out->value, err);
}
