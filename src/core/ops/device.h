/* src/core/ops/device.h: what ops call, once they have checked their operands, if their context has a stream.
 * Private to core. */
#pragma once

#include "core/device/device.h"

/* An element-wise op among host arrays stays there, since it is not worth the copies. */
static inline bool nd_any_on_device(const nd_array *const *operands, int count)
{
    for (int i = 0; i < count; i++)
        if (nd_is_on_device(operands[i]->data))
            return true;
    return false;
}

/* Which function an element-wise op applies. */
typedef struct nd_function {
    nd_job_kind kind;
    int op;
    double alpha, beta;
} nd_function;

/* The inputs broadcast to operand 0, which does not clobber them. */
BD_MUST_USE bd_status nd_device_map(const nd_function *function, const nd_array *const *operands, int count,
                                    nd_context *ctx);

/* As nd_move. A failure is left for the next op or wait. */
void nd_device_move(const nd_array *x, const nd_array *out, nd_stream *stream);

/* y may be NULL. `out` drops the axes, keeps them, or is one element. */
BD_MUST_USE bd_status nd_device_reduce(nd_job_kind kind, int op, const nd_array *x, const nd_array *y,
                                       nd_axes axes, const nd_array *out, nd_context *ctx);

BD_MUST_USE bd_status nd_device_take(nd_job_kind kind, const nd_array *x, int axis, const nd_array *indices,
                                     const nd_array *out, nd_context *ctx);
