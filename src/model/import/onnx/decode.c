#include "model/import/onnx/decode.h"

#include "model/graph/load_memory.h"
#include "model/import/onnx/outline.h"

/* Bytes are counted as they are asked for and never given back, which stops a file that makes the decoder
 * merge the same message over and over. */
enum {
    BASE_BYTES = 16 << 20,
    BYTES_PER_FILE_BYTE = 64,
    BLOCK_OVERHEAD = 16,
};

typedef struct limits {
    size_t bytes_left;
    bd_error *err;
    bool has_failed;
} limits;

static bd_status allocate_within(limits *limit, size_t size, void **out)
{
    if (size + BLOCK_OVERHEAD > limit->bytes_left)
        return bd_fail(limit->err, BD_TOO_LARGE, "would take over %d times its size in memory to decode",
                       BYTES_PER_FILE_BYTE);
    limit->bytes_left -= size + BLOCK_OVERHEAD;
    BD_TRY(bd_load_reserve(size + BLOCK_OVERHEAD, limit->err));
    *out = malloc(size);
    return *out ? BD_OK : bd_no_memory(limit->err);
}

static void *allocate(void *context, size_t size)
{
    limits *limit = context;
    void *block = NULL;
    limit->has_failed |= allocate_within(limit, size, &block) != BD_OK;
    return block;
}

static void release(void *context BD_UNUSED, void *block)
{
    free(block);
}

static bd_status unpack(const bd_wire *wire, const bd_outline *outline, onnx_model **out, bd_error *err)
{
    limits limit = {BASE_BYTES + BYTES_PER_FILE_BYTE * wire->size, err};
    ProtobufCAllocator allocator = {allocate, release, &limit};
    *out = onnx__model_proto__unpack(&allocator, outline->size, outline->bytes);
    if (*out)
        return BD_OK;
    return limit.has_failed ? err->status : bd_wire_damaged(wire, err);
}

bd_status bd_onnx_decode(bd_wire *wire, onnx_model **out, bd_error *err)
{
    const uint8_t ir_version_key = 0x08; /* every exporter writes this field first */
    uint8_t first;
    BD_TRY(bd_wire_copy(wire, (bd_span){0, 1}, &first, err));
    bd_outline outline = {0};
    bd_status status = bd_onnx_outline(wire, &outline, err);
    if (status == BD_OK)
        status = unpack(wire, &outline, out, err);
    free(outline.bytes);
    if (status == BD_INVALID && first != ir_version_key)
        return bd_fail(err, BD_INVALID, "is not an ONNX model");
    return status;
}
