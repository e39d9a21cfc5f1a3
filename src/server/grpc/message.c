#include "server/grpc/message.h"

#include "base/util.h"

/* Nothing is freed until the whole message is, so the cap also stops one that makes the decoder merge
 * the same field over and over. Depth needs no limit: the schemas do not recurse. */
enum {
    BASE_BYTES = 4 << 20,
    BYTES_PER_WIRE_BYTE = 16,
    SHARED_BLOCK = 2048,
    LEAST_ALONE = 512,
    HEADER_SIZE = 64, /* keeps a tensor as well aligned as its buffer */
    ALIGNMENT = 8,
};

typedef struct bd_message_block {
    nd_buffer *buffer;
    struct bd_message_block *next;
} block;

typedef struct arena {
    bd_message *message;
    bd_reservation *reservation;
    size_t bytes_left;
    char *spare;
    size_t spare_size;
    bd_status status;
    bd_error *err;
} arena;

static bd_status add_block(arena *a, size_t size, char **out)
{
    bd_message *message = a->message;
    if (size > a->bytes_left)
        return bd_fail(a->err, BD_TOO_LARGE,
                       "the message would take over %d times its size in memory to decode; send tensors in "
                       "raw_input_contents",
                       BYTES_PER_WIRE_BYTE);
    BD_TRY(bd_reserve(a->reservation, size, a->err));
    a->bytes_left -= size;
    nd_buffer *buffer;
    BD_TRY(nd_buffer_new(HEADER_SIZE + size, &buffer, a->err));
    block *added = nd_buffer_data(buffer);
    *added = (block){buffer, message->blocks};
    message->blocks = added;
    *out = (char *)added + HEADER_SIZE;
    return BD_OK;
}

static void *allocate(void *context, size_t size)
{
    arena *a = context;
    char *memory = NULL;
    if (a->status != BD_OK)
        return NULL;
    if (size >= LEAST_ALONE) {
        a->status = add_block(a, size, &memory);
        return memory;
    }
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (size >= a->spare_size) {
        a->spare_size = SHARED_BLOCK - HEADER_SIZE;
        if ((a->status = add_block(a, a->spare_size, &a->spare)) != BD_OK)
            return NULL;
    }
    memory = a->spare;
    a->spare += size;
    a->spare_size -= size;
    return memory;
}

static void keep(BD_UNUSED void *context, BD_UNUSED void *memory)
{
}

bd_status bd_message_read(bd_message *message, const ProtobufCMessageDescriptor *descriptor, nd_string wire,
                          bd_reservation *reservation, bd_error *err)
{
    arena a = {message, reservation, BASE_BYTES + BYTES_PER_WIRE_BYTE * wire.size, .err = err};
    message->root = protobuf_c_message_unpack(descriptor, &(ProtobufCAllocator){allocate, keep, &a},
                                              wire.size, (const uint8_t *)wire.bytes);
    if (a.status == BD_OK && !message->root)
        return bd_fail(err, BD_INVALID, "the message's %zu bytes do not decode as this method's request",
                       wire.size);
    return a.status;
}

void bd_message_release(bd_message *message)
{
    while (message->blocks) {
        block first = *message->blocks;
        message->blocks = first.next;
        nd_buffer_release(first.buffer);
    }
    *message = (bd_message){0};
}

nd_buffer *bd_message_owner(const void *field, size_t size)
{
    return size >= LEAST_ALONE ? ((const block *)((const char *)field - HEADER_SIZE))->buffer : NULL;
}
