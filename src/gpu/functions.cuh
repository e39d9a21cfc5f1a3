/* src/gpu/functions.cuh: the element-wise functions of core/ops/functions.h, chosen by their op. All the
 * threads of a launch choose alike, so a switch costs little beside a trip to memory. */
#pragma once

#include "gpu/access.cuh"
#include "gpu/stream.h"

#include "core/ops/functions.h"
#include "core/ops/scalar.h"

namespace gpu
{
/* CUDA's pow may be 2 ulps off even where the result is exact: 9 to the 0.5 comes out below 3, which a cast
 * to an integer then makes 2. So a result that is this close to a short number is that number. */
template <class T> __device__ __forceinline__ T exact_pow(T x, T y)
{
    if (y == 2 || y == 3)
        return y == 2 ? x * x : x * x * x;
    double power = pow((double)x, (double)y);
    double rounded = fabs(power) < 0x1p24 ? (double)(float)power : nearbyint(power);
    return (T)(fabs(power - rounded) <= 4 * DBL_EPSILON * fabs(power) ? rounded : power);
}
#undef scalar_pow
#define scalar_pow exact_pow

#define FUNCTION_CASE(op, name, expression)                                                                  \
    case ND_##op:                                                                                            \
        return (expression);

/* clang-format off */
template <class nd_real> __device__ __forceinline__ nd_real float_unary(int op, nd_real x, nd_real alpha, nd_real beta)
{
    switch (op) {
        ND_FLOAT_UNARY_FUNCTIONS(FUNCTION_CASE)
    }
    return x;
}

template <class nd_real> __device__ __forceinline__ nd_real float_binary(int op, nd_real x, nd_real y)
{
    switch (op) {
        ND_FLOAT_BINARY_FUNCTIONS(FUNCTION_CASE)
    }
    return x;
}

/* Every function of floats, as a double. */
__device__ __forceinline__ double double_unary(int op, double x, double alpha, double beta)
{
    switch (op) {
        ND_LIBRARY_UNARY_FUNCTIONS(FUNCTION_CASE)
        ND_FLOAT_TESTS(FUNCTION_CASE)
    }
    return float_unary(op, x, alpha, beta);
}

__device__ __forceinline__ double double_binary(int op, double x, double y)
{
    switch (op) {
        ND_LIBRARY_BINARY_FUNCTIONS(FUNCTION_CASE)
        ND_COMPARISONS(FUNCTION_CASE)
    }
    return float_binary(op, x, y);
}

__device__ __forceinline__ uint64_t integer_unary(int op, uint64_t x, bool is_signed)
{
    switch (op) {
        ND_INTEGER_UNARY_FUNCTIONS(FUNCTION_CASE)
    }
    return !x; /* ND_NOT */
}

template <class T> __device__ __forceinline__ bool compare(int op, T x, T y)
{
    switch (op) {
        ND_COMPARISONS(FUNCTION_CASE)
    }
    return false;
}

__device__ __forceinline__ uint64_t integer_binary(int op, uint64_t x, uint64_t y, bool is_signed)
{
    switch (op) {
        ND_INTEGER_BINARY_FUNCTIONS(FUNCTION_CASE)
    }
    return is_signed ? compare(op, (int64_t)x, (int64_t)y) : compare(op, x, y);
}

/* Whether float_unary or float_binary has the op. */
inline bool has_float32_form(nd_job_kind kind, int op)
{
#define IS_OP(listed, name, expression) || op == ND_##listed
    if (kind == ND_JOB_UNARY)
        return false ND_FLOAT_UNARY_FUNCTIONS(IS_OP);
    return kind == ND_JOB_CLIP ND_FLOAT_BINARY_FUNCTIONS(IS_OP);
}
/* clang-format on */
} // namespace gpu
