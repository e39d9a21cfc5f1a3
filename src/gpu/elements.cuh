/* src/gpu/elements.cuh: elements of any type. A kernel learns the type when it runs and carries an element as
 * the low bytes of 64 bits, which keeps the module to a few dozen kernels. */
#pragma once

#include "gpu/access.cuh"
#include "gpu/stream.h"

#include "core/ops/convert.h"

namespace gpu
{
/* N floats that move in one instruction. */
template <int N> struct alignas(N * sizeof(float)) Floats {
    float at[N];
};

template <int N> __device__ __forceinline__ Floats<N> load_floats(const void *address)
{
    return load(static_cast<const Floats<N> *>(address));
}

template <int N> __device__ __forceinline__ void store_floats(void *address, const Floats<N> &values)
{
    if constexpr (N == 4)
        store(static_cast<float4 *>(address), float4{values.at[0], values.at[1], values.at[2], values.at[3]});
    else
        store(static_cast<Floats<N> *>(address), values);
}

__device__ __forceinline__ uint64_t load_bits(const void *address, int size)
{
    if (size == 4)
        return load(static_cast<const uint32_t *>(address));
    if (size == 8)
        return load(static_cast<const uint64_t *>(address));
    return size == 2 ? load(static_cast<const uint16_t *>(address))
                     : load(static_cast<const uint8_t *>(address));
}

__device__ __forceinline__ void store_bits(void *address, int size, uint64_t bits)
{
    if (size == 4)
        store(static_cast<uint32_t *>(address), (uint32_t)bits);
    else if (size == 8)
        store(static_cast<uint64_t *>(address), bits);
    else if (size == 2)
        store(static_cast<uint16_t *>(address), (uint16_t)bits);
    else
        store(static_cast<uint8_t *>(address), (uint8_t)bits);
}

/* A piece is up to 16 bytes. With no source it becomes zeros. */
__device__ __forceinline__ void move_piece(void *to, const void *from, int size)
{
    if (size == 16)
        store_floats(to, from ? load_floats<4>(from) : Floats<4>{});
    else
        store_bits(to, size, from ? load_bits(from, size) : 0);
}

template <class To, class From> __device__ __forceinline__ To same_bits(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

struct Type {
    nd_dtype dtype;
    int size;
    bool is_float, is_signed;

    explicit Type(nd_dtype given)
        : dtype(given), size((int)nd_dtype_size(given)),
          is_float(!(ND_TYPE(given) & (ND_INTEGERS | ND_TYPE(ND_BOOL)))),
          is_signed(ND_TYPE(given) & ND_SIGNED)
    {
    }

    /* An integer as functions.h wants it. */
    __device__ __forceinline__ uint64_t widen(uint64_t bits) const
    {
        int spare = 64 - 8 * size;
        return is_signed ? (uint64_t)((int64_t)(bits << spare) >> spare) : bits << spare >> spare;
    }

    __device__ __forceinline__ double to_double(uint64_t bits) const
    {
        if (dtype == ND_F32)
            return float_from_bits((uint32_t)bits);
        if (dtype == ND_F64)
            return same_bits<double>(bits);
        if (is_float)
            return dtype == ND_F16 ? from_f16((uint16_t)bits) : from_bf16((uint16_t)bits);
        return is_signed ? (double)(int64_t)widen(bits) : (double)widen(bits);
    }

    __device__ __forceinline__ uint64_t from_double(double value) const
    {
        if (dtype == ND_F32)
            return same_bits<uint32_t>((float)value);
        if (dtype == ND_F64)
            return same_bits<uint64_t>(value);
        if (is_float)
            return to_16_bits(value, dtype == ND_F16 ? F16_FRACTION : BF16_FRACTION);
        return dtype == ND_BOOL ? value != 0 : truncate_float(value, dtype == ND_U64);
    }

    __device__ __forceinline__ uint64_t load_integer(const void *address) const
    {
        return widen(load_bits(address, size));
    }

    __device__ __forceinline__ double load_double(const void *address) const
    {
        return to_double(load_bits(address, size));
    }
};
} // namespace gpu
