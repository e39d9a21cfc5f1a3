/* src/server/grpc/wire.h: writes protobuf. Messages that follow one another merge, so a reply is written in
 * pieces and needs no tree. The caller checks out->has_failed at the end. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "server/codec/bytes.h"

void bd_wire_message(bd_bytes *out, const ProtobufCMessage *message);

/* What is written between these two is the content of a string, bytes or message field. */
size_t bd_wire_open(bd_bytes *out, uint32_t field_number);
void bd_wire_close(bd_bytes *out, size_t opened);

/* Each writes a handler's JSON, which it overwrites: as a whole message, or as one of a message's fields.
 * Keys that the schema lacks are left out. */
BD_MUST_USE bd_status bd_wire_json(bd_bytes *out, const ProtobufCMessageDescriptor *descriptor,
                                   bd_bytes *json, bd_error *err);
BD_MUST_USE bd_status bd_wire_json_field(bd_bytes *out, const ProtobufCFieldDescriptor *field, bd_bytes *json,
                                         bd_error *err);

static inline ProtobufCBinaryData bd_text_field(nd_string text)
{
    return (ProtobufCBinaryData){text.size, (uint8_t *)text.bytes};
}
