/* src/core/simd/isa.h: which instruction set the kernels use. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

/* Of those that a CPU runs, the last is the best. */
typedef enum nd_isa {
    ND_ISA_BASELINE,
    ND_ISA_NEON,
    ND_ISA_AVX2,   /* with FMA */
    ND_ISA_AVX512, /* F, BW, DQ and VL */
    ND_ISA_AMX,    /* the AVX-512 variant, with products of bytes and of bfloat16 in AMX's registers */
    ND_ISA_COUNT,
} nd_isa;

/* "baseline", "neon", "avx2", "avx512" or "amx". */
const char *nd_isa_name(nd_isa isa);

/* Whether this build has the variant and this CPU runs it. */
bool nd_isa_available(nd_isa isa);

/* The best available, unless it has been changed. Safe from any thread. */
nd_isa nd_isa_current(void);

/* Whether the current one is AVX-512 or AMX, on a CPU that has its VNNI instructions too. */
bool nd_isa_has_vnni(void);

/* Likewise for its BF16 instructions. */
bool nd_isa_has_bf16(void);

/* Whether the current one adds the products of two pairs of int16_t in one instruction: AVX-512 VNNI, or
 * AVX-VNNI. Too slow to ask for each product. */
bool nd_isa_has_fused_pairs(void);

/* Whether its products of int16_t, fused or not, outrun those of floats. As slow. */
bool nd_isa_has_fast_pairs(void);

/* Makes `isa` current if it is available, and says whether it did; tests take each in turn. Call it
 * before any work starts. Weights that are already packed keep the kernels they were packed for. */
bool nd_isa_use(nd_isa isa);

/* Makes current the best available that is no higher than `name`: an nd_isa_name or "auto", in any
 * letter case. BD_INVALID for any other name. */
BD_MUST_USE bd_status nd_isa_cap(const char *name, bd_error *err);

/* A table of kernels with one instance for each ISA. A header says ND_ISA_TABLE(my_table, my_kernels),
 * a file in isa_sources defines `const my_table KERNEL(my_kernels) = {...};`, and callers get the
 * current instance from my_kernels(). */
// NOLINTBEGIN(bugprone-macro-parentheses)
#if defined(__x86_64__)
#define ND_ISA_TABLE(type, name)                                                                             \
    extern const type name##_baseline, name##_avx2, name##_avx512;                                           \
    static inline const type *name(void)                                                                     \
    {                                                                                                        \
        nd_isa isa = nd_isa_current();                                                                       \
        return isa >= ND_ISA_AVX512 ? &name##_avx512 : isa == ND_ISA_AVX2 ? &name##_avx2 : &name##_baseline; \
    }
#elif defined(__aarch64__)
#define ND_ISA_TABLE(type, name)                                                                             \
    extern const type name##_baseline, name##_neon;                                                          \
    static inline const type *name(void)                                                                     \
    {                                                                                                        \
        return nd_isa_current() == ND_ISA_NEON ? &name##_neon : &name##_baseline;                            \
    }
#else
#define ND_ISA_TABLE(type, name)                                                                             \
    extern const type name##_baseline;                                                                       \
    static inline const type *name(void)                                                                     \
    {                                                                                                        \
        return &name##_baseline;                                                                             \
    }
#endif
// NOLINTEND(bugprone-macro-parentheses)
