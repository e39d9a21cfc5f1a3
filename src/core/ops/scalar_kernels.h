/* src/core/ops/scalar_kernels.h: finds the kernel of an element-wise op. Those of float32 are written in
 * vectors, and the others for one element. Private to core. */
#pragma once

#include "core/ops/elementwise.h"
#include "core/ops/strip.h"

/* By the inputs' type. NULL where the op does not take it. */
nd_strip_kernel *nd_unary_kernel(nd_unary_op op, nd_dtype dtype);
nd_strip_kernel *nd_binary_kernel(nd_binary_op op, nd_dtype dtype);
nd_strip_kernel *nd_clip_kernel(nd_dtype dtype);
nd_strip_kernel *nd_where_kernel(nd_dtype dtype);
