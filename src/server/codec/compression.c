#include "server/codec/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/util.h"

enum {
    STEP = 64 << 10,
    WITH_GZIP_WRAPPER = 16, /* added to the window's bits */
    WITH_EITHER_WRAPPER = 32,
    MEMORY_LEVEL = 8,
};

/* Runs zlib over the start of *rest, for at most STEP bytes of output. */
static int advance(z_stream *stream, int (*run)(z_stream *, int), int at_end, nd_string *rest, bd_bytes *out)
{
    stream->next_out = (Bytef *)bd_bytes_room(out, STEP);
    if (!stream->next_out)
        return Z_MEM_ERROR;
    uInt given = (uInt)BD_MIN(rest->size, UINT_MAX);
    stream->avail_out = STEP;
    stream->next_in = (const Bytef *)rest->bytes;
    stream->avail_in = given;
    int result = run(stream, given == rest->size ? at_end : Z_NO_FLUSH);
    *rest = (nd_string){(const char *)stream->next_in, rest->size - (given - stream->avail_in)};
    out->size += STEP - stream->avail_out;
    return result;
}

static bd_status inflate_all(z_stream *stream, bd_reservation *memory, nd_string rest, size_t limit,
                             bd_bytes *out, bd_error *err)
{
    int result = Z_OK;
    while (result == Z_OK) {
        size_t before = out->size;
        result = advance(stream, inflate, Z_NO_FLUSH, &rest, out);
        if (stream->total_out > limit)
            return bd_fail(err, BD_TOO_LARGE,
                           "the request is too large once inflated: max_request_size allows %zu bytes",
                           limit);
        BD_TRY(bd_reserve(memory, out->size - before, err));
    }
    if (result == Z_MEM_ERROR)
        return bd_no_memory(err);
    if (result != Z_STREAM_END)
        return bd_fail(err, BD_INVALID, "cannot inflate the request: %s",
                       stream->msg ? stream->msg : "it ends too early");
    return rest.size ? bd_fail(err, BD_INVALID, "%zu bytes follow the compressed data", rest.size) : BD_OK;
}

bd_status bd_inflate(bd_reservation *memory, nd_string bytes, size_t limit, bd_bytes *out, bd_error *err)
{
    z_stream stream = {0};
    if (inflateInit2(&stream, MAX_WBITS + WITH_EITHER_WRAPPER) != Z_OK)
        return bd_no_memory(err);
    bd_status status = inflate_all(&stream, memory, bytes, limit, out, err);
    inflateEnd(&stream);
    return status;
}

bd_status bd_deflate(nd_string bytes, bd_encoding encoding, bd_bytes *out, bd_error *err)
{
    z_stream stream = {0};
    int bits = MAX_WBITS + (encoding == BD_GZIP ? WITH_GZIP_WRAPPER : 0);
    int result = deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, bits, MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    while (result == Z_OK)
        result = advance(&stream, deflate, Z_FINISH, &bytes, out);
    deflateEnd(&stream);
    return result == Z_STREAM_END ? BD_OK : bd_no_memory(err);
}
