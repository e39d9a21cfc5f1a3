/* src/core/ops/types.h: lists of element types, from which macros make one kernel for each. */
#pragma once

#include <stdint.h>

/* Begins a function of elements that the CPU's kernels and a GPU's share. */
#ifdef __CUDACC__
#define ND_INLINE static inline __host__ __device__
#else
#define ND_INLINE static inline
#endif

/* X(name, C type, ...) */
#define ND_EACH_INTEGER(X, ...)                                                                              \
    X(U8, uint8_t, __VA_ARGS__)                                                                              \
    X(U16, uint16_t, __VA_ARGS__)                                                                            \
    X(U32, uint32_t, __VA_ARGS__)                                                                            \
    X(U64, uint64_t, __VA_ARGS__)                                                                            \
    X(I8, int8_t, __VA_ARGS__)                                                                               \
    X(I16, int16_t, __VA_ARGS__)                                                                             \
    X(I32, int32_t, __VA_ARGS__)                                                                             \
    X(I64, int64_t, __VA_ARGS__)

#define ND_EACH_FLOAT(X, ...) X(F32, float, __VA_ARGS__) X(F64, double, __VA_ARGS__)

/* For moving elements without looking at them: X(bytes, C type). These may alias anything. */
typedef uint16_t nd_bits2 __attribute__((may_alias));
typedef uint32_t nd_bits4 __attribute__((may_alias));
typedef uint64_t nd_bits8 __attribute__((may_alias));
typedef struct __attribute__((may_alias)) nd_bits16 {
    uint64_t halves[2];
} nd_bits16;
#define ND_EACH_SIZE(X) X(1, uint8_t) X(2, nd_bits2) X(4, nd_bits4) X(8, nd_bits8) X(16, nd_bits16)
