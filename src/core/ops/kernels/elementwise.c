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

/* Every element goes through the same `apply`, whichever loop brings it there. */
VEC_INLINE void map(const nd_tile *given, int inputs, function *apply)
{
    const nd_tile tile = *given;
    const int64_t *steps = tile.inner.steps, length = tile.inner.extent;
    const float alpha = inputs == 1 ? (float)tile.alpha : 0, beta = inputs == 1 ? (float)tile.beta : 0;
    const int64_t y_step = inputs > 1 ? steps[2] : 0, z_step = inputs > 2 ? steps[3] : 0;
    const bool is_contiguous = steps[0] == 1 && steps[1] == 1 && z_step == 0;
    for (int64_t row = 0; row < tile.rows.extent; row++) {
        float *out = (float *)tile.data[0] + row * tile.rows.steps[0];
        const float *x = (const float *)tile.data[1] + row * tile.rows.steps[1];
        const float *y = inputs > 1 ? (const float *)tile.data[2] + row * tile.rows.steps[2] : &alpha;
        const float *z = inputs > 2 ? (const float *)tile.data[3] + row * tile.rows.steps[3] : &beta;
        const vec first_y = vec_set(*y), first_z = vec_set(*z);
        /* A long row first does a few elements, so that no later store straddles two cache lines. */
        int64_t i = 0, end = is_contiguous && length >= 64 * LANES
                                 ? (int64_t)(-(uintptr_t)out % sizeof(vec) / sizeof *out)
                                 : 0;
        for (;; end = length) {
            if (is_contiguous && y_step == 0)
                for (; i + 2 * LANES <= end; i += 2 * LANES) {
                    vec_store(out + i, apply(vec_load(x + i), first_y, first_z));
                    vec_store(out + i + LANES, apply(vec_load(x + i + LANES), first_y, first_z));
                }
            else if (is_contiguous && y_step == 1)
                for (; i + 2 * LANES <= end; i += 2 * LANES) {
                    vec_store(out + i, apply(vec_load(x + i), vec_load(y + i), first_z));
                    vec_store(out + i + LANES,
                              apply(vec_load(x + i + LANES), vec_load(y + i + LANES), first_z));
                }
            for (; i < end; i += LANES) {
                int64_t left = end - i;
                if (steps[1] > LANES)
                    prefetch_lanes(x + i * steps[1], 32 * steps[1], steps[1]);
                vec result = apply(load_spaced(x + i * steps[1], steps[1], left),
                                   load_spaced(y + i * y_step, y_step, left),
                                   load_spaced(z + i * z_step, z_step, left));
                store_spaced(out + i * steps[0], steps[0], left, result);
            }
            if (end == length)
                break;
            i = end;
        }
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
DEFINE_KERNEL(clip, 3, low, high, vec_clamp(x, low, high))

#define LIST(op, name, expression) [ND_##op] = map_##name,
const nd_elementwise_table KERNEL(nd_elementwise_kernels) = {
    .unary = {ND_FLOAT_UNARY_FUNCTIONS(LIST)},
    .binary = {ND_FLOAT_BINARY_FUNCTIONS(LIST)},
    .clip = map_clip,
};
