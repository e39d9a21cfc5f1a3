/* From floats to 8-bit integers, and from the sums of their products back. */
#include "core/nn/kernels/shared.h"

enum {
    ROWS_AHEAD = 2
};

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

/* The steps that a byte can stand for. */
typedef struct grid {
    vec scale, low, high;
} grid;

VEC_INLINE grid grid_of(float scale, int32_t unsigned_zero_point)
{
    vec low = vec_set((float)-unsigned_zero_point);
    return (grid){vec_set(scale), low, low + (float)UINT8_MAX};
}

/* The nearest step, plus VEC_ROUNDER. NaN gives the least. */
VEC_INLINE vec nearest_step(vec steps, grid g)
{
    return vec_min(g.high, vec_select(steps > g.low, steps, g.low)) + VEC_ROUNDER;
}

VEC_INLINE vec nearest_real(vec steps, grid g)
{
    return (nearest_step(steps, g) - VEC_ROUNDER) * g.scale;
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
        ivec values = quantize(vec_load_up_to(x + i, count - i), quantization, lowest);
        short_vec halves = __builtin_convertvector(values, short_vec);
        byte_vec bytes = __builtin_convertvector(halves, byte_vec);
        copy_lanes((uint8_t *)out + i, &bytes, count - i, sizeof(uint8_t));
    }
}

VEC_INLINE ivec load_bytes(const uint8_t *x, int64_t left, uint8_t flip)
{
    byte_vec bytes = {0};
    copy_lanes(&bytes, x, left, sizeof(uint8_t));
    return __builtin_convertvector(__builtin_convertvector(bytes ^ flip, short_vec), ivec);
}

VEC_INLINE void make_vector(const void *x, nd_dtype dtype, int64_t i, int64_t left, nd_quantization q,
                            nd_element element, void *out)
{
    /* Flipping the top bit adds 128 to a signed byte. */
    ivec values = dtype == ND_F32 ? quantize(vec_load_up_to((const float *)x + i, left), q, 0)
                                  : load_bytes((const uint8_t *)x + i, left, dtype == ND_I8 ? 0x80 : 0);
    short_vec halves = __builtin_convertvector(values, short_vec);
    byte_vec bytes = __builtin_convertvector(halves, byte_vec);
    if (element == ND_TWO_BYTES)
        memcpy((int16_t *)out + i, &halves, sizeof halves);
    else
        memcpy((uint8_t *)out + i, &bytes, sizeof bytes);
}

void KERNEL(nd_nn_make_row)(const void *x, nd_dtype dtype, int64_t count, nd_quantization quantization,
                            nd_element element, void *out)
{
    int64_t i = 0;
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

/* What is the same for all of a row. */
typedef struct row_terms {
    int64_t index;
    nd_quantization quantization; /* of the unsigned integers that were multiplied */
    int32_t total;
    bool rounds;
    grid rounding;
    vec steps_in_one;
    limits clip;
} row_terms;

VEC_INLINE void finish_vector(const nd_sums *s, const nd_output *out, row_terms row, int64_t i, int64_t left)
{
    uvec exact = (uvec)vec_load_up_to((const float *)s->sums + row.index * s->stride + i, left) -
                 (uvec)vec_load((const float *)s->column_totals + i) * (uint32_t)row.quantization.zero_point;
    if (s->zero_points)
        exact -= (uvec)vec_load((const float *)s->zero_points + i) * (uint32_t)row.total;
    if (!s->scales) {
        vec_store_up_to(out->data + row.index * out->stride + i, left, (vec)exact);
        return;
    }
    /* The output comes from far away, in pieces too short for the CPU to foresee. */
    __builtin_prefetch(out->data + (row.index + ROWS_AHEAD) * out->stride + i, 1);
    if (out->addend)
        __builtin_prefetch(out->addend + (row.index + ROWS_AHEAD) * out->addend_stride + i);
    vec real = vec_from_ints((ivec)exact) * (vec_load(s->scales + i) * row.quantization.scale);
    if (s->rescaling.bias)
        real += vec_load_up_to(s->rescaling.bias + i, left);
    if (row.rounds)
        real = nearest_real(real * row.steps_in_one, row.rounding);
    store_sums(out, row.clip, row.index, i, left, real + load_bias(out, i, left));
}

void KERNEL(nd_nn_finish_sums)(const nd_sums *sums, const nd_output *output)
{
    const nd_sums s = *sums; /* copies that the stores cannot alias */
    const nd_output out = *output;
    nd_quantization rounding = s.rescaling.rounding;
    row_terms row = {.rounds = nd_rounds(rounding),
                     .rounding = grid_of(rounding.scale, rounding.zero_point),
                     .steps_in_one = vec_set(nd_rounds(rounding) ? 1 / rounding.scale : 0),
                     .clip = limits_of(&out.activation)};
    for (; row.index < s.rows; row.index++) {
        row.quantization = s.rescaling.rows[row.index * s.rescaling.row_step];
        row.quantization.zero_point += s.rescaling.shift;
        row.total = s.row_totals[row.index];
        int64_t i = 0;
        for (; s.columns - i >= VEC_LANES; i += VEC_LANES)
            finish_vector(&s, &out, row, i, VEC_LANES);
        if (i < s.columns)
            finish_vector(&s, &out, row, i, s.columns - i);
        if (needs_second_pass(&out.activation))
            KERNEL(nd_nn_activate)(output, row.index, 1, s.columns);
    }
}
