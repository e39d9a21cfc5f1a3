/* src/core/nn/common.h: checks, memory and the sharing of work, for the files of core/nn. */
#pragma once

#include "core/device/ops.h"
#include "core/nn/kernels.h"
#include "core/profiler/record.h"

/* `a` is dense, in c order, and has `count` elements of a type in `dtypes`. Accepts NULL. */
BD_MUST_USE bd_status nd_check_dense(const char *name, const nd_array *a, unsigned dtypes, int64_t count,
                                     bd_error *err);

static inline BD_MUST_USE bd_status nd_check_floats(const char *name, const nd_array *a, int64_t count,
                                                    bd_error *err)
{
    return nd_check_dense(name, a, ND_TYPE(ND_F32), count, err);
}

/* `a` has any strides, the given rank and a type in `dtypes`. */
BD_MUST_USE bd_status nd_check_view(const char *name, const nd_array *a, unsigned dtypes, int rank,
                                    bd_error *err);

/* The elements of an optional array. */
static inline float *nd_floats_of(const nd_array *a)
{
    return a ? a->data : NULL;
}

/* An array of ND_U8 as one of floats without data, for the checks of its shape; any other as it is. */
static inline nd_array nd_shape_as_floats(const nd_array *a)
{
    return a->dtype == ND_U8 ? nd_borrow(NULL, ND_F32, &a->shape) : *a;
}

/* Checks a float `out` of rank 1 or more against its epilogue, and describes both as rows. */
BD_MUST_USE bd_status nd_output_from(const nd_array *out, const nd_epilogue *epilogue, nd_output *output,
                                     bd_error *err);

/* Checks that x is [..., depth] and out [..., columns] with as many rows, and counts them. */
BD_MUST_USE bd_status nd_count_rows(const nd_array *x, int64_t depth, const nd_array *out, int64_t columns,
                                    int64_t *rows, bd_error *err);

BD_MUST_USE bd_status nd_check_window(const nd_window *window, bd_error *err);

/* Checks images, window, pads and epilogue, and describes them. */
BD_MUST_USE bd_status nd_scan_from(const nd_array *x, const nd_window *window, const nd_pads *pads,
                                   const nd_epilogue *epilogue, const nd_array *out, nd_scan *scan,
                                   bd_error *err);

/* Checks the images against weights that turn `channels` into `out_channels`. */
BD_MUST_USE bd_status nd_check_channels(const nd_scan *scan, int64_t channels, int64_t out_channels,
                                        bd_error *err);

/* How far the windows reach along an axis, padding included. */
static inline int64_t nd_covered(const nd_scan *scan, int axis)
{
    const nd_window *w = &scan->window;
    return (scan->out_size[axis] - 1) * w->stride[axis] + (w->size[axis] - 1) * w->dilation[axis] + 1;
}

/* Uninitialised, aligned memory for weights, to be passed to free(); NULL if there is none. */
void *nd_weights_alloc(size_t bytes);

/* As nd_parallel_for, with scratch memory of its own for each call of fn. */
typedef bd_status nd_scratch_fn(const void *context, int64_t begin, int64_t end, void *scratch,
                                bd_error *err);
BD_MUST_USE bd_status nd_parallel_with_scratch(int64_t count, int64_t item_work, size_t scratch_bytes,
                                               nd_scratch_fn *fn, const void *context, bd_error *err);
