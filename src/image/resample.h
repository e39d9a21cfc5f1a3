/* src/image/resample.h: turns an image upright, resizes it and crops it while it is decoded, with Pillow's
 * filters and rounding. Only the rows that a filter spans are held. Any thread.
 */
#pragma once

#include "image/file.h"

/* Numbered as Pillow's are. */
typedef enum bd_filter {
    BD_FILTER_NEAREST,
    BD_FILTER_LANCZOS,
    BD_FILTER_BILINEAR,
    BD_FILTER_BICUBIC,
    BD_FILTER_BOX,
    BD_FILTER_HAMMING,
    BD_FILTER_COUNT,
} bd_filter;

/* An axis of the upright image becomes `resized` pixels, and `count` >= 1 of those are kept. */
typedef struct bd_resized_axis {
    int64_t resized, first, count;
} bd_resized_axis;

typedef struct bd_resize {
    bd_filter filter;
    bd_resized_axis y, x;
} bd_resize;

/* Whether its stored rows are the columns of the upright image. */
static inline bool bd_image_is_sideways(const bd_image_file *file)
{
    return file->orientation >= 5;
}

/* All the memory that the next one holds at once, its result and the decoder's included. */
size_t bd_image_resample_bytes(const bd_image_file *file, const bd_resize *resize);

/* *out gets bytes of the shape [y.count, x.count, 3], with any strides. The caller releases it. */
BD_MUST_USE bd_status bd_image_resample(const bd_image_file *file, const bd_resize *resize, nd_array *out,
                                        nd_context *ctx);
