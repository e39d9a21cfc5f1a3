/* From floats to 8-bit integers. */
#include "core/nn/kernels/grid.h"

typedef int16_t short_vec __attribute__((vector_size(VEC_LANES * sizeof(int16_t))));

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

/* To integers of a type whose least value is `lowest`. */
VEC_INLINE ivec quantize(vec x, nd_quantization q, int32_t lowest)
{
    vec step = nearest_step(x / q.scale, grid_of(q.scale, q.zero_point - lowest));
    return (ivec)step - ((ivec)vec_set(VEC_ROUNDER) - q.zero_point);
}

void KERNEL(nd_nn_round)(const float *x, int64_t count, nd_quantization rounding, float *out)
{
    grid g = grid_of(rounding.scale, rounding.zero_point);
    int64_t i = 0;
    for (; count - i >= VEC_LANES; i += VEC_LANES)
        vec_store(out + i, nearest_real(vec_load(x + i) / g.scale, g));
    size_t left = (size_t)(count - i);
    if (left)
        vec_store_first(out + i, left, nearest_real(vec_load_first(x + i, left) / g.scale, g));
}

void KERNEL(nd_nn_quantize)(const float *x, int64_t count, nd_quantization quantization, nd_dtype dtype,
                            void *out)
{
    int32_t lowest = dtype == ND_I8 ? INT8_MIN : 0;
    for (int64_t i = 0; i < count; i += VEC_LANES)
        store_bytes_up_to((uint8_t *)out + i, count - i,
                          quantize(vec_load_up_to(x + i, count - i), quantization, lowest));
}

VEC_INLINE void make_vector(const void *x, nd_dtype dtype, int64_t i, int64_t left, nd_quantization q,
                            nd_element element, void *out)
{
    /* Flipping the top bit adds 128 to a signed byte. */
    ivec values = dtype == ND_F32
                      ? quantize(vec_load_up_to((const float *)x + i, left), q, 0)
                      : load_bytes_up_to((const uint8_t *)x + i, left) ^ (dtype == ND_I8 ? 0x80 : 0);
    short_vec halves = __builtin_convertvector(values, short_vec);
    if (element == ND_TWO_BYTES)
        memcpy((int16_t *)out + i, &halves, sizeof halves);
    else
        ivec_store_bytes((uint8_t *)out + i, values);
}

void KERNEL(nd_nn_make_row)(const void *x, nd_dtype dtype, int64_t count, nd_quantization quantization,
                            nd_element element, void *out)
{
    int64_t i = dtype == ND_U8 && element != ND_TWO_BYTES ? count / VEC_LANES * VEC_LANES : 0;
    memcpy(out, x, (size_t)i);
    for (; dtype == ND_U8 && element == ND_TWO_BYTES && count - i >= PANEL_WIDTH; i += PANEL_WIDTH)
        vec_store((void *)((int16_t *)out + i),
                  (vec)(ivec_load_byte_pairs((const int8_t *)x + i) & 0x00ff00ff));
    for (; dtype == ND_F32 && count - i >= VEC_LANES; i += VEC_LANES)
        make_vector(x, ND_F32, i, VEC_LANES, quantization, element, out);
    for (; i < count; i += VEC_LANES)
        make_vector(x, dtype, i, count - i, quantization, element, out);
}

/* The integers of 16 bits are below 256, so either way this is a sum of bytes. */
int32_t KERNEL(nd_nn_row_total)(const void *row, int64_t count, int32_t zero_point, nd_element element)
{
    const uint8_t *bytes = row;
    int64_t size = element == ND_TWO_BYTES ? 2 * count : count;
    ivec totals = {0};
    int64_t i = 0;
    for (; size - i >= (int64_t)sizeof(vec); i += sizeof(vec))
        totals = ivec_dot_quads((ivec)vec_load((const void *)(bytes + i)), ivec_set(0x01010101), totals);
    uint32_t total = (uint32_t)count * (uint32_t)-zero_point;
    for (; i < size; i++)
        total += bytes[i];
    for (int lane = 0; lane < VEC_LANES; lane++)
        total += (uint32_t)totals[lane];
    return (int32_t)total;
}
