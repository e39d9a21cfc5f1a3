/* JPEG, through libjpeg-turbo. */
#include <setjmp.h>
#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>

#include "image/format.h"

enum {
    MOST_SCANS = 64, /* each may pass over the whole image, and encoders write about ten */
    CMYK = 4,
    TABLE_BYTES = 256 << 10, /* that the library holds for any image */
    ROWS_HELD = 48,          /* of each component, to upsample from */
};

enum {
    SOF_BASELINE = 0xc0,
    SOF_PROGRESSIVE = 0xc2,
    DHT = 0xc4,
    SOF_ARITHMETIC = 0xc9,
    DAC = 0xcc,
    SOF_LAST = 0xcf,
    SOI = 0xd8,
    SOS = 0xda,
    APP1 = 0xe1,
};

typedef struct outline {
    int components, scans;
    bool is_held_whole; /* as coefficients, since no one scan has all of a block */
    int64_t samples;    /* in whole blocks */
    bd_orientations orientations;
} outline;

static bd_status read_frame(bd_image_file *file, int marker, const uint8_t *frame, size_t size, outline *out,
                            bd_error *err)
{
    if (size < 6 || size < 6 + 3U * frame[5] || out->components)
        return bd_image_corrupt(file, "its frame header is damaged", err);
    const char *oddity = marker >= SOF_ARITHMETIC   ? "arithmetic coding"
                         : marker > SOF_PROGRESSIVE ? "lossless or hierarchical coding"
                         : frame[0] != 8            ? "samples that are not of 8 bits"
                                                    : NULL;
    if (oddity)
        return bd_fail(err, BD_UNSUPPORTED, "JPEG with %s is not supported; save the image again", oddity);
    BD_TRY(bd_image_set_size(file, bd_read_number(frame + 3, 2, true), bd_read_number(frame + 1, 2, true),
                             false, err));
    out->components = frame[5];
    out->is_held_whole = marker == SOF_PROGRESSIVE;
    int64_t across = 1, down = 1, blocks = 0; /* of a unit */
    for (int i = 0; i < out->components; i++) {
        int64_t own_across = frame[7 + 3 * i] >> 4, own_down = frame[7 + 3 * i] & 15;
        across = BD_MAX(across, own_across);
        down = BD_MAX(down, own_down);
        blocks += own_across * own_down;
    }
    out->samples = bd_ceil_div(file->width, across * DCTSIZE) * bd_ceil_div(file->height, down * DCTSIZE) *
                   blocks * DCTSIZE2;
    return BD_OK;
}

static bd_status read_segment(bd_image_file *file, int marker, const uint8_t *segment, size_t size,
                              outline *out, bd_error *err)
{
    if (marker >= SOF_BASELINE && marker <= SOF_LAST && marker != DHT && marker != DAC)
        return read_frame(file, marker, segment, size, out, err);
    if (marker == APP1 && !out->scans && bd_begins_with(segment, size, "Exif"))
        bd_orientations_read_exif(&out->orientations, segment, size);
    if (marker == APP1 && !out->scans && bd_begins_with(segment, size, "http://ns.adobe.com/xap/1.0/"))
        bd_orientations_read_xmp(&out->orientations, segment, size);
    if (marker != SOS)
        return BD_OK;
    if (!out->components || !size)
        return bd_image_corrupt(file, "a scan comes before its header", err);
    out->is_held_whole |= segment[0] < out->components;
    if (++out->scans > MOST_SCANS)
        return bd_fail(err, BD_TOO_LARGE, "the JPEG file has more than %d scans; save it again", MOST_SCANS);
    return BD_OK;
}

/* Up to the end of the first image. Phones put depth maps and videos behind that. */
static bd_status read_outline(bd_image_file *file, outline *out, bd_error *err)
{
    const uint8_t *at = file->bytes + 2, *end = file->bytes + file->size;
    while ((at = memchr(at, 0xff, (size_t)(end - at))) && ++at < end) {
        int marker = *at;
        if (marker == JPEG_EOI)
            return out->scans ? BD_OK : bd_image_corrupt(file, "it has no scan", err);
        if (marker <= 1 || marker == 0xff || (marker >= JPEG_RST0 && marker <= SOI))
            continue; /* these have no segment */
        size_t size = end - at > 2 ? bd_read_number(at + 1, 2, true) : SIZE_MAX;
        if (size >= (size_t)(end - at))
            break;
        size = BD_MAX(size, 2);
        BD_TRY(read_segment(file, marker, at + 3, size - 2, out, err));
        at += 1 + size;
    }
    return bd_image_truncated(file, err);
}

static bd_status open_jpeg(bd_image_file *file, bd_error *err)
{
    outline found = {0};
    BD_TRY(read_outline(file, &found, err));
    if ((size_t)found.samples / DCTSIZE2 > 8 * file->size) /* a block takes a bit at least */
        return bd_image_truncated(file, err);
    file->orientation = bd_orientations_choose(found.orientations);
    file->scratch_bytes += (size_t)file->width; /* a last row of CMYK */
    file->library_bytes = TABLE_BYTES + (size_t)file->width * CMYK * ROWS_HELD +
                          (found.is_held_whole ? (size_t)found.samples * sizeof(JCOEF) : 0);
    return BD_OK;
}

typedef struct decoder {
    struct jpeg_decompress_struct jpeg; /* first, so that callbacks can cast it back */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf failure; /* with the status in ctx->err */
    const bd_image_file *file;
    nd_context *ctx;
} decoder;

static void fail(j_common_ptr jpeg)
{
    decoder *self = (decoder *)jpeg;
    char message[JMSG_LENGTH_MAX];
    self->errors.format_message(jpeg, message);
    bd_error *err = self->ctx->err;
    err->status = self->errors.msg_code == JERR_OUT_OF_MEMORY ? bd_no_memory(err)
                                                              : bd_image_corrupt(self->file, message, err);
    longjmp(self->failure, 1);
}

/* After most warnings the library would make up pixels. Cameras' files cause the others. */
static void judge_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM &&
        code != JWRN_NOT_SEQUENTIAL)
        fail(jpeg);
}

static void pause_between_rows(j_common_ptr jpeg)
{
    decoder *self = (decoder *)jpeg;
    if (nd_check_cancelled(self->ctx) != BD_OK)
        longjmp(self->failure, 1);
}

/* In place. The inks are taken as inverted, as Adobe's programs write them. */
static void convert_cmyk(uint8_t *row, int64_t width)
{
    for (int64_t x = 0; x < width; x++) {
        int light = row[x * CMYK + 3];
        for (int c = 0; c < BD_RGB; c++)
            row[x * BD_RGB + c] = (uint8_t)(light - ((255 - row[x * CMYK + c]) * light + 127) / 255);
    }
}

static bd_status read_rows(decoder *self, uint8_t *band, bd_row_sink *sink)
{
    const bd_image_file *file = self->file;
    struct jpeg_decompress_struct *jpeg = &self->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &self->progress;
    jpeg_mem_src(jpeg, file->bytes, file->size);
    jpeg_read_header(jpeg, TRUE);
    if (jpeg->image_width != file->width || jpeg->image_height != file->height)
        return bd_image_corrupt(file, "it gives two sizes", self->ctx->err);
    jpeg->out_color_space = jpeg->num_components == CMYK ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    for (int64_t first = 0; first < file->height; first += BD_BAND_ROWS) {
        int64_t count = BD_MIN(file->height - first, BD_BAND_ROWS);
        for (int64_t y = 0; y < count; y++) {
            JSAMPROW row = band + y * file->width * BD_RGB;
            jpeg_read_scanlines(jpeg, &row, 1);
            if (jpeg->out_color_space == JCS_CMYK)
                convert_cmyk(row, file->width);
        }
        BD_TRY(bd_image_deliver(file, band, first, count, sink, self->ctx));
    }
    return BD_OK;
}

static bd_status catch_failure(decoder *self, uint8_t *band, bd_row_sink *sink)
{
    if (setjmp(self->failure))
        return self->ctx->err->status;
    return read_rows(self, band, sink);
}

static bd_status decode_jpeg(const bd_image_file *file, uint8_t *band, bd_row_sink *sink, nd_context *ctx)
{
    decoder self = {.progress.progress_monitor = pause_between_rows, .file = file, .ctx = ctx};
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = fail;
    self.errors.emit_message = judge_message;
    bd_status status = catch_failure(&self, band, sink);
    jpeg_destroy_decompress(&self.jpeg);
    return status;
}

const bd_image_format bd_jpeg_format = {"JPEG", open_jpeg, decode_jpeg};
