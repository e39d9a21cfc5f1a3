/* Depthwise convolution of bytes. A tile of outputs is made for one vector of channels at a time, from a copy
 * of its inputs in which each lane holds some neighbours along the width, so that one instruction takes
 * several taps. */
#include <string.h>

#include "core/nn/bytes/kernels.h"
#include "core/nn/common/checks.h"
#include "core/nn/common/scratch.h"
#include "core/nn/quantize/quantize.h"
#include "core/profiler/record.h"

enum {
    ALIGNMENT = _Alignof(nd_byte_filters),
    TILE_BYTES = 24 << 10, /* of that copy, so that it stays in the first-level cache */
    TILE_CHANNELS = 256,
    MOST_STRIDE = 4,
    MOST_SPREAD = 16, /* of a dilated window's area over its taps; beyond it the copy costs too much */
};

static int64_t extent_of(const nd_window *window, int axis)
{
    return (window->size[axis] - 1) * window->dilation[axis] + 1;
}

bool nd_byte_filters_pay(int64_t channels, const nd_window *window)
{
    bd_error ignored;
    if (nd_isa_current() < ND_ISA_AVX2 || channels < nd_filters_current()->lanes / 2 ||
        nd_check_window(window, &ignored) != BD_OK)
        return false;
    int64_t taps = window->size[0] * window->size[1];
    return taps <= ND_MOST_FILTER_TAPS && BD_MAX(window->stride[0], window->stride[1]) <= MOST_STRIDE &&
           extent_of(window, 0) * extent_of(window, 1) <= MOST_SPREAD * taps;
}

size_t nd_byte_filters_bytes(int64_t channels, const nd_window *window)
{
    int64_t rows = ND_FILTER_WORDS + window->size[0] * bd_ceil_div(window->size[1], 2);
    return sizeof(nd_byte_filters) + (size_t)(rows * nd_padded(channels, ALIGNMENT / 4)) * sizeof(int32_t);
}

static int32_t centred_weight(const nd_filter_source *source, int64_t channel, int64_t tap)
{
    const nd_array *zero_points = source->zero_points;
    return nd_zero_point_at(source->weights,
                            channel * source->window.size[0] * source->window.size[1] + tap) -
           nd_zero_point_at(zero_points, zero_points ? channel % nd_count(zero_points) : 0);
}

static bool fit_signed_bytes(const nd_filter_source *source, int64_t channels, int64_t taps)
{
    for (int64_t i = 0; i < channels * taps; i++) {
        int32_t weight = centred_weight(source, i / taps, i % taps);
        if (weight < INT8_MIN || weight > INT8_MAX)
            return false;
    }
    return true;
}

static void pack_channel(const nd_filter_source *source, int64_t channel, nd_byte_filters *f)
{
    const int64_t *size = f->window.size;
    int64_t lanes = f->kernels->lanes, bits = 32 / f->terms;
    int32_t *lane =
        f->rows + channel / lanes * lanes * (ND_FILTER_WORDS + size[0] * f->words_across) + channel % lanes;
    for (int64_t tap = 0; tap < size[0] * size[1]; tap++) {
        int32_t weight = centred_weight(source, channel, tap);
        int64_t x = tap % size[1], word = ND_FILTER_WORDS + tap / size[1] * f->words_across + x / f->terms;
        lane[word * lanes] |= (int32_t)(((uint32_t)weight & ((1U << bits) - 1)) << x % f->terms * bits);
        lane[ND_FILTER_OFFSET * lanes] -= weight * f->input.zero_point;
    }
    float step = f->activation.after.scale;
    float factor = nd_floats_of(source->scales)[channel % nd_count(source->scales)] * f->input.scale / step;
    float bias = source->bias ? nd_floats_of(source->bias)[channel % nd_count(source->bias)] / step : 0;
    memcpy(&lane[ND_FILTER_FACTOR * lanes], &factor, sizeof factor);
    memcpy(&lane[ND_FILTER_BIAS * lanes], &bias, sizeof bias);
}

bd_status nd_byte_filters_new(const nd_filter_source *source, nd_byte_filters **out, bd_error *err)
{
    const nd_window *window = &source->window;
    int64_t channels = source->weights->shape.dims[0], taps = window->size[0] * window->size[1];
    BD_TRY(nd_check_dense("the weights", source->weights, ND_BYTE_TYPES, channels * taps, err));
    if (taps > ND_MOST_FILTER_TAPS)
        return bd_fail(err, BD_INVALID, "a filter of bytes may have at most %d taps", ND_MOST_FILTER_TAPS);
    size_t bytes = nd_byte_filters_bytes(channels, window);
    nd_byte_filters *f = aligned_alloc(ALIGNMENT, bytes);
    if (!f)
        return bd_no_memory(err);
    memset(f, 0, bytes);
    int64_t terms = nd_isa_has_vnni() && fit_signed_bytes(source, channels, taps) ? 4 : 2;
    *f = (nd_byte_filters){
        nd_filters_current(), *window,           channels, terms, bd_ceil_div(window->size[1], terms),
        source->input,        source->activation};
    for (int64_t channel = 0; channel < channels; channel++)
        pack_channel(source, channel, f);
    *out = f;
    return BD_OK;
}

typedef struct filter_job {
    const nd_byte_filters *filters;
    const uint8_t *x;
    uint8_t *out;
    nd_scan scan;
    int64_t tile[2], tiles[2], slices; /* the last are of the channels */
} filter_job;

static int64_t covered_by(const nd_window *window, int axis, int64_t outputs)
{
    return (outputs - 1) * window->stride[axis] + extent_of(window, axis);
}

/* Cuts the longer side again and again, but leaves a tile at least as long as its halo. */
static void choose_tile(filter_job *job)
{
    const nd_window *window = &job->scan.window;
    const int64_t *size = job->scan.out_size;
    int64_t *tile = job->tile, most = TILE_BYTES / (int64_t)sizeof(int32_t) / job->filters->kernels->lanes;
    tile[0] = BD_MIN(size[0], ND_MOST_TILE_OUTPUTS);
    tile[1] = BD_MIN(size[1], ND_MOST_TILE_OUTPUTS);
    for (;;) {
        int axis = tile[1] > 2 * tile[0] || tile[0] == 1;
        if (tile[0] * tile[1] <= ND_MOST_TILE_OUTPUTS &&
            (covered_by(window, 0, tile[0]) * covered_by(window, 1, tile[1]) <= most ||
             tile[axis] * window->stride[axis] <= BD_MAX(2 * extent_of(window, axis), MOST_STRIDE) ||
             tile[axis] == 1))
            break;
        tile[axis] = bd_ceil_div(tile[axis], 2);
    }
    for (int axis = 0; axis < 2; axis++)
        job->tiles[axis] = bd_ceil_div(size[axis], tile[axis]);
}

static bd_status filter_tiles(const void *context, int64_t begin, int64_t end, void *scratch,
                              BD_UNUSED bd_error *err)
{
    const filter_job *job = context;
    const nd_scan *scan = &job->scan;
    for (int64_t index = begin; index < end; index++) {
        int64_t place = index / job->slices, image = place / job->tiles[1] / job->tiles[0];
        int64_t first[] = {place / job->tiles[1] % job->tiles[0] * job->tile[0],
                           place % job->tiles[1] * job->tile[1]};
        nd_filter_tile tile = {job->x + image * scan->size[0] * scan->size[1] * scan->channels,
                               job->out +
                                   ((image * scan->out_size[0] + first[0]) * scan->out_size[1] + first[1]) *
                                       scan->channels,
                               .first_channel = index % job->slices * TILE_CHANNELS};
        tile.end_channel = BD_MIN(tile.first_channel + TILE_CHANNELS, scan->channels);
        for (int axis = 0; axis < 2; axis++) {
            tile.size[axis] = BD_MIN(job->tile[axis], scan->out_size[axis] - first[axis]);
            tile.origin[axis] = first[axis] * scan->window.stride[axis] - scan->pads.before[axis];
            tile.covered[axis] = covered_by(&scan->window, axis, tile.size[axis]);
        }
        job->filters->kernels->run(job->filters, scan, &tile, scratch);
    }
    return BD_OK;
}

static bd_status filter(const nd_byte_filters *f, const nd_array *x, const nd_pads *pads, const nd_array *out,
                        bd_error *err)
{
    filter_job job = {f, x->data, out->data, .slices = bd_ceil_div(f->channels, TILE_CHANNELS)};
    nd_array shapes[] = {nd_shape_as_floats(x), nd_shape_as_floats(out)};
    BD_TRY(nd_scan_from(&shapes[0], &f->window, pads, &(nd_epilogue){0}, &shapes[1], &job.scan, err));
    BD_TRY(nd_check_channels(&job.scan, f->channels, f->channels, err));
    BD_TRY(nd_check_dense("the input", x, ND_TYPE(ND_U8), nd_count(x), err));
    BD_TRY(nd_check_dense("the output", out, ND_TYPE(ND_U8), nd_count(out), err));
    if (nd_count(out) == 0)
        return BD_OK;
    choose_tile(&job);
    int64_t count = job.scan.images * job.tiles[0] * job.tiles[1] * job.slices;
    int64_t covered = covered_by(&f->window, 0, job.tile[0]) * covered_by(&f->window, 1, job.tile[1]);
    int64_t work = nd_count(out) / count * (8 + f->window.size[0] * f->words_across) / f->kernels->lanes;
    return nd_parallel_with_scratch(count, work, (size_t)(covered * f->kernels->lanes) * sizeof(int32_t),
                                    filter_tiles, &job, err);
}

bd_status nd_byte_filters_run(const nd_byte_filters *filters, const nd_array *x, const nd_pads *pads,
                              const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(filter(filters, x, pads, out, ctx->err), ctx, "nn", "byte_filters", .in = {x},
                       .out = out);
}
