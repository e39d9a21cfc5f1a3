/* src/core/simd/simd.h: vectors as wide as the ISA that this file is compiled for (isa_sources).
 *
 * `vec` holds VEC_LANES floats and `ivec` as many int32_t. C's operators work on both, lane by lane,
 * with a scalar on either side; v[i] is a lane, and a cast between them keeps the bits. A comparison
 * gives a mask: an ivec with -1 where it holds and 0 elsewhere. No pointer needs to be aligned.
 *
 * Each ISA's header defines KERNEL(name), which adds the ISA to a name, VEC_REGISTERS and:
 *   vec_fma(a, b, c)            a * b + c; rounded once, except in the baseline
 *   vec_min(a, b), vec_max      a NaN in b comes through; a NaN in a may not
 *   vec_sqrt(x)
 *   vec_select(mask, a, b)      a where the mask holds, else b
 *   vec_any(mask)               whether it holds in any lane
 *   vec_load_first(p, n)        reads only n <= VEC_LANES floats; the other lanes are 0
 *   vec_store_first(p, n, x)    writes only n <= VEC_LANES floats
 *   ivec_load_byte_pairs(p)     2 * VEC_LANES int8_t, widened to a pair of int16_t in each lane
 *   ivec_dot_pairs(a, b, sum)   sum + the two products of each lane's int16_t pairs
 *   ivec_dot_quads(a, b, sum)   sum + the four products of each lane's uint8_t in a and int8_t in b;
 *                               the first two together, and the last two, must fit an int16_t
 * and, if it sets VEC_MOVES_BYTES because the compiler's are slow:
 *   ivec_load_bytes(p), ivec_store_bytes(p, x)
 * and, if it sets VEC_HAS_ANY_QUADS:
 *   ivec_dot_any_quads(a, b, sum) the same in one instruction, for any bytes; only if nd_isa_has_vnni
 * and, if it sets VEC_HAS_HALVES, only if nd_isa_has_bf16:
 *   vec_to_halves(low, high)    2 * VEC_LANES bfloat16, rounded to the nearest; subnormals give 0
 *   vec_dot_halves(a, b, sum)   sum + the two products of each lane's bfloat16 pairs
 * If it sets VEC_HAS_AMX, amx.h may be included. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define VEC_INLINE static inline __attribute__((always_inline))

/* The kernels for old CPUs leave out variants that gain little there, to keep the program small. */
#if defined(SIMD_AVX512) || defined(SIMD_AVX2) || defined(SIMD_NEON)
#define VEC_IS_BASELINE 0
#else
#define VEC_IS_BASELINE 1
#endif

#if defined(SIMD_AVX512)
#define VEC_LANES 16
#define VEC_ISA_HEADER "core/simd/avx512.h"
#elif defined(SIMD_AVX2)
#define VEC_LANES 8
#define VEC_ISA_HEADER "core/simd/avx2.h"
#elif defined(SIMD_NEON)
#define VEC_LANES 4
#define VEC_ISA_HEADER "core/simd/neon.h"
#else
#define VEC_LANES 4
#define VEC_ISA_HEADER "core/simd/baseline.h"
#endif

typedef float vec __attribute__((vector_size(VEC_LANES * sizeof(float))));
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));
typedef uint32_t uvec __attribute__((vector_size(sizeof(vec)))); /* for sums and shifts that wrap */

VEC_INLINE vec vec_set(float x)
{
    return x - (vec){0}; /* keeps the sign of a zero */
}

VEC_INLINE ivec ivec_set(int32_t x)
{
    return x + (ivec){0};
}

typedef vec unaligned_vec __attribute__((aligned(1), may_alias));

VEC_INLINE vec vec_load(const float *p)
{
    return *(const unaligned_vec *)p;
}

VEC_INLINE void vec_store(float *p, vec x)
{
    *(unaligned_vec *)p = x;
}

/* The four bytes at p, whatever they hold, in every lane. */
VEC_INLINE vec vec_broadcast(const void *p)
{
    int32_t word = 0;
    memcpy(&word, p, sizeof word);
    return (vec)ivec_set(word);
}

/* 0, 1, 2 and so on. */
VEC_INLINE ivec ivec_iota(void)
{
    static const int32_t indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ivec)vec_load((const float *)indices);
}

/* The mask of the first n lanes. */
VEC_INLINE ivec vec_first_lanes(size_t n)
{
    return ivec_iota() < (int32_t)n;
}

VEC_INLINE ivec ivec_select(ivec mask, ivec a, ivec b)
{
    return (mask & a) | (~mask & b);
}

#include VEC_ISA_HEADER

#ifndef VEC_HAS_ANY_QUADS
#define VEC_HAS_ANY_QUADS 0
#endif
#ifndef VEC_HAS_AMX
#define VEC_HAS_AMX 0
#endif
#ifndef VEC_HAS_HALVES
#define VEC_HAS_HALVES 0
#endif

#ifndef VEC_MOVES_BYTES
typedef uint8_t byte_vec __attribute__((vector_size(VEC_LANES), aligned(1), may_alias));
typedef uint16_t wide_byte_vec __attribute__((vector_size(2 * VEC_LANES)));

/* VEC_LANES uint8_t, one to a lane. */
VEC_INLINE ivec ivec_load_bytes(const uint8_t *p)
{
    return __builtin_convertvector(__builtin_convertvector(*(const byte_vec *)p, wide_byte_vec), ivec);
}

/* The low byte of each lane. */
VEC_INLINE void ivec_store_bytes(uint8_t *p, ivec x)
{
    *(byte_vec *)p = __builtin_convertvector(__builtin_convertvector(x, wide_byte_vec), byte_vec);
}
#endif

/* x, computed here and now into a register. Left to itself, the compiler reorders an unrolled loop
 * until its sums no longer fit in the registers. */
VEC_INLINE vec vec_pinned(vec x)
{
#if defined(__AVX2__)
    __asm__ volatile("" : "+v"(x));
#elif defined(__aarch64__)
    __asm__ volatile("" : "+w"(x));
#endif
    return x;
}

/* vec_fma(a, b, sum) for a long unrolled loop. x86 has three forms of the instruction, and given the
 * choice the compiler moves the sums from register to register, and to the stack. */
VEC_INLINE vec vec_add_product(vec sum, vec a, vec b)
{
#if defined(__AVX2__) && defined(__FMA__)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "vm"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

/* The same with the float at p in every lane of `a`, where no other product needs it. */
VEC_INLINE vec vec_add_product_at(vec sum, const float *p, vec b)
{
#if defined(__AVX512F__)
    __asm__ volatile("vfmadd231ps %1%{1to16%}, %2, %0" : "+v"(sum) : "m"(*p), "v"(b));
    return sum;
#else
    return vec_add_product(sum, vec_set(*p), b);
#endif
}

/* As vec_load_first, with `fill` in the other lanes. */
VEC_INLINE vec vec_load_first_or(const float *p, size_t n, float fill)
{
    return vec_select(vec_first_lanes(n), vec_load_first(p, n), vec_set(fill));
}

/* For a loop whose last round is short: these take a whole vector if `left` elements allow it. */
VEC_INLINE vec vec_load_up_to(const float *p, int64_t left)
{
    return __builtin_expect(left >= VEC_LANES, 1) ? vec_load(p) : vec_load_first(p, (size_t)left);
}

VEC_INLINE void vec_store_up_to(float *p, int64_t left, vec x)
{
    if (__builtin_expect(left >= VEC_LANES, 1))
        vec_store(p, x);
    else
        vec_store_first(p, (size_t)left, x);
}

VEC_INLINE vec vec_from_ints(ivec x)
{
    return __builtin_convertvector(x, vec);
}

VEC_INLINE ivec vec_is_nan(vec x)
{
    return x != x; // NOLINT(misc-redundant-expression)
}

/* 0 where the mask holds, else x. */
VEC_INLINE vec vec_zero_where(ivec mask, vec x)
{
    return (vec)(~mask & (ivec)x);
}

VEC_INLINE vec vec_abs(vec x)
{
    return (vec)((ivec)x & INT32_MAX);
}

VEC_INLINE vec vec_copy_sign(vec magnitude, vec sign)
{
    return (vec)((ivec)vec_abs(magnitude) | ((ivec)sign & INT32_MIN));
}

/* These two give NaN if either side is NaN. */
VEC_INLINE vec vec_max_nan(vec a, vec b)
{
#if defined(__AVX512F__) /* the compiler would not keep the comparison in a mask register */
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#else
    return vec_select(vec_is_nan(a), a, vec_max(a, b));
#endif
}

VEC_INLINE vec vec_min_nan(vec a, vec b)
{
    return vec_select(vec_is_nan(a), a, vec_min(a, b));
}

/* NaN stays NaN. If low > high the result is high. */
VEC_INLINE vec vec_clamp(vec x, vec low, vec high)
{
    return vec_min(high, vec_max(low, x));
}

/* NaN gives `low`. */
VEC_INLINE vec vec_at_least(vec x, vec low)
{
#if defined(SIMD_NEON)
    return vec_select(x > low, x, low);
#else
    return vec_max(x, low);
#endif
}

VEC_INLINE vec vec_relu(vec x)
{
    return vec_max(vec_set(0), x);
}

/* To the nearest integer, ties to even. */
VEC_INLINE vec vec_round(vec x)
{
    vec size = vec_abs(x);
    return vec_select(size < 0x1p23F, vec_copy_sign((size + 0x1p23F) - 0x1p23F, x), x);
}

VEC_INLINE vec vec_floor(vec x)
{
    vec nearest = vec_round(x);
    return vec_select(nearest > x, nearest - 1.0F, nearest);
}

VEC_INLINE vec vec_ceil(vec x)
{
    return -vec_floor(-x);
}

VEC_INLINE vec vec_add(vec a, vec b)
{
    return a + b;
}

/* Folds the lanes in one fixed order: the upper half onto the lower, again and again. GCC 14 makes one
 * shuffle of an array that is filled lane by lane, but not of a vector. */
#define VEC_DEFINE_REDUCTION(name, combine)                                                                  \
    VEC_INLINE float name(vec x)                                                                             \
    {                                                                                                        \
        _Pragma("GCC unroll 4") for (int half = VEC_LANES / 2; half > 0; half /= 2)                          \
        {                                                                                                    \
            float other[VEC_LANES];                                                                          \
            _Pragma("GCC unroll 16") for (int lane = 0; lane < VEC_LANES; lane++)                            \
            {                                                                                                \
                other[lane] = x[lane ^ half];                                                                \
            }                                                                                                \
            x = combine(x, vec_load(other));                                                                 \
        }                                                                                                    \
        return x[0];                                                                                         \
    }

VEC_DEFINE_REDUCTION(vec_reduce_sum, vec_add)
VEC_DEFINE_REDUCTION(vec_reduce_numbers_max, vec_max) /* quicker, but it may miss a NaN */
VEC_DEFINE_REDUCTION(vec_reduce_max, vec_max_nan)     /* NaN if any lane is */
VEC_DEFINE_REDUCTION(vec_reduce_min, vec_min_nan)
