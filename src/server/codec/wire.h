/* src/server/codec/wire.h: writes protobuf. Messages that follow one another merge, so a reply is written in
 * pieces and needs no tree. The caller checks out->has_failed at the end. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "serving/format/bytes.h"

void bd_wire_message(bd_bytes *out, const ProtobufCMessage *message);

/* What is written between these two is the content of a string, bytes or message field. */
size_t bd_wire_open(bd_bytes *out, uint32_t field_number);
void bd_wire_close(bd_bytes *out, size_t opened);

void bd_wire_number(bd_bytes *out, uint32_t field_number, uint64_t value);
void bd_wire_float(bd_bytes *out, uint32_t field_number, float value);

/* Each byte that is not UTF-8 becomes U+FFFD, since a client could not decode it. */
void bd_wire_text(bd_bytes *out, uint32_t field_number, nd_string text);

static inline ProtobufCBinaryData bd_text_field(nd_string text)
{
    return (ProtobufCBinaryData){text.size, (uint8_t *)text.bytes};
}
