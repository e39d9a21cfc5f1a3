/* src/server/grpc/message.h: protobuf-c's decoder, in memory that is cached, capped and counted. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "serving/infer/infer.h"

/* All zeros is empty. */
typedef struct bd_message {
    ProtobufCMessage *root;
    struct bd_message_block *blocks;
} bd_message;

/* *message does not point into `wire`, and is counted in `reservation`. The caller releases it
 * whatever happens. Any thread. */
BD_MUST_USE bd_status bd_message_read(bd_message *message, const ProtobufCMessageDescriptor *descriptor,
                                      nd_string wire, bd_reservation *reservation, bd_error *err);
void bd_message_release(bd_message *message);

/* The buffer that holds this field of a message and nothing else, or NULL for a short field. */
nd_buffer *bd_message_owner(const void *field, size_t size);

static inline nd_string bd_field_text(ProtobufCBinaryData field)
{
    return (nd_string){field.len ? (const char *)field.data : "", field.len};
}
