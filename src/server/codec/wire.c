#include "server/codec/wire.h"

enum {
    LENGTH_SIZE = 5, /* a varint may be padded, so a length can be filled in once it is known */
    LONGEST_VARINT = 10,
};

static void add_varint(bd_bytes *out, uint64_t value)
{
    uint8_t bytes[LONGEST_VARINT];
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    bd_bytes_add(out, bytes, size);
}

void bd_wire_number(bd_bytes *out, uint32_t field_number, uint64_t value)
{
    add_varint(out, field_number << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
    add_varint(out, value);
}

void bd_wire_float(bd_bytes *out, uint32_t field_number, float value)
{
    add_varint(out, field_number << 3 | PROTOBUF_C_WIRE_TYPE_32BIT);
    bd_bytes_add(out, &value, sizeof value);
}

void bd_wire_message(bd_bytes *out, const ProtobufCMessage *message)
{
    char *room = bd_bytes_room(out, protobuf_c_message_get_packed_size(message));
    if (room)
        out->size += protobuf_c_message_pack(message, (uint8_t *)room);
}

size_t bd_wire_open(bd_bytes *out, uint32_t field_number)
{
    add_varint(out, field_number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    bd_bytes_add(out, (char[LENGTH_SIZE]){0}, LENGTH_SIZE);
    return out->size;
}

void bd_wire_close(bd_bytes *out, size_t opened)
{
    size_t length = out->size - opened;
    for (size_t i = LENGTH_SIZE; i > 0 && !out->has_failed; i--, length >>= 7)
        out->data[opened - i] = (char)((length & 0x7f) | (i > 1 ? 0x80 : 0));
}

void bd_wire_text(bd_bytes *out, uint32_t field_number, nd_string text)
{
    size_t opened = bd_wire_open(out, field_number);
    for (size_t at = 0, length; at < text.size; at += length ? length : 1) {
        length = bd_utf8_length(text.bytes + at, text.size - at);
        if (length)
            bd_bytes_add(out, text.bytes + at, length);
        else
            bd_bytes_text(out, "\xef\xbf\xbd");
    }
    bd_wire_close(out, opened);
}
