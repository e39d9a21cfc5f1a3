/* src/core/ops/kernels/elementwise.h: the vector kernels of element-wise ops on float32. */
#pragma once

#include "core/ops/elementwise.h"
#include "core/ops/loop.h"
#include "core/simd/isa.h"

/* NULL where an op has none. */
typedef struct nd_elementwise_table {
    nd_kernel *unary[ND_UNARY_COUNT];
    nd_kernel *binary[ND_BINARY_COUNT];
    nd_kernel *clip;
} nd_elementwise_table;

ND_ISA_TABLE(nd_elementwise_table, nd_elementwise_kernels)
