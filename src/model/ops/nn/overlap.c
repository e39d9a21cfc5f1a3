/* OverlapAdd, which with a convolution of one tap before it stands for a ConvTranspose whose channels are
 * last. */
#include "core/nn/conv/overlap.h"

#include "model/ops/common.h"
#include "model/ops/nn/layout.h"
#include "model/ops/nn/window.h"

enum {
    PATCHES,
    WEIGHTS_SHAPE, /* the ConvTranspose's; a constant */
    BIAS,
};

static bd_status prepare_overlap(bd_node *node, bd_error *err BD_UNUSED)
{
    const nd_array *extents = bd_node_constant(node, WEIGHTS_SHAPE);
    nd_shape *weights = node->state;
    for (; weights->rank < nd_count(extents); weights->rank++)
        weights->dims[weights->rank] = bd_int_at(extents, weights->rank);
    return BD_OK;
}

static nd_shape reordered(const nd_shape *shape, bool to_last)
{
    int order[ND_MAX_RANK];
    bd_layout_order(to_last, shape->rank, order);
    return nd_borrow_permuted(&(nd_array){.shape = *shape}, order).shape;
}

static bd_status find_geometry(const bd_node *node, const nd_array *in, nd_sliding *sliding, nd_shape *image,
                               bd_error *err)
{
    nd_array weights = {.shape = *(const nd_shape *)node->state};
    nd_shape positions = reordered(&in[PATCHES].shape, false), first;
    positions.dims[1] = weights.shape.dims[0];
    nd_general_conv convolution;
    BD_TRY(bd_conv_geometry(node, &positions, &weights, &convolution, &first, err));
    *sliding = convolution.sliding;
    *image = reordered(&first, true);
    return BD_OK;
}

static bd_status infer_overlap(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    return find_geometry(node, in, &(nd_sliding){0}, &out[0].shape, err);
}

static bd_status run_overlap(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_sliding sliding;
    BD_TRY(find_geometry(node, in, &sliding, &(nd_shape){0}, ctx->err));
    nd_window window;
    nd_pads pads;
    bd_window_as_2d(&sliding, &window, &pads);
    nd_array patches = bd_image_as_2d(&in[PATCHES]), image = bd_image_as_2d(out);
    return nd_overlap_add(&patches, &window, &pads, bd_optional(node, in, BIAS), &image, ctx);
}

static const bd_operator operators[] = {
    {.name = "OverlapAdd",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {2, 3},
     .dtypes = ND_TYPE(ND_F32),
     .attributes = BD_CONV_ATTRIBUTES " output_padding:I output_shape:I",
     .flags = BD_OP_KEEPS_RANK,
     .variant = true, /* transposed */
     .state_size = sizeof(nd_shape),
     .prepare = prepare_overlap,
     .infer = infer_overlap,
     .stacking = bd_stack_examples,
     .device = BD_DEVICE_UNFUSED,
     .run = run_overlap},
};
BD_OPERATOR_FAMILY(bd_overlap_family, operators);
