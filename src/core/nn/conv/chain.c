#include "core/nn/conv/chain.h"

#include <math.h>
#include <string.h>

#include "core/nn/common/scratch.h"
#include "core/nn/conv/packed.h"
#include "core/nn/pool/kernels.h"
#include "core/profiler/record.h"

enum {
    BAND_FLOATS = 48 << 10, /* between the links; they stay in the second-level cache */
    MIN_PIXELS = 48,        /* in a band, that make it worth reading the weights */
    BANDS_PER_THREAD = 8,   /* with fewer, threads share each link of a band */
    LINE_FLOATS = 16,       /* in a cache line */
};

typedef struct job {
    const nd_link *links;
    size_t last;
    nd_scan scans[ND_MAX_LINKS];  /* of the whole images; only the ends have data */
    int64_t band_lines, bands;    /* of the last link, in one image */
    int64_t starts[ND_MAX_LINKS]; /* of each link's lines in the scratch; the last is its size */
} job;

/* Some lines of one image. */
typedef struct lines {
    float *data;
    int64_t begin, end;
} lines;

static int64_t line_floats(const nd_scan *scan)
{
    return scan->out_size[1] * scan->out_channels;
}

static int64_t lines_under(const nd_scan *scan, int64_t out_lines)
{
    const nd_window *w = &scan->window;
    return (out_lines - 1) * w->stride[0] + (w->size[0] - 1) * w->dilation[0] + 1;
}

static int64_t lay_out(job *j, int64_t band_lines)
{
    int64_t floats[ND_MAX_LINKS];
    for (size_t i = j->last; i > 0; i--) {
        band_lines = BD_MIN(lines_under(&j->scans[i], BD_MAX(band_lines, 1)), j->scans[i].size[0]);
        floats[i - 1] = nd_padded(band_lines * line_floats(&j->scans[i - 1]), LINE_FLOATS);
    }
    for (size_t i = 0; i < j->last; i++)
        j->starts[i + 1] = j->starts[i] + floats[i];
    return j->starts[j->last];
}

/* Each band moves or pads again the lines that it shares with the one above. A dilated window shares many,
 * and only a band as tall as its gaps keeps that in proportion to the work. */
static int64_t fewest_lines(const job *j)
{
    int64_t fewest = bd_ceil_div(MIN_PIXELS, j->scans[j->last].out_size[1]);
    for (size_t i = 0; i <= j->last; i++)
        if (j->scans[i].window.size[0] > 1)
            fewest = BD_MAX(fewest, j->scans[i].window.dilation[0]);
    return fewest;
}

static void cut_bands(job *j)
{
    const int64_t *size = j->scans[j->last].out_size;
    int64_t most = BD_MIN(fewest_lines(j), size[0]);
    while (most < size[0] && lay_out(j, most + 1) <= BAND_FLOATS)
        most++;
    j->bands = bd_ceil_div(size[0], most);
    j->band_lines = bd_ceil_div(size[0], j->bands);
    lay_out(j, j->band_lines);
}

/* Keeps what it holds of [begin, end), and returns the part that is still to be made. */
static lines slide(lines *held, int64_t begin, int64_t end, int64_t floats)
{
    int64_t kept = BD_MAX(held->end - begin, 0);
    if (kept > 0)
        memmove(held->data, held->data + (begin - held->begin) * floats,
                (size_t)(kept * floats) * sizeof(float));
    *held = (lines){held->data, begin, end};
    return (lines){held->data + kept * floats, begin + kept, end};
}

/* Has a link make some lines, after the links before it have made what those read. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bd_status make_lines(const job *j, size_t link, int64_t image, lines wanted, lines *held,
                            bd_error *err)
{
    if (wanted.begin == wanted.end)
        return BD_OK;
    nd_scan band = j->scans[link];
    int64_t height = band.size[0], in_floats = band.size[1] * band.channels;
    int64_t origin = wanted.begin * band.window.stride[0] - band.pads.before[0];
    int64_t begin = BD_MIN(BD_MAX(origin, 0), height);
    int64_t end = BD_MIN(BD_MAX(origin + lines_under(&band, wanted.end - wanted.begin), 0), height);
    if (link == 0) {
        band.x += (image * height + begin) * in_floats;
    } else {
        BD_TRY(make_lines(j, link - 1, image, slide(&held[link - 1], begin, end, in_floats), held, err));
        band.x = held[link - 1].data;
    }
    if (link == j->last)
        band.output =
            nd_output_at(&band.output, (image * band.out_size[0] + wanted.begin) * band.out_size[1], 0);
    else
        band.output.data = wanted.data;
    band.images = 1;
    band.size[0] = end - begin;
    band.out_size[0] = wanted.end - wanted.begin;
    band.pads.before[0] = BD_MAX(-origin, 0);
    const nd_link *own = &j->links[link];
    return own->conv ? nd_conv_run_scan(own->conv, &band, err) : nd_pool_run_scan(own->pooling, &band, err);
}

static bd_status make_bands(const void *context, int64_t begin, int64_t end, void *scratch, bd_error *err)
{
    const job *j = context;
    lines held[ND_MAX_LINKS];
    for (int64_t item = begin; item < end; item++) {
        int64_t first = item % j->bands * j->band_lines;
        for (size_t i = 0; (item == begin || first == 0) && i < j->last; i++)
            held[i] = (lines){(float *)scratch + j->starts[i]};
        lines band = {NULL, first, BD_MIN(first + j->band_lines, j->scans[j->last].out_size[0])};
        BD_TRY(make_lines(j, j->last, item / j->bands, band, held, err));
    }
    return BD_OK;
}

static bd_status run_chain(const nd_link *links, size_t count, const nd_array *x, const nd_array *out,
                           bd_error *err)
{
    if (count < 1 || count > ND_MAX_LINKS)
        return bd_fail(err, BD_INVALID, "a chain cannot have %zu links", count);
    job j = {links, count - 1};
    double work = 0;
    nd_array from = *x;
    for (size_t i = 0; i < count; i++) {
        const nd_link *link = &links[i];
        if ((link->conv && nd_conv_winograd_bytes(link->conv) > 0) || (i < j.last && link->epilogue.residual))
            return bd_fail(err, BD_INVALID, "convolution %zu cannot be a link of a chain", i + 1);
        nd_array to = i == j.last ? *out : nd_borrow(NULL, ND_F32, &link->out_shape);
        BD_TRY(link->conv
                   ? nd_conv_scan(link->conv, &from, &link->pads, &link->epilogue, &to, &j.scans[i], err)
                   : nd_pool_scan(&from, &link->window, &link->pads, &to, &j.scans[i], err));
        work += link->conv ? (double)nd_count(&to) * (double)nd_conv_depth(link->conv) / 16
                           : (double)nd_count(&from) / 2;
        from = to;
    }
    if (nd_count(out) == 0)
        return BD_OK;
    cut_bands(&j);
    int64_t items = j.scans[0].images * j.bands;
    bool enough = items >= (int64_t)BANDS_PER_THREAD * nd_workers_count();
    return nd_parallel_with_scratch(items, enough ? (int64_t)fmin(work / (double)items, INT32_MAX) : 0,
                                    (size_t)j.starts[j.last] * sizeof(float), make_bands, &j, err);
}

bd_status nd_conv_chain(const nd_link *links, size_t count, const nd_array *x, const nd_array *out,
                        nd_context *ctx)
{
    return ND_PROFILED(run_chain(links, count, x, out, ctx->err), ctx, "nn", "conv_chain", .in = {x},
                       .out = out);
}
