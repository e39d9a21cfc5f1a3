/* src/image/pixels.h: a whole image as an array. Safe from any thread. */
#pragma once

#include "image/file.h"

typedef enum bd_pixel_format {
    BD_PIXELS_RGB,
    BD_PIXELS_BGR,
    BD_PIXELS_GREY,
} bd_pixel_format;

static inline int bd_pixel_channels(bd_pixel_format format)
{
    return format == BD_PIXELS_GREY ? 1 : BD_RGB;
}

/* Fills a dense array of bytes of the shape [height, width, channels], whatever the orientation. */
BD_MUST_USE bd_status bd_image_read_pixels(const bd_image_file *file, bd_pixel_format format,
                                           const nd_array *out, nd_context *ctx);
