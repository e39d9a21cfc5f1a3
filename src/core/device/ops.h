/* src/core/device/ops.h: what ops call, once they have checked their operands, while a device is active.
 * Private to core. */
#pragma once

#include "core/device/device.h"
#include "core/nn/attention/attention.h"
#include "core/nn/norm/norm.h"

/* Whether an element-wise op is the device's. One among host arrays is not worth the copies. */
static inline bool nd_device_has_any(const nd_array *const *operands, int count)
{
    for (int i = 0; nd_device_is_active() && i < count; i++)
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
                                    bd_error *err);

/* As nd_move. A failure is left for the next op or wait. */
void nd_device_move(const nd_array *x, const nd_array *out);

/* y may be NULL. `out` drops the axes, keeps them, or is one element. */
BD_MUST_USE bd_status nd_device_reduce(nd_job_kind kind, int op, const nd_array *x, const nd_array *y,
                                       nd_axes axes, const nd_array *out, bd_error *err);

/* Along the last axis. */
BD_MUST_USE bd_status nd_device_along(nd_job_kind kind, int op, const nd_array *x, const nd_array *out,
                                      bd_error *err);

BD_MUST_USE bd_status nd_device_take(nd_job_kind kind, const nd_array *x, int axis, const nd_array *indices,
                                     const nd_array *out, bd_error *err);

BD_MUST_USE bd_status nd_device_gemm(const nd_array *a, const nd_array *b, double alpha, double beta,
                                     const nd_array *out, bd_error *err);

/* Waits for the ops so far, so that they can be timed. */
void nd_device_catch_up(void);

/* *out is a view of the same elements and strides on the host, which the caller releases, on failure too. */
BD_MUST_USE bd_status nd_device_read(const nd_array *a, nd_array *out, bd_error *err);

/* Weights of core/nn. All zeros is none. */
typedef struct nd_device_weights {
    nd_device *device;
    nd_array matrix;
    void *conv;
} nd_device_weights;

/* Whether this thread packs weights for a device. */
bool nd_device_packs(void);

BD_MUST_USE bd_status nd_device_pack_matrix(const nd_array *weights, nd_device_weights *out, bd_error *err);
BD_MUST_USE bd_status nd_device_pack_conv(const nd_array *weights, const nd_window *window, int64_t groups,
                                          nd_device_weights *out, bd_error *err);
void nd_device_weights_release(nd_device_weights *weights);

/* These two are also for weights that lie elsewhere than the op would run, which they refuse. */
BD_MUST_USE bd_status nd_device_product(const nd_device_weights *weights, const nd_array *x, int64_t rows,
                                        const nd_epilogue *epilogue, const nd_array *out, bd_error *err);
BD_MUST_USE bd_status nd_device_conv(const nd_device_weights *weights, const nd_array *x,
                                     const nd_window *window, const nd_pads *pads,
                                     const nd_epilogue *epilogue, const nd_array *out, bd_error *err);

BD_MUST_USE bd_status nd_device_pool(nd_pool_kind kind, const nd_array *x, const nd_window *window,
                                     const nd_pads *pads, const nd_array *out, bd_error *err);
BD_MUST_USE bd_status nd_device_norm(const nd_array *x, int64_t length, const nd_norm *norm,
                                     const nd_array *out, bd_error *err);
BD_MUST_USE bd_status nd_device_attention(const nd_attention_member *members, size_t count,
                                          const nd_attention_options *options, bd_error *err);
