/* src/model/onnx/tensor.h: a file's tensors as arrays, which the caller owns on BD_OK. */
#pragma once

#include "core/array.h"
#include "model/onnx/decode.h"
#include "model/onnx/file.h"

typedef struct bd_onnx_store {
    bd_onnx_files files;
    uint64_t decoded_bytes;
} bd_onnx_store;

/* The most that may be made of the files read so far, by decoding and again by folding. Shared or
 * sparse data and inlined functions let a few bytes of a file stand for many. */
static inline uint64_t bd_onnx_store_limit(const bd_onnx_store *store)
{
    return ((uint64_t)256 << 20) + 8 * store->files.stored_bytes;
}

/* Uninitialised, and counted against the limit. */
BD_MUST_USE bd_status bd_onnx_new_array(bd_onnx_store *store, nd_dtype dtype, const nd_shape *shape,
                                        nd_array *out, bd_error *err);

BD_MUST_USE bd_status bd_onnx_strings(bd_onnx_store *store, const ProtobufCBinaryData *strings,
                                      const nd_shape *shape, nd_array *out, bd_error *err);

/* FP16 and BF16 come back as ND_F32. */
BD_MUST_USE bd_status bd_onnx_tensor(bd_onnx_store *store, const onnx_tensor *tensor, nd_array *out,
                                     bd_error *err);
BD_MUST_USE bd_status bd_onnx_sparse_tensor(bd_onnx_store *store, const onnx_sparse_tensor *sparse,
                                            nd_array *out, bd_error *err);
