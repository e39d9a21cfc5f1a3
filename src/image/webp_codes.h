/* src/image/webp_codes.h: how many groups of prefix codes a lossless WebP stream has (RFC 9649, section 3).
 * libwebp builds kilobytes of tables for each, which may take 20 bits of the file, and has no limit that a
 * caller can set. Private to src/image. */
#pragma once

#include "image/file.h"

/* `stream` begins with the transforms, and has the pixels or the alpha of `file`. Yields, and stops on
 * cancellation. */
BD_MUST_USE bd_status bd_webp_count_groups(const bd_image_file *file, const uint8_t *stream, size_t size,
                                           size_t *out, nd_context *ctx);
