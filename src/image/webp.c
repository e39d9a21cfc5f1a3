/* WebP, through libwebp. */
#include <webp/decode.h>

#include "image/format.h"

enum {
    RIFF_HEADER = 12,
    CHUNK_HEADER = 8,
    LOSSY = 1,          /* as a bitstream's `format` */
    LOSSLESS_PIXEL = 5, /* bytes that the library holds for each, as it does for alpha */
    COLUMN_BYTES = 128, /* and for each column in any case */
    TABLE_BYTES = 1 << 20,
    STEP_BYTES = 16 << 10, /* of the file, between yield points */
};

static bd_status open_webp(bd_image_file *file, bd_error *err)
{
    size_t end = CHUNK_HEADER + (size_t)bd_read_number(file->bytes + 4, 4, false);
    WebPBitstreamFeatures features;
    VP8StatusCode code = WebPGetFeatures(file->bytes, file->size, &features);
    if (end > file->size || code == VP8_STATUS_NOT_ENOUGH_DATA)
        return bd_image_truncated(file, err);
    if (code != VP8_STATUS_OK)
        return bd_image_corrupt(file, "its header is damaged", err);
    if (features.has_animation)
        return bd_fail(err, BD_UNSUPPORTED, "animated WebP is not supported; send one frame");
    BD_TRY(bd_image_set_size(file, features.width, features.height, true, err));
    bd_orientations orientations = {0};
    for (size_t at = RIFF_HEADER, size; at + CHUNK_HEADER <= end; at += CHUNK_HEADER + size + size % 2) {
        const uint8_t *chunk = file->bytes + at;
        size = bd_read_number(chunk + 4, 4, false);
        if (size > end - at - CHUNK_HEADER)
            return bd_image_truncated(file, err);
        if (bd_begins_with(chunk, 4, "EXIF"))
            bd_orientations_read_exif(&orientations, chunk + CHUNK_HEADER, size);
        else if (bd_begins_with(chunk, 4, "XMP "))
            bd_orientations_read_xmp(&orientations, chunk + CHUNK_HEADER, size);
    }
    file->orientation = bd_orientations_choose(orientations);
    bool holds_pixels = features.format != LOSSY || features.has_alpha;
    file->library_bytes =
        TABLE_BYTES +
        (size_t)(file->width * (COLUMN_BYTES + (holds_pixels ? file->height * LOSSLESS_PIXEL : 0)));
    return BD_OK;
}

BD_DEFINE_CLEANUP(WebPIDecoder, WebPIDelete)

static bd_status decode_webp(const bd_image_file *file, uint8_t *rows, bd_row_sink *sink, nd_context *ctx)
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

const bd_image_format bd_webp_format = {"WebP", open_webp, decode_webp};
