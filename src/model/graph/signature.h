/* src/model/graph/signature.h: a model's inputs and outputs as its file declares them. */
#pragma once

#include "core/array/array.h"

typedef struct bd_port {
    char *name;
    nd_dtype dtype;
    nd_shape shape;   /* an extent of -1 is free, and so is a rank of -1 */
    nd_array classes; /* of a ZipMap output: the label of each column (ND_I64 or ND_STRING); else no array */
} bd_port;

typedef struct bd_signature {
    bd_port *inputs, *outputs;
    size_t input_count, output_count;
} bd_signature;

/* Frees what it points at. Accepts all zeros. */
void bd_signature_release(bd_signature *signature);
