/* src/core/ops/scalar_kernels.h: element-wise kernels that take one element at a time. Private to core. */
#pragma once

#include "core/ops/elementwise.h"
#include "core/ops/loop.h"

/* By op and input type. NULL where the op does not take the type, or has a vector kernel for it. */
extern nd_kernel *const nd_scalar_unary_kernels[ND_UNARY_COUNT][ND_DTYPE_COUNT];
extern nd_kernel *const nd_scalar_binary_kernels[ND_BINARY_COUNT][ND_DTYPE_COUNT];
extern nd_kernel *const nd_scalar_clip_kernels[ND_DTYPE_COUNT];

/* By the size of an element. */
extern nd_kernel *const nd_where_kernels[sizeof(nd_string) + 1];
