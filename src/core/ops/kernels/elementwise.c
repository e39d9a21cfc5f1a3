#include "core/ops/kernels/elementwise.h"

#include "base/util.h"
#include "core/ops/functions.h"
#include "core/ops/kernels/spaced.h"
#include "core/simd/functions.h"

#define F(name) vec_##name

VEC_INLINE vec vec_expm1(vec x)
{
    vec rounded;
    vec fraction = vec_exp_split(x, &rounded);
    vec power = vec_scale(vec_set(1), rounded);
    return vec_select(vec_abs(x) < 1.0F, vec_fma(power, fraction, power - 1.0F), vec_exp(x) - 1.0F);
}

/* The quotient corrects for the digits of x that 1 + x lost. */
VEC_INLINE vec vec_log1p(vec x)
{
    vec sum = x + 1.0F;
    return vec_select((sum == 1.0F) | (x == INFINITY), x, vec_log(sum) * (x / (sum - 1.0F)));
}

/* Models square and cube. The choice is each lane's own, so it does not depend on broadcasting. */
VEC_INLINE vec vec_pow(vec x, vec y)
{
    vec power = vec_select(y == 2.0F, x * x, x * x * x);
    ivec is_other = (y != 2.0F) & (y != 3.0F);
    if (vec_any(is_other))
        for (int lane = 0; lane < VEC_LANES; lane++)
            if (is_other[lane])
                power[lane] = powf(x[lane], y[lane]);
    return power;
}

/* Of x and two more inputs. Those that an op does not have are its parameters. */
typedef vec function(vec x, vec y, vec z);

/* One row of a tile. A step of 0 repeats an element. */
typedef struct row {
    float *out;
    const float *x, *y, *z;
    int64_t out_step, x_step, y_step, z_step;
} row;

/* For x and out of one step. Loading two vectors ahead keeps memory busy during the arithmetic. Returns where
 * it stopped. */
VEC_INLINE int64_t map_spaced(row r, int64_t i, int64_t end, int64_t y_step, function *apply)
{
    const vec y = vec_set(*r.y), z = vec_set(*r.z);
    const int64_t step = r.x_step;
    if (VEC_IS_BASELINE || i + 3 * LANES > end)
        return i;
    vec x = load_lanes(r.x + i * step, step), next = load_lanes(r.x + (i + LANES) * step, step);
    for (; i + 3 * LANES <= end; i += LANES) {
        vec result = apply(x, y_step ? vec_load(r.y + i) : y, z);
        x = next;
        next = load_lanes(r.x + (i + 2 * LANES) * step, step);
        store_lanes(r.out + i * step, step, result);
    }
    return i;
}

/* Does [i, end). Every element goes through the same `apply`, whichever loop brings it there. */
VEC_INLINE void map_part(row r, int64_t i, int64_t end, function *apply)
{
    const vec y = vec_set(*r.y), z = vec_set(*r.z);
    const int64_t step = r.x_step;
    const bool is_alike = r.out_step == step && r.z_step == 0;
    if (is_alike && step == 1 && r.y_step == 0)
        for (; i + 2 * LANES <= end; i += 2 * LANES) {
            vec_store(r.out + i, apply(vec_load(r.x + i), y, z));
            vec_store(r.out + i + LANES, apply(vec_load(r.x + i + LANES), y, z));
        }
    else if (is_alike && step == 1 && r.y_step == 1)
        for (; i + 2 * LANES <= end; i += 2 * LANES) {
            vec_store(r.out + i, apply(vec_load(r.x + i), vec_load(r.y + i), z));
            vec_store(r.out + i + LANES, apply(vec_load(r.x + i + LANES), vec_load(r.y + i + LANES), z));
        }
    else if (is_alike && r.y_step == 0)
        i = map_spaced(r, i, end, 0, apply);
    else if (is_alike && r.y_step == 1)
        i = map_spaced(r, i, end, 1, apply);
    for (; i < end; i += LANES) {
        vec result = apply(load_spaced(r.x + i * step, step, end - i),
                           load_spaced(r.y + i * r.y_step, r.y_step, end - i),
                           load_spaced(r.z + i * r.z_step, r.z_step, end - i));
        store_spaced(r.out + i * r.out_step, r.out_step, end - i, result);
    }
}

/* A long row first does a few elements, so that no later store straddles two cache lines. */
VEC_INLINE int64_t head_length(const row *r, int64_t length)
{
    int64_t to_boundary = (int64_t)(-(uintptr_t)r->out % sizeof(vec) / sizeof(float));
    return r->out_step == 1 && length >= 64 * LANES && to_boundary ? to_boundary : length;
}

VEC_INLINE void map(const nd_tile *given, int inputs, function *apply)
{
    const nd_tile tile = *given;
    const int64_t *steps = tile.inner.steps, *pitches = tile.rows.steps, length = tile.inner.extent;
    const float alpha = inputs == 1 ? (float)tile.alpha : 0, beta = inputs == 1 ? (float)tile.beta : 0;
    for (int64_t index = 0; index < tile.rows.extent; index++) {
        row r = {.out = (float *)tile.data[0] + index * pitches[0],
                 .x = (const float *)tile.data[1] + index * pitches[1],
                 .y = inputs > 1 ? (const float *)tile.data[2] + index * pitches[2] : &alpha,
                 .z = inputs > 2 ? (const float *)tile.data[3] + index * pitches[3] : &beta,
                 .out_step = steps[0],
                 .x_step = steps[1],
                 .y_step = inputs > 1 ? steps[2] : 0,
                 .z_step = inputs > 2 ? steps[3] : 0};
        for (int64_t start = 0, end = head_length(&r, length); start < length; start = end, end = length)
            map_part(r, start, end, apply);
    }
}

#define DEFINE_KERNEL(name, inputs, second, third, expression)                                               \
    VEC_INLINE vec apply_##name(vec x, vec second BD_UNUSED, vec third BD_UNUSED)                            \
    {                                                                                                        \
        return (expression);                                                                                 \
    }                                                                                                        \
    static void map_##name(const nd_tile *tile)                                                              \
    {                                                                                                        \
        map(tile, inputs, apply_##name);                                                                     \
    }
#define DEFINE_UNARY(op, name, expression) DEFINE_KERNEL(name, 1, alpha, beta, expression)
#define DEFINE_BINARY(op, name, expression) DEFINE_KERNEL(name, 2, y, z, expression)
ND_FLOAT_UNARY_FUNCTIONS(DEFINE_UNARY)
ND_FLOAT_BINARY_FUNCTIONS(DEFINE_BINARY)
DEFINE_UNARY(SIN, sin, vec_sin(x))
DEFINE_UNARY(COS, cos, vec_cos(x))
DEFINE_KERNEL(clip, 3, low, high, vec_clamp(x, low, high))

#define LIST(op, name, expression) [ND_##op] = map_##name,
const nd_elementwise_table KERNEL(nd_elementwise_kernels) = {
    .unary = {[ND_SIN] = map_sin, [ND_COS] = map_cos, ND_FLOAT_UNARY_FUNCTIONS(LIST)},
    .binary = {ND_FLOAT_BINARY_FUNCTIONS(LIST)},
    .clip = map_clip,
};
