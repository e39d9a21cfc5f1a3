#include "image/file.h"

#include <inttypes.h>

#include "core/memory/meter.h"
#include "image/format.h"

typedef struct signature {
    size_t offset, size;
    const char *bytes;
    const bd_image_format *format;
    const char *name; /* of one that has no decoder */
} signature;

#define AT(offset, text) offset, sizeof(text) - 1, text

static const signature signatures[] = {
    {AT(0, "\xff\xd8\xff"), &bd_jpeg_format},
    {AT(0, "\x89PNG"), &bd_png_format},
    {AT(8, "WEBPVP8"), &bd_webp_format},
    {AT(4, "ftypavi"), .name = "AVIF"},
    {AT(4, "ftyphe"), .name = "HEIC"},
    {AT(4, "ftypmif1"), .name = "HEIF"},
    {AT(0, "GIF8"), .name = "GIF"},
    {AT(0, "II*\0"), .name = "TIFF"},
    {AT(0, "MM\0*"), .name = "TIFF"},
    {AT(0, "BM"), .name = "BMP"},
    {AT(0, "\0\0\0\fjP  "), .name = "JPEG 2000"},
    {AT(0, "\xff\x4f\xff\x51"), .name = "JPEG 2000"},
    {AT(0, "\0\0\0\fJXL "), .name = "JPEG XL"},
    {AT(0, "\xff\n"), .name = "JPEG XL"},
};

static const signature *signature_of(nd_string file)
{
    static const signature pnm = {.name = "PNM"};
    /* Text is never taken for one of the others. */
    if (file.size && (*file.bytes == '{' || *file.bytes == '[' || *file.bytes == '"'))
        return NULL;
    for (const signature *each = signatures; each < signatures + BD_COUNT(signatures); each++)
        if (file.size >= each->offset + each->size &&
            memcmp(file.bytes + each->offset, each->bytes, each->size) == 0)
            return each;
    return file.size > 2 && file.bytes[0] == 'P' && file.bytes[1] >= '1' && file.bytes[1] <= '7' ? &pnm
                                                                                                 : NULL;
}

bool bd_image_is_file(nd_string bytes)
{
    return signature_of(bytes);
}

bd_status bd_image_open(nd_string bytes, bd_image_file *out, bd_error *err)
{
    const signature *found = signature_of(bytes);
    if (!found)
        return bd_fail(err, BD_INVALID, "expected a JPEG, PNG or WebP file, but got %s",
                       bytes.size ? "bytes that begin as no image does" : "no bytes");
    if (!found->format)
        return bd_fail(err, BD_UNSUPPORTED,
                       "the format %s is not supported; convert the image to JPEG, PNG or WebP", found->name);
    *out = (bd_image_file){found->format, (const uint8_t *)bytes.bytes, bytes.size};
    return found->format->open(out, err);
}

bd_status bd_image_set_size(bd_image_file *file, int64_t width, int64_t height, bool is_held_whole,
                            bd_error *err)
{
    if (width < 1 || height < 1)
        return bd_image_corrupt(file, "it has no pixels", err);
    if (width > BD_LONGEST_SIDE || height > BD_LONGEST_SIDE || width * height > BD_MOST_PIXELS)
        return bd_fail(err, BD_TOO_LARGE,
                       "the image has %" PRId64 " by %" PRId64
                       " pixels, but may have %d in all and %d on a side; scale it down",
                       width, height, BD_MOST_PIXELS, BD_LONGEST_SIDE);
    file->width = width;
    file->height = height;
    file->scratch_bytes = (size_t)(width * BD_RGB * (is_held_whole ? height : BD_MIN(height, BD_BAND_ROWS)));
    return BD_OK;
}

bd_status bd_image_truncated(const bd_image_file *file, bd_error *err)
{
    return bd_fail(err, BD_INVALID, "the %s file is truncated: it ends after %zu bytes; send it whole",
                   file->format->name, file->size);
}

bd_status bd_image_corrupt(const bd_image_file *file, const char *fault, bd_error *err)
{
    return bd_fail(err, BD_INVALID, "the %s file is corrupt: %s", file->format->name, fault);
}

bd_status bd_image_deliver(const bd_image_file *file, const uint8_t *rows, int64_t first, int64_t count,
                           bd_row_sink *sink, nd_context *ctx)
{
    for (int64_t done = 0; done < count; done += BD_BAND_ROWS) {
        BD_TRY(nd_check_cancelled(ctx));
        BD_TRY(sink->take(sink, rows + done * file->width * BD_RGB, first + done,
                          BD_MIN(count - done, BD_BAND_ROWS), ctx));
    }
    return BD_OK;
}

bd_status bd_image_decode(const bd_image_file *file, bd_row_sink *sink, nd_context *ctx)
{
    nd_meter *meter = nd_meter_current();
    if (meter && !nd_meter_add(meter, file->library_bytes))
        return bd_no_memory(ctx->err);
    nd_buffer *scratch = NULL;
    bd_status status = nd_buffer_new(file->scratch_bytes, &scratch, ctx->err);
    if (status == BD_OK)
        status = file->format->decode(file, nd_buffer_data(scratch), sink, ctx);
    nd_buffer_release(scratch);
    if (meter)
        nd_meter_subtract(meter, file->library_bytes);
    return status;
}
