/* WebP, through libwebp. */
#include <webp/decode.h>

#include "core/memory/meter.h"
#include "image/format.h"
#include "image/webp_codes.h"

enum {
    RIFF_HEADER = 12,
    CHUNK_HEADER = 8,
    LOSSY = 1,          /* as a bitstream's `format` */
    LOSSLESS_PIXEL = 5, /* bytes that the library holds for each, as it does for alpha */
    COLUMN_BYTES = 128, /* and for each column in any case */
    TABLE_BYTES = 1 << 20,
    STEP_BYTES = 16 << 10, /* of the file, between yield points */
    LOSSLESS_HEADER = 5,
    MOST_GROUPS = 4096,     /* of prefix codes; libwebp writes up to 2,600 */
    GROUP_BYTES = 20 << 10, /* the most that it holds for one */
};

/* The library reads pixels on past the end of their chunk. Returns whether they have been reached. */
static bool note_lossless(bd_image_file *file, const uint8_t *chunk, size_t size)
{
    const char *data = (const char *)chunk + CHUNK_HEADER;
    size_t rest = file->size - (size_t)(chunk + CHUNK_HEADER - file->bytes);
    if (bd_begins_with(chunk, 4, "ALPH"))
        file->lossless = size && (*data & 3) == 1 ? (nd_string){data + 1, size - 1} : (nd_string){0};
    if (!bd_begins_with(chunk, 4, "VP8L") || rest < LOSSLESS_HEADER)
        return bd_begins_with(chunk, 4, "VP8 ");
    file->lossless = (nd_string){data + LOSSLESS_HEADER, rest - LOSSLESS_HEADER};
    return true;
}

static bd_status open_webp(bd_image_file *file, bd_error *err)
{
    size_t end = CHUNK_HEADER + (size_t)bd_read_number(file->bytes + 4, 4, false);
    WebPBitstreamFeatures features;
    VP8StatusCode code = WebPGetFeatures(file->bytes, file->size, &features);
    if (end > file->size || code == VP8_STATUS_NOT_ENOUGH_DATA)
        return bd_image_truncated(file, err);
    if (code != VP8_STATUS_OK || !bd_begins_with(file->bytes, file->size, "RIFF"))
        return bd_image_corrupt(file, "its header is damaged", err);
    if (features.has_animation)
        return bd_fail(err, BD_UNSUPPORTED, "animated WebP is not supported; send one frame");
    BD_TRY(bd_image_set_size(file, features.width, features.height, true, err));
    bd_orientations orientations = {0};
    bool has_pixels = false;
    for (size_t at = RIFF_HEADER, size; at + CHUNK_HEADER <= end; at += CHUNK_HEADER + size + size % 2) {
        const uint8_t *chunk = file->bytes + at;
        size = bd_read_number(chunk + 4, 4, false);
        if (size > end - at - CHUNK_HEADER)
            return bd_image_truncated(file, err);
        has_pixels = has_pixels || note_lossless(file, chunk, size);
        if (bd_begins_with(chunk, 4, "EXIF"))
            bd_orientations_read_exif(&orientations, chunk + CHUNK_HEADER, size);
        else if (bd_begins_with(chunk, 4, "XMP "))
            bd_orientations_read_xmp(&orientations, chunk + CHUNK_HEADER, size);
    }
    if (!has_pixels)
        return bd_image_corrupt(file, "it has no pixels", err);
    file->orientation = bd_orientations_choose(orientations);
    bool holds_pixels = features.format != LOSSY || features.has_alpha;
    file->library_bytes =
        TABLE_BYTES +
        (size_t)(file->width * (COLUMN_BYTES + (holds_pixels ? file->height * LOSSLESS_PIXEL : 0)));
    return BD_OK;
}

BD_DEFINE_CLEANUP(WebPIDecoder, WebPIDelete)

static bd_status read_rows(const bd_image_file *file, uint8_t *rows, bd_row_sink *sink, nd_context *ctx)
{
    BD_AUTO(WebPIDecoder) webp = WebPINewRGB(MODE_RGB, rows, file->scratch_bytes, (int)file->width * BD_RGB);
    VP8StatusCode code = webp ? VP8_STATUS_SUSPENDED : VP8_STATUS_OUT_OF_MEMORY;
    /* The library reads a header again from its start until it has all of it, so the steps grow. */
    for (size_t shown = 0; code == VP8_STATUS_SUSPENDED && shown < file->size;) {
        BD_TRY(nd_check_cancelled(ctx));
        shown += BD_MIN(file->size - shown, BD_MAX(STEP_BYTES, shown / 32));
        code = WebPIUpdate(webp, file->bytes, shown);
    }
    if (code == VP8_STATUS_OUT_OF_MEMORY)
        return bd_no_memory(ctx->err);
    if (code != VP8_STATUS_OK)
        return bd_image_corrupt(file, "its pixels cannot be decoded", ctx->err);
    return bd_image_deliver(file, rows, 0, file->height, sink, ctx);
}

static bd_status decode_webp(const bd_image_file *file, uint8_t *rows, bd_row_sink *sink, nd_context *ctx)
{
    size_t groups = 0;
    if (file->lossless.bytes)
        BD_TRY(bd_webp_count_groups(file, (const uint8_t *)file->lossless.bytes, file->lossless.size, &groups,
                                    ctx));
    if (groups > MOST_GROUPS)
        return bd_fail(ctx->err, BD_TOO_LARGE,
                       "the WebP file has more than %d groups of prefix codes; save it again", MOST_GROUPS);
    size_t more = groups * GROUP_BYTES - BD_MIN(groups * GROUP_BYTES, TABLE_BYTES);
    nd_meter *meter = nd_meter_current();
    if (meter && !nd_meter_add(meter, more))
        return bd_no_memory(ctx->err);
    bd_status status = read_rows(file, rows, sink, ctx);
    if (meter)
        nd_meter_subtract(meter, more);
    return status;
}

const bd_image_format bd_webp_format = {"WebP", open_webp, decode_webp};
