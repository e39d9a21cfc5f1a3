/* src/core/nn/norm/groups.h: instance and group normalisation of float32 images with their channels last. */
#pragma once

#include "core/nn/common/epilogue.h"

typedef struct nd_group_norm {
    int64_t groups; /* equal shares of an image, were its channels first */
    float epsilon;
    const nd_array *scale, *bias; /* of one length: an element for each group, or for each channel */
    nd_activation activation;     /* only on the CPU, and if the groups are of whole channels */
} nd_group_norm;

/* x and out are [images, extents..., channels], and may be the same. */
BD_MUST_USE bd_status nd_normalize_groups(const nd_array *x, const nd_group_norm *norm, const nd_array *out,
                                          nd_context *ctx);

/* The bytes that it takes as scratch on the CPU. */
double nd_group_norm_scratch(const nd_array *x, int64_t groups);
