/* src/server/codec/compression.h: gzip and deflate, for HTTP's bodies and gRPC's messages. Any thread. */
#pragma once

#include "serving/infer/infer.h"

typedef enum bd_encoding {
    BD_IDENTITY,
    BD_GZIP,
    BD_DEFLATE, /* in zlib's wrapper */
} bd_encoding;

/* Adds either kind, inflated, to `out`, and counts it in `memory` as it appears. BD_TOO_LARGE past
 * `limit` bytes. The caller releases *out whatever happens. */
BD_MUST_USE bd_status bd_inflate(bd_reservation *memory, nd_string bytes, size_t limit, bd_bytes *out,
                                 bd_error *err);

/* Adds `bytes`, compressed, to `out`. */
BD_MUST_USE bd_status bd_deflate(nd_string bytes, bd_encoding encoding, bd_bytes *out, bd_error *err);
