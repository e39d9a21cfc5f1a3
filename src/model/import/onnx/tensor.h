/* src/model/import/onnx/tensor.h: a file's tensors and lists as arrays, which the caller owns on BD_OK. */
#pragma once

#include "model/import/onnx/decode.h"
#include "model/import/onnx/file.h"
#include "model/import/onnx/lists.h"

typedef struct bd_onnx_store {
    bd_onnx_files files;
    uint64_t decoded_bytes;
} bd_onnx_store;

/* One number or string, copied. */
BD_MUST_USE bd_status bd_onnx_scalar(bd_onnx_store *store, nd_dtype dtype, const void *element, nd_array *out,
                                     bd_error *err);

/* An array of rank 1. */
BD_MUST_USE bd_status bd_onnx_vector(bd_onnx_store *store, nd_dtype dtype, bd_onnx_list list, nd_array *out,
                                     bd_error *err);

/* The same, but left in the file as stored_list.h describes. It borrows the store and the list's message. */
BD_MUST_USE bd_status bd_onnx_stored_vector(bd_onnx_store *store, nd_dtype dtype, bd_onnx_list list,
                                            nd_array *out, bd_error *err);

/* FP16 and BF16 come back as ND_F32. */
BD_MUST_USE bd_status bd_onnx_tensor(bd_onnx_store *store, const onnx_tensor *tensor, nd_array *out,
                                     bd_error *err);
/* The same, and integers of 2 or 4 bits come back in a byte each. *narrow_bits is then their width, and else
 * 0. */
BD_MUST_USE bd_status bd_onnx_weights(bd_onnx_store *store, const onnx_tensor *tensor, nd_array *out,
                                      int *narrow_bits, bd_error *err);
BD_MUST_USE bd_status bd_onnx_sparse_tensor(bd_onnx_store *store, const onnx_sparse_tensor *sparse,
                                            nd_array *out, bd_error *err);
