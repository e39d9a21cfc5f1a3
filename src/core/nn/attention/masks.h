/* src/core/nn/attention/masks.h: makes the masks of attention. */
#pragma once

#include "core/array/array.h"
#include "core/nn/attention/key_window.h"

/* Each of the first three makes a mask to be added to scores, which the caller releases, on failure too. */

/* 0 where the bools `allowed` are true, and `penalty` elsewhere. */
BD_MUST_USE bd_status nd_mask_from_flags(const nd_array *allowed, double penalty, nd_dtype dtype,
                                         nd_array *mask, nd_context *ctx);

/* Borrows floats. Bools count as 0 where they are true, and as -infinity elsewhere. */
BD_MUST_USE bd_status nd_mask_from(const nd_array *given, nd_dtype dtype, nd_array *mask, nd_context *ctx);

/* Float32 [examples, 1, 1, keys]: 0 from an example's start to before its end, and `penalty` elsewhere. The
 * lists are of ND_I32, and `starts` may be NULL. */
BD_MUST_USE bd_status nd_mask_from_ranges(const nd_array *starts, const nd_array *ends, int64_t keys,
                                          float penalty, nd_array *mask, nd_context *ctx);

/* Bools [queries, keys], true where the query sees the key. They are a view, on the host, of one bool for
 * each diagonal. The caller releases them, on failure too. */
BD_MUST_USE bd_status nd_window_flags(const nd_key_window *window, int64_t queries, int64_t keys,
                                      nd_array *flags, bd_error *err);

/* The bytes that nd_mask_from takes. Accepts NULL. */
static inline double nd_mask_scratch(const nd_array *given, nd_dtype dtype)
{
    return given && given->dtype == ND_BOOL ? (double)nd_count(given) * (double)nd_dtype_size(dtype) : 0;
}
