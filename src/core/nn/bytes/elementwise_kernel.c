#include "core/nn/bytes/kernels.h"
#include "core/nn/common/bytes_kernel.h"

static void look_up(const uint8_t *x, int64_t count, const uint8_t *table, uint8_t *out)
{
    for (int64_t i = 0; i < count; i += VEC_BYTES)
        bvec_store_up_to(out + i, count - i, bvec_look_up(table, bvec_load_up_to(x + i, count - i)));
}

/* A whole vector of bytes to read: x itself, or a copy in `room` of the few that are left. */
VEC_INLINE const uint8_t *whole_vector(const uint8_t *x, int64_t left, uint8_t *room)
{
    if (__builtin_expect(left >= VEC_BYTES, 1))
        return x;
    bvec_store_up_to(room, VEC_BYTES, bvec_load_up_to(x, left));
    return room;
}

VEC_INLINE vec centred(const uint8_t *x, int64_t quarter, int32_t zero_point)
{
    return vec_from_ints(ivec_load_bytes(x + quarter * VEC_LANES) - zero_point);
}

/* It rounds as `scale` does. */
static void combine(const nd_byte_arithmetic *a, int64_t first, int64_t count, uint8_t *out)
{
    const bool multiplies = a->factor.array;
    const nd_reals x = a->x, y = multiplies ? a->factor : a->addend;
    const uint8_t *xs = (const uint8_t *)x.array->data + first, *ys = (const uint8_t *)y.array->data + first;
    const byte_range range = byte_range_of(a->activation.after, limits_of(&a->activation));
    const float step = a->activation.after.scale;
    const float x_steps = x.grid.scale / step,
                y_steps = y.grid.scale * (multiplies ? x_steps : a->sign / step);
    for (int64_t i = 0; i < count; i += VEC_BYTES) {
        uint8_t room[2][VEC_BYTES];
        const uint8_t *left = whole_vector(xs + i, count - i, room[0]);
        const uint8_t *right = whole_vector(ys + i, count - i, room[1]);
        vec steps[VEC_QUARTERS];
        UNROLLED
        for (int64_t v = 0; v < VEC_QUARTERS; v++) {
            vec own = centred(left, v, x.grid.zero_point),
                term = centred(right, v, y.grid.zero_point) * y_steps;
            steps[v] = multiplies ? own * term : vec_fma(own, vec_set(x_steps), term);
        }
        bvec_store_up_to(out + i, count - i, nearest_bytes(steps, &range));
    }
}

static void scale(const nd_byte_arithmetic *a, int64_t first, int64_t count, const float *const terms[2],
                  int64_t period, uint8_t *out)
{
    const uint8_t *x = (const uint8_t *)a->x.array->data + first;
    const float *factors = terms[0], *shifts = terms[1];
    const byte_range range = byte_range_of(a->activation.after, limits_of(&a->activation));
    const int32_t zero_point = a->x.grid.zero_point;
    for (int64_t done = 0; done < count; done += period) {
        for (int64_t i = 0, length = BD_MIN(period, count - done); i < length; i += VEC_BYTES) {
            uint8_t room[VEC_BYTES];
            const uint8_t *bytes = whole_vector(x + done + i, length - i, room);
            vec steps[VEC_QUARTERS];
            UNROLLED
            for (int64_t v = 0; v < VEC_QUARTERS; v++)
                steps[v] = vec_fma(centred(bytes, v, zero_point), vec_load(factors + i + v * VEC_LANES),
                                   vec_load(shifts + i + v * VEC_LANES));
            bvec_store_up_to(out + done + i, length - i, nearest_bytes(steps, &range));
        }
    }
}

/* A lane holds two sums of 16 bits for the even bytes, and another two for the odd ones. */
static void sum_rows(const uint8_t *x, int64_t rows, int64_t stride, int64_t columns, int32_t *sums)
{
    enum {
        MOST_ROWS = UINT16_MAX / UINT8_MAX
    };
    for (int64_t i = 0; i < columns; i += VEC_BYTES) {
        uvec totals[VEC_QUARTERS] = {0};
        for (int64_t row = 0; row < rows;) {
            uvec even = {0}, odd = {0};
            for (int64_t end = BD_MIN(row + MOST_ROWS, rows); row < end; row++) {
                int64_t readable = (rows - 1 - row) * stride + columns - i;
                uvec bytes = (uvec)bvec_load_up_to(x + row * stride + i, readable);
                even += bytes & 0x00ff00ff;
                odd += (bytes >> 8) & 0x00ff00ff;
            }
            totals[0] += even & UINT16_MAX;
            totals[1] += odd & UINT16_MAX;
            totals[2] += even >> 16;
            totals[3] += odd >> 16;
        }
        for (size_t j = 0; j < (size_t)BD_MIN(columns - i, VEC_BYTES); j++)
            sums[(size_t)i + j] = (int32_t)totals[j % VEC_QUARTERS][j / VEC_QUARTERS];
    }
}

const nd_byte_kernels KERNEL(nd_bytes_current) = {look_up, combine, scale, sum_rows};
