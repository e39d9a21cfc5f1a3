/* Stands in for src/core/simd/amx.h with registers in memory, as Intel defines the instructions. */
#pragma once

#include <stdlib.h>

enum {
    AMX_REGISTERS = 8,
    AMX_SIDE = 16,
};

typedef union emulated_row {
    __m512 floats;
    __m512i integers;
    uint32_t words[AMX_SIDE];
} emulated_row;

static _Thread_local emulated_row emulated_registers[AMX_REGISTERS][AMX_SIDE];
static _Thread_local bool emulated_is_configured;

static inline void amx_configure(void)
{
    emulated_is_configured = true;
}

static inline emulated_row *emulated_register(int reg)
{
    if (!emulated_is_configured)
        abort();
    return emulated_registers[reg];
}

static inline void emulated_load(int reg, const void *p, int64_t row_bytes)
{
    for (int row = 0; row < AMX_SIDE; row++)
        memcpy(emulated_register(reg) + row, (const char *)p + row * row_bytes, sizeof(emulated_row));
}

static inline void emulated_store(int reg, void *p, int64_t row_bytes)
{
    for (int row = 0; row < AMX_SIDE; row++)
        memcpy((char *)p + row * row_bytes, emulated_register(reg) + row, sizeof(emulated_row));
}

static inline void emulated_dot(bool are_halves, int sums, int left, int right)
{
    for (int row = 0; row < AMX_SIDE; row++) {
        emulated_row *sum = emulated_register(sums) + row;
        for (int k = 0; k < AMX_SIDE; k++) {
            __m512i a = (__m512i)((emulated_words){0} + emulated_register(left)[row].words[k]);
            __m512i b = emulated_register(right)[k].integers;
            if (are_halves)
                sum->floats = _mm512_dpbf16_ps(sum->floats, (__m512bh)a, (__m512bh)b);
            else
                sum->integers = _mm512_dpbusd_epi32(sum->integers, a, b);
        }
    }
}

#define AMX_LOAD emulated_load
#define AMX_STREAM emulated_load
#define AMX_STORE emulated_store
#define AMX_ZERO(reg) memset(emulated_register(reg), 0, sizeof(emulated_row[AMX_SIDE]))
#define AMX_DOT_HALVES(sums, left, right) emulated_dot(true, sums, left, right)
#define AMX_DOT_QUADS(sums, left, right) emulated_dot(false, sums, left, right)
