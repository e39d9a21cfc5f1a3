#include "server/grpc/wire.h"

#include "base/util.h"
#include "server/codec/json_reader.h"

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

static void add_number(bd_bytes *out, uint32_t field_number, uint64_t value)
{
    add_varint(out, field_number << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
    add_varint(out, value);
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

static void add_text(bd_bytes *out, uint32_t field_number, nd_string text)
{
    size_t opened = bd_wire_open(out, field_number);
    bd_bytes_add(out, text.bytes, text.size);
    bd_wire_close(out, opened);
}

static void add_enum(bd_bytes *out, const ProtobufCFieldDescriptor *field, bd_json *json)
{
    const ProtobufCEnumDescriptor *choices = field->descriptor;
    nd_string name = bd_json_string(json, field->name);
    for (unsigned i = 0; i < choices->n_values; i++)
        if (bd_string_is(name, choices->values[i].name))
            add_number(out, field->id, (uint64_t)choices->values[i].value);
}

static void add_integer(bd_bytes *out, const ProtobufCFieldDescriptor *field, bd_json *json)
{
    bool is_negative;
    uint64_t magnitude;
    if (bd_json_integer(json, &is_negative, &magnitude))
        add_number(out, field->id, is_negative ? 0 - magnitude : magnitude);
    else
        bd_json_expected(json, field->name);
}

static void add_members(bd_bytes *out, const ProtobufCMessageDescriptor *descriptor, bd_json *json);

static void add_value(bd_bytes *out, const ProtobufCFieldDescriptor *field, bd_json *json)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        size_t opened = bd_wire_open(out, field->id);
        add_members(out, field->descriptor, json);
        bd_wire_close(out, opened);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        add_text(out, field->id, bd_json_string(json, field->name));
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        add_number(out, field->id, bd_json_bool(json, field->name));
    } else if (field->type == PROTOBUF_C_TYPE_ENUM) {
        add_enum(out, field, json);
    } else {
        add_integer(out, field, json);
    }
}

static nd_string read_key(bd_json *json)
{
    bd_json_key(json, (const char *const[]){NULL}, &(unsigned){0});
    return json->key;
}

static void add_map(bd_bytes *out, const ProtobufCFieldDescriptor *field, bd_json *json)
{
    const ProtobufCFieldDescriptor *entry = ((const ProtobufCMessageDescriptor *)field->descriptor)->fields;
    bd_json_enter(json, '{', field->name);
    while (bd_json_next(json, '}')) {
        size_t opened = bd_wire_open(out, field->id);
        nd_string key = read_key(json);
        bd_json number = bd_json_open((char *)key.bytes, key.size, json->err);
        if (entry[0].type == PROTOBUF_C_TYPE_STRING)
            add_text(out, entry[0].id, key);
        else
            add_integer(out, &entry[0], &number);
        BD_JSON_TRY(json, number.status);
        add_value(out, &entry[1], json);
        bd_wire_close(out, opened);
    }
}

static void add_field(bd_bytes *out, const ProtobufCFieldDescriptor *field, bd_json *json)
{
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        add_value(out, field, json);
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE && bd_json_peek(json) == '{') {
        add_map(out, field, json);
    } else {
        bd_json_enter(json, '[', field->name);
        while (bd_json_next(json, ']'))
            add_value(out, field, json);
    }
}

static void add_members(bd_bytes *out, const ProtobufCMessageDescriptor *descriptor, bd_json *json)
{
    const ProtobufCFieldDescriptor *end = descriptor->fields + descriptor->n_fields;
    bd_json_enter(json, '{', descriptor->short_name);
    while (bd_json_next(json, '}')) {
        nd_string key = read_key(json);
        const ProtobufCFieldDescriptor *field = descriptor->fields;
        while (field < end && !bd_string_is(key, field->name))
            field++;
        if (field < end)
            add_field(out, field, json);
        else
            bd_json_skip(json);
    }
}

static bd_status end_json(bd_json *json)
{
    if (bd_json_close(json) == BD_OK)
        return BD_OK;
    json->err->status = BD_INTERNAL;
    return bd_error_prefix(json->err, "the reply does not fit its schema");
}

bd_status bd_wire_json(bd_bytes *out, const ProtobufCMessageDescriptor *descriptor, bd_bytes *json,
                       bd_error *err)
{
    bd_json reader = bd_json_open(json->data, json->size, err);
    add_members(out, descriptor, &reader);
    return end_json(&reader);
}

bd_status bd_wire_json_field(bd_bytes *out, const ProtobufCFieldDescriptor *field, bd_bytes *json,
                             bd_error *err)
{
    bd_json reader = bd_json_open(json->data, json->size, err);
    add_field(out, field, &reader);
    return end_json(&reader);
}
