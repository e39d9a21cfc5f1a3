/* From floats to 8-bit integers, and from the sums of their products back. */
#include "core/nn/kernels/shared.h"

typedef int16_t short_vec __attribute__((vector_size(VEC_LANES * sizeof(int16_t))));
typedef uint8_t byte_vec __attribute__((vector_size(VEC_LANES)));

VEC_INLINE void widen_range(vec x, vec *low, vec *high)
{
    x = vec_zero_where(vec_is_nan(x), x);
    *low = vec_min(x, *low);
    *high = vec_max(x, *high);
}

void KERNEL(nd_nn_range)(const float *x, int64_t count, float *least, float *greatest)
{
    vec low = {0};
    vec high = {0};
    int64_t whole = count / VEC_LANES * VEC_LANES;
#pragma GCC unroll 4
    for (int64_t i = 0; i < whole; i += VEC_LANES)
        widen_range(vec_load(x + i), &low, &high);
    widen_range(vec_load_first(x + whole, (size_t)(count - whole)), &low, &high);
    *least = vec_reduce_min(low);
    *greatest = vec_reduce_max(high);
}

/* The quantised values less the zero point, for a type whose least value is `lowest`. NaN gives that. */
VEC_INLINE ivec quantize_centred(vec x, nd_quantization q, int32_t lowest)
{
    vec low = vec_set((float)(lowest - q.zero_point));
    vec steps = x / q.scale;
    steps = vec_min(low + (float)UINT8_MAX, vec_select(steps > low, steps, low));
    return (ivec)(steps + VEC_ROUNDER) - (ivec)vec_set(VEC_ROUNDER);
}

/* memcpy, in one instruction for a whole vector. */
VEC_INLINE void copy_lanes(void *to, const void *from, int64_t left, size_t lane_bytes)
{
    if (__builtin_expect(left >= VEC_LANES, 1))
        memcpy(to, from, VEC_LANES * lane_bytes);
    else
        memcpy(to, from, (size_t)left * lane_bytes);
}

void KERNEL(nd_nn_quantize)(const float *x, int64_t count, nd_quantization quantization, nd_dtype dtype,
                            void *out)
{
    int32_t lowest = dtype == ND_I8 ? INT8_MIN : 0;
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        ivec values = quantize_centred(vec_load_up_to(x + i, count - i), quantization, lowest);
        short_vec halves = __builtin_convertvector(values + quantization.zero_point, short_vec);
        byte_vec bytes = __builtin_convertvector(halves, byte_vec);
        copy_lanes((uint8_t *)out + i, &bytes, count - i, sizeof(uint8_t));
    }
}

VEC_INLINE ivec load_centred(const void *x, nd_dtype dtype, int64_t i, int64_t left, nd_quantization q)
{
    if (dtype == ND_F32)
        return quantize_centred(vec_load_up_to((const float *)x + i, left), q, 0);
    /* Flipping the top bit adds 128 to a signed byte. */
    uint8_t flip = dtype == ND_I8 ? 0x80 : 0;
    byte_vec bytes = {0};
    copy_lanes(&bytes, (const uint8_t *)x + i, left, sizeof(uint8_t));
    ivec values = __builtin_convertvector(__builtin_convertvector(bytes ^ flip, short_vec), ivec);
    return values - (flip + q.zero_point);
}

/* Stores one vector of a row and returns it less the zero point, with 0 past the end. */
VEC_INLINE uvec make_vector(const void *x, nd_dtype dtype, int64_t i, int64_t left, nd_quantization q,
                            nd_element element, void *out)
{
    ivec values = load_centred(x, dtype, i, left, q);
    if (left < VEC_LANES)
        values &= vec_first_lanes((size_t)left);
    short_vec halves = __builtin_convertvector(values + nd_unsigned_zero_point(q, dtype), short_vec);
    byte_vec bytes = __builtin_convertvector(halves, byte_vec);
    if (element == ND_TWO_BYTES)
        memcpy((int16_t *)out + i, &halves, sizeof halves);
    else
        memcpy((uint8_t *)out + i, &bytes, sizeof bytes);
    return (uvec)values;
}

int32_t KERNEL(nd_nn_make_row)(const void *x, nd_dtype dtype, int64_t count, nd_quantization quantization,
                               nd_element element, void *out)
{
    uvec totals = {0};
    int64_t i = 0;
    for (; dtype == ND_F32 && count - i >= VEC_LANES; i += VEC_LANES)
        totals += make_vector(x, ND_F32, i, VEC_LANES, quantization, element, out);
    for (; i < count; i += VEC_LANES)
        totals += make_vector(x, dtype, i, count - i, quantization, element, out);
    uint32_t total = 0;
    for (int lane = 0; lane < VEC_LANES; lane++)
        total += totals[lane];
    return (int32_t)total;
}

VEC_INLINE void finish_vector(const nd_sums *s, const nd_output *out, limits clip, int64_t i, int64_t left)
{
    uvec exact = (uvec)vec_load_up_to((const float *)s->sums + i, left) -
                 (uvec)vec_load((const float *)s->column_totals + i) * (uint32_t)s->row.zero_point;
    if (s->zero_points)
        exact -= (uvec)vec_load((const float *)s->zero_points + i) * (uint32_t)s->row_total;
    if (s->scales) {
        vec real = vec_from_ints((ivec)exact) * (vec_load(s->scales + i) * s->row.scale);
        store_sums(out, clip, 0, i, left, real + load_bias(out, i, left));
    } else {
        vec_store_up_to(out->data + i, left, (vec)exact);
    }
}

void KERNEL(nd_nn_finish_sums)(const nd_sums *sums, const nd_output *output)
{
    const nd_sums s = *sums; /* copies that the stores cannot alias */
    const nd_output out = *output;
    limits clip = limits_of(&out.activation);
    int64_t i = 0;
    for (; s.columns - i >= VEC_LANES; i += VEC_LANES)
        finish_vector(&s, &out, clip, i, VEC_LANES);
    if (i < s.columns)
        finish_vector(&s, &out, clip, i, s.columns - i);
    if (needs_second_pass(&out.activation))
        KERNEL(nd_nn_activate)(output, 0, 1, s.columns);
}
