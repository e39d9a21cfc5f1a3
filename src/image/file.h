/* src/image/file.h: decodes JPEG, PNG and WebP files to rows of RGB bytes, as Pillow's convert("RGB") gives
 * them: alpha is dropped, and colour profiles are ignored. Safe from any thread. */
#pragma once

#include "base/text.h"
#include "core/array/context.h"

enum {
    BD_MOST_PIXELS = 1 << 28,
    BD_LONGEST_SIDE = 65535,
    BD_RGB = 3,        /* bytes of a pixel */
    BD_BAND_ROWS = 32, /* the most that a sink is given at once */
};

typedef struct bd_image_format bd_image_format;

/* What is known of a file before any pixel is decoded. It borrows the file's bytes. */
typedef struct bd_image_file {
    const bd_image_format *format;
    const uint8_t *bytes;
    size_t size;
    int64_t width, height; /* as stored */
    int orientation;       /* EXIF's, from 1 to 8 */
    size_t scratch_bytes;  /* that decoding takes from the allocator */
    size_t library_bytes;  /* and about what the library takes beside that */
    nd_string lossless;    /* a WebP's lossless stream, of its pixels or its alpha, from the transforms on */
} bd_image_file;

/* Embed one in what takes the pixels. */
typedef struct bd_row_sink {
    /* Gets every row once, from the top and as stored: `count` dense ones, of which the first is `first`. */
    bd_status (*take)(struct bd_row_sink *self, const uint8_t *rows, int64_t first, int64_t count,
                      nd_context *ctx);
} bd_row_sink;

/* Whether it begins as an image file does, in a format that can be decoded or in one that cannot. */
bool bd_image_is_file(nd_string bytes);

/* Checks the file's structure in one pass, with no allocation. BD_TOO_LARGE past the limits above,
 * BD_UNSUPPORTED for another format, and BD_INVALID for a file that is cut short. */
BD_MUST_USE bd_status bd_image_open(nd_string bytes, bd_image_file *out, bd_error *err);

/* Yields, stops on cancellation, and counts all its memory in the thread's meter. BD_INVALID if the pixels
 * turn out to be corrupt. */
BD_MUST_USE bd_status bd_image_decode(const bd_image_file *file, bd_row_sink *sink, nd_context *ctx);
