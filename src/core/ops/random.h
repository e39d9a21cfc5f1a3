/* src/core/ops/random.h: random numbers. Element i of an array depends only on the key and on i, whatever
 * thread makes it. They are not fit for secrets. Arrays are dense, in c order and on the host. */
#pragma once

#include "core/array/context.h"

/* SplitMix64's output function. */
static inline uint64_t nd_random_mix(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* A key that is unrelated to `key`, to its neighbours and to its other branches. */
static inline uint64_t nd_random_fork(uint64_t key, uint64_t branch)
{
    return nd_random_mix(nd_random_mix(~key) + nd_random_mix(branch));
}

/* A key from the system. */
BD_MUST_USE bd_status nd_random_fresh_key(uint64_t *key, bd_error *err);

/* `out` is ND_F32 or ND_F64. Uniform values reach `low`, but never a `high` that differs from it. */
BD_MUST_USE bd_status nd_random_uniform(uint64_t key, double low, double high, const nd_array *out,
                                        nd_context *ctx);
BD_MUST_USE bd_status nd_random_normal(uint64_t key, double mean, double deviation, const nd_array *out,
                                       nd_context *ctx);

/* Fills each row of out [rows, samples], of ND_I32 or ND_I64, with classes drawn by the softmax of that row
 * of logits [rows, classes]. A logit that is not finite is never drawn, and a row with no other is
 * BD_INVALID. */
BD_MUST_USE bd_status nd_random_classes(uint64_t key, const nd_array *logits, const nd_array *out,
                                        nd_context *ctx);
