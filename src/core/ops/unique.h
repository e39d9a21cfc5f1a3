/* src/core/ops/unique.h: finding the equal slices of an array. */
#pragma once

#include "core/array/context.h"

/* Each is a dense list of ND_I64. */
typedef struct nd_distinct {
    nd_array first;   /* for each distinct slice, where it first occurs */
    nd_array inverse; /* for each slice, which of them it is */
    nd_array counts;
} nd_distinct;

/* Of the slices along the first axis of x, which has any strides and type. They come in rising order if
 * `sorts`, else as they first occur. All NaNs are one value, the highest. *out starts as all zeros, and the
 * caller releases it, on failure too. */
BD_MUST_USE bd_status nd_unique(const nd_array *x, bool sorts, nd_distinct *out, nd_context *ctx);

/* The bytes that it takes for that many slices, at least. */
double nd_unique_scratch(int64_t count);

void nd_distinct_release(nd_distinct *distinct);
