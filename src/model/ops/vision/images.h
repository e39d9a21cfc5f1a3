/* src/model/ops/vision/images.h: what the families of this folder share. */
#pragma once

#include "model/ops/common.h"

/* That x is [images, channels, extents...], with `least` to `most` extents, none of them 0. */
BD_MUST_USE static inline bd_status bd_expect_images(const nd_array *x, int least, int most, bd_error *err)
{
    BD_TRY(bd_expect_rank(x, "the input", 2 + least, 2 + most, err));
    int64_t pixels = nd_shape_span(&x->shape, 2, x->shape.rank);
    if (pixels > 0 && pixels <= (int64_t)1 << 40)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "the input has shape %s; expected images of 1 to 2^40 pixels",
                   nd_shape_text(&x->shape).text);
}
