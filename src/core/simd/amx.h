/* src/core/simd/amx.h: Intel's matrix registers, for the AVX-512 variant while ND_ISA_AMX is current.
 * They are named by constants from 0 to 7. In assembly, since GCC's intrinsics hide their use of memory. */
#pragma once

enum {
    AMX_REGISTERS = 8,
    AMX_SIDE = 16, /* a register has this many rows, each of as many 4-byte words */
};

/* Comes before any other of these, on each thread. */
VEC_INLINE void amx_configure(void)
{
    static const struct {
        _Alignas(64) uint8_t palette;
        uint8_t unused[15];
        uint16_t row_bytes[2 * AMX_REGISTERS];
        uint8_t rows[2 * AMX_REGISTERS];
    } whole = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(whole));
}

#define AMX_MOVE(name, operands, reg, p, row_bytes)                                                          \
    __asm__ volatile(name " " operands : : "i"(reg), "r"(p), "r"((int64_t)(row_bytes)) : "memory")
#define AMX_LOAD(reg, p, row_bytes) AMX_MOVE("tileloadd", "(%1,%2,1), %%tmm%c0", reg, p, row_bytes)
/* The same, for rows that need not stay in the first-level cache. */
#define AMX_STREAM(reg, p, row_bytes) AMX_MOVE("tileloaddt1", "(%1,%2,1), %%tmm%c0", reg, p, row_bytes)
#define AMX_STORE(reg, p, row_bytes) AMX_MOVE("tilestored", "%%tmm%c0, (%1,%2,1)", reg, p, row_bytes)
#define AMX_ZERO(reg) __asm__ volatile("tilezero %%tmm%c0" : : "i"(reg))

/* sums += left times right. Words meet as in vec_dot_halves, or as in ivec_dot_any_quads. */
#define AMX_DOT(name, sums, left, right)                                                                     \
    __asm__ volatile(name " %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(left), "i"(right))
#define AMX_DOT_HALVES(sums, left, right) AMX_DOT("tdpbf16ps", sums, left, right)
#define AMX_DOT_QUADS(sums, left, right) AMX_DOT("tdpbusd", sums, left, right)
