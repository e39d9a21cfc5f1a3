/* A slice of the output is a sum of 2-D convolutions, one for each tap along the depth that meets a slice of
 * the input. So volumes get every 2-D method, Winograd's included. */
#include "core/nn/conv/volume.h"

#include "core/nn/common/checks.h"
#include "core/nn/conv/packed.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    STACK_FLOATS = 32 << 10, /* of the slices that are summed together; they stay in the second-level cache */
    MIN_PIXELS = 768,        /* in those, that make it worth reading the weights */
};

struct nd_conv3d {
    int64_t size, stride, dilation; /* along the depth */
    nd_conv *planes[];              /* `size` of them */
};

bd_status nd_conv3d_new(const nd_array *weights, const nd_sliding *sliding, int64_t groups,
                        bool is_transposed, const nd_pack_options *options, nd_conv3d **out, bd_error *err)
{
    BD_TRY(nd_check_view("the weights", weights, ND_TYPE(ND_F32), 5, err));
    if (options->stream || sliding->size[0] != weights->shape.dims[2])
        return bd_fail(err, BD_INVALID, "weights %s cannot be packed for this window and device",
                       nd_shape_text(&weights->shape).text);
    nd_window window;
    nd_sliding_part(sliding, 0, 1, &window, &(nd_pads){0});
    BD_TRY(nd_check_window(&window, err));
    BD_AUTO(nd_conv3d) conv = calloc(1, sizeof *conv + (size_t)sliding->size[0] * sizeof(nd_conv *));
    if (!conv)
        return bd_no_memory(err);
    *conv = (nd_conv3d){sliding->size[0], sliding->stride[0], sliding->dilation[0]};
    nd_sliding_part(sliding, 1, 2, &window, &(nd_pads){0});
    nd_pack_options own = *options;
    own.use = ND_PRESERVE;
    for (int64_t tap = 0; tap < conv->size; tap++) {
        nd_array plane = nd_borrow_range(weights, 2, tap, 1, 1);
        plane = nd_borrow_permuted(&plane, (const int[]){0, 1, 3, 4, 2});
        plane.shape.rank = 4;
        BD_TRY((is_transposed ? nd_conv_new_transposed : nd_conv_new)(&plane, &window, groups, &own,
                                                                      &conv->planes[tap], err));
    }
    *out = BD_TAKE(conv);
    return BD_OK;
}

void nd_conv3d_free(nd_conv3d *conv)
{
    for (int64_t tap = 0; conv && tap < conv->size; tap++)
        nd_conv_free(conv->planes[tap]);
    free(conv);
}

typedef struct job {
    const nd_conv3d *conv;
    nd_scan scan; /* of all slices, as images */
    int64_t depth, out_depth, before;
} job;

/* The input slice that a tap takes to an output slice, or -1. Both count through all volumes. */
static int64_t source_of(const job *j, int64_t slice, int64_t tap)
{
    const nd_conv3d *conv = j->conv;
    int64_t offset = tap * conv->dilation - j->before, z = slice % j->out_depth;
    if (!conv->planes[0]->is_transposed)
        z = z * conv->stride + offset;
    else
        z = (z - offset) % conv->stride == 0 ? (z - offset) / conv->stride : -1;
    return z >= 0 && z < j->depth ? slice / j->out_depth * j->depth + z : -1;
}

/* Whether each tap reads the slice after the one that it reads for the slice before, or none for either. */
static bool follows(const job *j, int64_t slice)
{
    for (int64_t tap = 0; tap < j->conv->size; tap++) {
        int64_t before = source_of(j, slice - 1, tap);
        if (source_of(j, slice, tap) != (before < 0 ? -1 : before + 1))
            return false;
    }
    return true;
}

static bd_status convolve_slices(const job *j, int64_t first, int64_t count, bd_error *err)
{
    nd_scan scan = j->scan;
    int64_t pixels = scan.out_size[0] * scan.out_size[1], last = j->conv->size - 1;
    scan.images = count;
    scan.output = nd_output_at(&scan.output, first * pixels, 0);
    while (last >= 0 && source_of(j, first, last) < 0)
        last--;
    if (last < 0)
        nd_tap_current()->finish(&scan.output, count * pixels, scan.out_channels);
    for (int64_t tap = 0; tap <= last; tap++) {
        int64_t source = source_of(j, first, tap);
        if (source < 0)
            continue;
        nd_output *output = &scan.output;
        scan.x = j->scan.x + source * scan.size[0] * scan.size[1] * scan.channels;
        output->activation = tap == last ? j->scan.output.activation : (nd_activation){0};
        BD_TRY(nd_conv_run_scan(j->conv->planes[tap], &scan, err));
        *output = (nd_output){output->data, output->stride, NULL, output->data, output->stride};
    }
    return BD_OK;
}

static bd_status convolve(const nd_conv3d *conv, const nd_array *x, const int64_t *before,
                          const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx)
{
    bd_error *err = ctx->err;
    BD_TRY(nd_check_volumes(x, out, err));
    const int64_t *from = x->shape.dims, *to = out->shape.dims;
    if (nd_count(out) == 0)
        return BD_OK;
    nd_array slices = nd_borrow_as(x, ND_SHAPE(to[0] * to[1], from[2], from[3], from[4]));
    nd_array out_slices = nd_borrow_as(out, ND_SHAPE(to[0] * to[1], to[2], to[3], to[4]));
    job j = {conv, .depth = from[1], .out_depth = to[1], .before = before[0]};
    BD_TRY(nd_conv_scan(conv->planes[0], &slices, &(nd_pads){{before[1], before[2]}}, epilogue, &out_slices,
                        &j.scan, err));
    int64_t pixels = to[2] * to[3], workers = BD_MAX(nd_workers_count(), 1);
    int64_t most =
        conv->size == 1 ? INT64_MAX : bd_ceil_div(BD_MAX(STACK_FLOATS / to[4], MIN_PIXELS) * workers, pixels);
    for (int64_t first = 0, count; first < j.scan.images; first += count) {
        for (count = 1; count < most && first + count < j.scan.images && follows(&j, first + count);)
            count++;
        BD_TRY(nd_check_cancelled(ctx));
        BD_TRY(convolve_slices(&j, first, count, err));
    }
    return BD_OK;
}

bd_status nd_conv3d_run(const nd_conv3d *conv, const nd_array *x, const int64_t *before,
                        const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(convolve(conv, x, before, epilogue, out, ctx), ctx, "nn", "conv", .in = {x},
                       .out = out);
}
