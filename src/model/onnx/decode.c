#include "model/onnx/decode.h"

/* protobuf-c recurses once for each nested message and has no limit of its own, but every level
 * allocates. Bytes are counted as they are asked for and never given back, which also stops a file
 * that makes the decoder merge the same message over and over. */
enum {
    MAX_STACK_BYTES = 256 << 10,
    BASE_BYTES = 16 << 20,
    BYTES_PER_FILE_BYTE = 64,
    BLOCK_OVERHEAD = 16,
};

typedef struct limits {
    uintptr_t stack_top;
    size_t bytes_left;
    bd_error *err;
    bool has_failed;
} limits;

static void *allocate(void *context, size_t size)
{
    limits *limit = context;
    void *block = NULL;
    if (limit->stack_top - (uintptr_t)__builtin_frame_address(0) > MAX_STACK_BYTES)
        bd_error_set(limit->err, BD_TOO_LARGE, "is nested too deeply");
    else if (size + BLOCK_OVERHEAD > limit->bytes_left)
        bd_error_set(limit->err, BD_TOO_LARGE, "would take over %d times its size in memory to decode",
                     BYTES_PER_FILE_BYTE);
    else if (!(block = malloc(size)))
        (void)bd_no_memory(limit->err);
    else
        limit->bytes_left -= size + BLOCK_OVERHEAD;
    limit->has_failed |= !block;
    return block;
}

static void release(void *context BD_UNUSED, void *block)
{
    free(block);
}

bd_status bd_onnx_decode(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes, size_t size,
                         ProtobufCMessage **out, bd_error *err)
{
    limits limit = {(uintptr_t)__builtin_frame_address(0), BASE_BYTES + BYTES_PER_FILE_BYTE * size, err};
    ProtobufCAllocator allocator = {allocate, release, &limit};
    *out = protobuf_c_message_unpack(descriptor, &allocator, size, bytes);
    if (*out)
        return BD_OK;
    if (limit.has_failed)
        return err->status;
    const uint8_t ir_version_tag = 0x08; /* every exporter writes this field first */
    if (size > 0 && bytes[0] == ir_version_tag)
        return bd_fail(err, BD_INVALID, "is truncated or damaged: its %zu bytes do not decode as ONNX", size);
    return bd_fail(err, BD_INVALID, "is not an ONNX model");
}
