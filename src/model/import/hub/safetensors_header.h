/* src/model/import/hub/safetensors_header.h: the JSON at the start of a safetensors file. Private to this
 * folder. */
#pragma once

#include "core/array/shape.h"
#include "model/import/common/file.h"

/* The strings point into the header's text. */
typedef struct bd_stored_tensor {
    nd_string name, type_name;
    nd_dtype dtype; /* ND_DTYPE_COUNT for one that batchd lacks */
    nd_shape shape;
    uint64_t begin, end; /* in the file */
    size_t shard;        /* left for the caller to set */
} bd_stored_tensor;

/* All zeros is empty. */
typedef struct bd_stored_tensors {
    bd_stored_tensor *items;
    size_t count, capacity;
} bd_stored_tensors;

/* Appends the file's tensors, having checked that they fill it exactly. The caller frees *text whatever
 * happens. */
BD_MUST_USE bd_status bd_safetensors_read_header(const bd_model_file *file, char **text,
                                                 bd_stored_tensors *tensors, bd_error *err);
