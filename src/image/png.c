/* PNG, through libspng. It is shown only the chunks that hold pixels, so it inflates no text or profile. */
#include <spng.h>

#include "image/format.h"

enum {
    SIGNATURE_BYTES = 8,
    CHUNK_FRAME = 12, /* its length, type and checksum */
    HEADER_BYTES = 13,
    BEST_DEFLATION = 1032,
    WIDEST_PIXEL = 8,
    ROWS_HELD = 3,
    TABLE_BYTES = 128 << 10,
};

typedef struct chunk {
    const uint8_t *type, *data;
    size_t size, end;
} chunk;

/* False unless it is there whole. */
static bool read_chunk(const bd_image_file *file, size_t at, chunk *out)
{
    if (file->size < at + CHUNK_FRAME)
        return false;
    size_t size = bd_read_number(file->bytes + at, 4, true);
    *out = (chunk){file->bytes + at + 4, file->bytes + at + 8, size, at + CHUNK_FRAME + size};
    return out->end <= file->size;
}

static bool is_type(const chunk *part, const char *type)
{
    return bd_begins_with(part->type, 4, type);
}

static bool is_interlaced(const bd_image_file *file)
{
    return file->bytes[SIGNATURE_BYTES + 8 + HEADER_BYTES - 1];
}

static bd_status open_png(bd_image_file *file, bd_error *err)
{
    chunk part;
    if (!bd_begins_with(file->bytes, file->size, "\x89PNG\r\n\x1a\n") && file->size >= SIGNATURE_BYTES)
        return bd_image_corrupt(file, "its line ends were changed, as if it were text", err);
    if (!read_chunk(file, SIGNATURE_BYTES, &part))
        return bd_image_truncated(file, err);
    if (!is_type(&part, "IHDR") || part.size != HEADER_BYTES)
        return bd_image_corrupt(file, "it does not begin with a header", err);
    BD_TRY(bd_image_set_size(file, bd_read_number(part.data, 4, true), bd_read_number(part.data + 4, 4, true),
                             is_interlaced(file), err));
    size_t least_inflated = (size_t)(file->width * file->height) * part.data[8] / 8, deflated = 0;
    bd_orientations orientations = {0};
    while (!is_type(&part, "IEND")) {
        if (!read_chunk(file, part.end, &part))
            return bd_image_truncated(file, err);
        if (is_type(&part, "IDAT"))
            deflated += part.size;
        else if (is_type(&part, "eXIf"))
            bd_orientations_read_exif(&orientations, part.data, part.size);
        else if (is_type(&part, "iTXt") && bd_begins_with(part.data, part.size, "XML:com.adobe.xmp"))
            bd_orientations_read_xmp(&orientations, part.data, part.size);
    }
    if (least_inflated > deflated * BEST_DEFLATION)
        return bd_image_corrupt(file, "it has too little data for its size", err);
    file->orientation = bd_orientations_choose(orientations);
    file->library_bytes = TABLE_BYTES + (size_t)file->width * WIDEST_PIXEL * ROWS_HELD;
    return BD_OK;
}

typedef struct source {
    const bd_image_file *file;
    size_t at, end; /* of what is left of the chunk that is being read */
} source;

static int read_critical_chunks(BD_UNUSED spng_ctx *png, void *context, void *out, size_t size)
{
    source *self = context;
    for (size_t done = 0; done < size;) {
        for (chunk next; self->at == self->end;) {
            if (!read_chunk(self->file, self->at, &next))
                return SPNG_IO_EOF;
            self->end = next.end;
            self->at = *next.type & 0x20 ? next.end : self->at; /* a small letter marks the others */
        }
        size_t step = BD_MIN(size - done, self->end - self->at);
        memcpy((uint8_t *)out + done, self->file->bytes + self->at, step);
        done += step;
        self->at += step;
    }
    nd_yield();
    return 0;
}

BD_DEFINE_AUTO(spng_ctx)

static bd_status decode_png(const bd_image_file *file, uint8_t *rows, bd_row_sink *sink, nd_context *ctx)
{
    BD_AUTO(spng_ctx) png = spng_ctx_new(0);
    if (!png)
        return bd_no_memory(ctx->err);
    source from = {file, 0, SIGNATURE_BYTES};
    int error = spng_set_png_stream(png, read_critical_chunks, &from);
    error = error ? error : spng_decode_image(png, NULL, 0, SPNG_FMT_RGB8, SPNG_DECODE_PROGRESSIVE);
    int64_t row_bytes = file->width * BD_RGB, first = 0; /* of the rows that are held */
    for (struct spng_row_info info; !error && !(error = spng_get_row_info(png, &info));) {
        BD_TRY(nd_check_cancelled(ctx));
        if (!is_interlaced(file) && info.row_num - first == BD_BAND_ROWS) {
            BD_TRY(bd_image_deliver(file, rows, first, BD_BAND_ROWS, sink, ctx));
            first += BD_BAND_ROWS;
        }
        error = spng_decode_row(png, rows + (info.row_num - first) * row_bytes, (size_t)row_bytes);
    }
    if (error == SPNG_EOI)
        return bd_image_deliver(file, rows, first, file->height - first, sink, ctx);
    return error == SPNG_EMEM ? bd_no_memory(ctx->err)
                              : bd_image_corrupt(file, spng_strerror(error), ctx->err);
}

const bd_image_format bd_png_format = {"PNG", open_png, decode_png};
