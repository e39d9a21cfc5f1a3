/* src/core/ops/kernels/elementwise.h: the vector kernels of element-wise ops on float32. */
#pragma once

#include "core/ops/elementwise.h"
#include "core/ops/strip.h"
#include "core/simd/isa.h"

/* NULL where an op has none. */
typedef struct nd_elementwise_table {
    nd_strip_kernel *unary[ND_UNARY_COUNT];
    nd_strip_kernel *binary[ND_BINARY_COUNT];
    nd_strip_kernel *to_floats[ND_DTYPE_COUNT], *from_floats[ND_DTYPE_COUNT];
    nd_strip_kernel *clip;
    nd_strip_kernel *where; /* of any elements of four bytes */
    /* Lays rows of such elements, with a step of 0 or 1, back to back. It may write a vector more. */
    void (*pack)(const nd_place *from, int64_t rows, int64_t length, float *to);
    void (*unpack)(const float *from, int64_t rows, int64_t length, const nd_place *to); /* of step 1 */
} nd_elementwise_table;

ND_ISA_TABLE(nd_elementwise_table, nd_elementwise_kernels)
