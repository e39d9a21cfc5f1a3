/* src/core/nn/norm/parts.h: joins float32 arrays along their last axis, scaling them on the way. CPU only. */
#pragma once

#include "core/nn/common/epilogue.h"

typedef struct nd_parts {
    const nd_array *arrays; /* one without data is in its place in the output already */
    size_t count;
    const nd_array *scale, *shift; /* both NULL, or an element for each index of the output's last axis */
    nd_activation activation;
} nd_parts;

/* out = activation(the parts side by side * scale + shift). The caller has checked the shapes. */
BD_MUST_USE bd_status nd_join_parts(const nd_parts *parts, const nd_array *out, nd_context *ctx);
