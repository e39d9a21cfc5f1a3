#include "image/pixels.h"

#include <string.h>

#include "base/util.h"

typedef struct writer {
    bd_row_sink sink; /* first, so that it can be cast back */
    bd_pixel_format format;
    int64_t width;
    uint8_t *out;
} writer;

/* ITU-R 601's, in Pillow's fixed point. */
static uint8_t luma(const uint8_t *rgb)
{
    return (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

static bd_status write_rows(bd_row_sink *sink, const uint8_t *rows, int64_t first, int64_t count,
                            BD_UNUSED nd_context *ctx)
{
    const writer *self = (writer *)sink;
    uint8_t *out = self->out + first * self->width * bd_pixel_channels(self->format);
    const uint8_t *end = rows + count * self->width * BD_RGB;
    if (self->format == BD_PIXELS_RGB) {
        memcpy(out, rows, (size_t)(end - rows));
    } else if (self->format == BD_PIXELS_GREY) {
        for (; rows < end; rows += BD_RGB)
            *out++ = luma(rows);
    } else {
        for (; rows < end; rows += BD_RGB, out += BD_RGB) {
            out[0] = rows[2];
            out[1] = rows[1];
            out[2] = rows[0];
        }
    }
    return BD_OK;
}

bd_status bd_image_read_pixels(const bd_image_file *file, bd_pixel_format format, const nd_array *out,
                               nd_context *ctx)
{
    writer self = {{write_rows}, format, file->width, out->data};
    return bd_image_decode(file, &self.sink, ctx);
}
