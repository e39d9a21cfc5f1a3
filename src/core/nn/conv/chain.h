/* src/core/nn/conv/chain.h: convolutions and pools one after another, a band of lines at a time, so that what
 * passes between them stays in the cache. Only on the CPU. */
#pragma once

#include "core/nn/conv/conv.h"
#include "core/nn/pool/pool.h"

enum {
    ND_MAX_LINKS = 3
};

/* What nd_conv_run takes, or without a `conv` nd_pool2d, but for the arrays. */
typedef struct nd_link {
    const nd_conv *conv; /* without a Winograd copy, whose bits depend on the size of the image */
    nd_pads pads;
    nd_epilogue epilogue; /* only the last may have a residual */
    nd_shape out_shape;
    nd_pool_kind pooling; /* this and the next only for a pool, which has no epilogue */
    nd_window window;
} nd_link;

/* Gives `out` the bits that those would, for each of 1 to ND_MAX_LINKS links in turn. */
BD_MUST_USE bd_status nd_conv_chain(const nd_link *links, size_t count, const nd_array *x,
                                    const nd_array *out, nd_context *ctx);
