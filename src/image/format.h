/* src/image/format.h: what each format's file provides, and what they share. Private to src/image. */
#pragma once

#include <string.h>

#include "base/util.h"
#include "image/file.h"

struct bd_image_format {
    const char *name;

    /* Sets the fields after `size`, and calls bd_image_set_size as soon as it can. */
    bd_status (*open)(bd_image_file *file, bd_error *err);

    /* `scratch` has file->scratch_bytes. */
    bd_status (*decode)(const bd_image_file *file, uint8_t *scratch, bd_row_sink *sink, nd_context *ctx);
};

extern const bd_image_format bd_jpeg_format, bd_png_format, bd_webp_format;

/* Checks it against the limits. The scratch is then one band, or the whole image if `is_held_whole`. */
BD_MUST_USE bd_status bd_image_set_size(bd_image_file *file, int64_t width, int64_t height,
                                        bool is_held_whole, bd_error *err);

/* Both give BD_INVALID. */
BD_MUST_USE bd_status bd_image_truncated(const bd_image_file *file, bd_error *err);
BD_MUST_USE bd_status bd_image_corrupt(const bd_image_file *file, const char *fault, bd_error *err);

/* Gives the sink any number of rows, a band at a time. */
BD_MUST_USE bd_status bd_image_deliver(const bd_image_file *file, const uint8_t *rows, int64_t first,
                                       int64_t count, bd_row_sink *sink, nd_context *ctx);

/* What a file's metadata say; 0 where they say nothing. Damaged metadata are passed over. */
typedef struct bd_orientations {
    int exif, xmp;
} bd_orientations;

void bd_orientations_read_exif(bd_orientations *found, const uint8_t *exif, size_t size);
void bd_orientations_read_xmp(bd_orientations *found, const uint8_t *xmp, size_t size);
int bd_orientations_choose(bd_orientations found);

static inline bool bd_begins_with(const uint8_t *bytes, size_t size, const char *text)
{
    return size >= strlen(text) && memcmp(bytes, text, strlen(text)) == 0;
}

static inline uint32_t bd_read_number(const uint8_t *bytes, int size, bool is_big_endian)
{
    uint32_t number = 0;
    for (int i = 0; i < size; i++)
        number = number << 8 | bytes[is_big_endian ? i : size - 1 - i];
    return number;
}
