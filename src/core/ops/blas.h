/* src/core/ops/blas.h: general products: OpenBLAS for floats, a plain loop for integers. See copy.h for
 * the common rules, with one exception: a matrix's bits may depend on its extents and layout. Each
 * matrix is one call on one thread, so they never depend on how many matrices there are. */
#pragma once

#include "core/array/array.h"

/* out = alpha op(a) op(b) + beta out, for matrices. A flag transposes the operand as the caller sees
 * it. With beta 0, out is not read. Integers wrap, and take whole alpha and beta. */
BD_MUST_USE bd_status nd_gemm(const nd_array *a, const nd_array *b, bool transpose_a, bool transpose_b,
                              double alpha, double beta, const nd_array *out, nd_context *ctx);

/* out = a b, for matrices. */
BD_MUST_USE bd_status nd_mmul(const nd_array *a, const nd_array *b, const nd_array *out, nd_context *ctx);

/* numpy's matmul: leading axes broadcast, and a rank-1 operand is a row on the left or a column on
 * the right whose axis the result drops. */
BD_MUST_USE bd_status nd_matmul_shape(const nd_shape *a, const nd_shape *b, nd_shape *out, bd_error *err);
BD_MUST_USE bd_status nd_matmul(const nd_array *a, const nd_array *b, const nd_array *out, nd_context *ctx);

/* Where address space is limited, claims OpenBLAS's work buffers, and no more products then run at once than
 * it got buffers. Call it before any thread starts, so that none takes that space meanwhile. Otherwise the
 * first op does. */
void nd_blas_set_up(void);

/* The kernels that OpenBLAS chose for this CPU, such as "Haswell". */
const char *nd_blas_core_name(void);
