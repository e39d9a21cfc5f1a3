/* Weights that are computed for each request can still go to the tuned kernels, if there is enough work to
 * repay packing them and moving the channels last and back. */
#include "core/array/view.h"
#include "core/nn/conv/packed.h"
#include "core/ops/copy.h"
#include "core/ops/create.h"

enum {
    FEWEST_DEPTHWISE_GROUPS = 8,
    FEWEST_POSITIONS = 512, /* for other convolutions */
    MOST_PACKED_FLOATS = 1 << 20,
    WINOGRAD_GROWTH = 5,
};

static bool is_depthwise(const nd_general_conv *c, const nd_array *x, const nd_array *out)
{
    return c->groups >= FEWEST_DEPTHWISE_GROUPS && x->shape.dims[1] == c->groups &&
           out->shape.dims[1] == c->groups;
}

static double packed_floats(const nd_general_conv *c, const nd_array *x, const nd_array *out)
{
    double taps = (double)nd_sliding_taps(&c->sliding);
    if (is_depthwise(c, x, out))
        return taps * (double)nd_packed_columns(c->groups);
    return WINOGRAD_GROWTH * taps * (double)x->shape.dims[1] * (double)nd_packed_columns(out->shape.dims[1]);
}

double nd_conv_repacking_scratch(const nd_general_conv *c, const nd_array *x, const nd_array *out)
{
    const int rank = x->shape.rank;
    if (x->dtype != ND_F32 || rank > 4 || nd_sliding_taps(&c->sliding) == 1 || c->is_transposed)
        return 0;
    bool gains = is_depthwise(c, x, out) ||
                 (c->groups == 1 && nd_shape_span(&out->shape, 2, rank) >= FEWEST_POSITIONS);
    if (!gains || packed_floats(c, x, out) > MOST_PACKED_FLOATS)
        return 0;
    int64_t weights = nd_sliding_taps(&c->sliding) * (x->shape.dims[1] / c->groups) * out->shape.dims[1];
    return (double)weights + (double)nd_shape_span(&x->shape, 1, rank) +
           (double)nd_shape_span(&out->shape, 1, rank);
}

static nd_array as_2d(const nd_array *a)
{
    return a->shape.rank == 4 ? nd_borrow_range(a, 0, 0, a->shape.dims[0], 1) : nd_borrow_unsqueezed(a, 2);
}

static nd_array image_at(const nd_array *images, int64_t index)
{
    nd_array all = as_2d(images), image = nd_borrow_range(&all, 0, index, 1, 1);
    return nd_borrow_permuted(&image, (int[]){0, 2, 3, 1});
}

bd_status nd_conv_repacking(const nd_general_conv *c, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    nd_window window;
    nd_pads pads;
    nd_sliding_part(&c->sliding, 0, c->sliding.axes, &window, &pads);
    nd_array weights = as_2d(c->weights), from = image_at(x, 0), to = image_at(out, 0);
    BD_AUTO(nd_conv) conv = NULL;
    ND_AUTO image = {0};
    ND_AUTO result = {0};
    BD_TRY(nd_conv_new(&weights, &window, c->groups, &(nd_pack_options){0}, &conv, ctx->err));
    BD_TRY(nd_empty(ND_F32, &from.shape, ND_C, &image, ctx));
    BD_TRY(nd_empty(ND_F32, &to.shape, ND_C, &result, ctx));
    for (int64_t i = 0; i < x->shape.dims[0]; i++) {
        from = image_at(x, i);
        to = image_at(out, i);
        BD_TRY(nd_copy(&from, &image, ctx));
        BD_TRY(nd_conv_run(conv, &image, &pads, &(nd_epilogue){.bias = c->bias}, &result, ctx));
        BD_TRY(nd_copy(&result, &to, ctx));
    }
    return BD_OK;
}
