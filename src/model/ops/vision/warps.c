/* Operators that read an image at places that the model computes. */
#include "core/nn/vision/vision.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/nn/window.h"
#include "model/ops/tensor/tensor.h"
#include "model/ops/vision/images.h"

static bd_status sample_prepare(bd_node *node, bd_error *err)
{
    /* Opset 20 dropped the "bi". */
    static const char *const modes[] = {"linear", "nearest", "cubic", "bilinear", "bicubic", NULL};
    static const enum nd_sample_mode meanings[] = {ND_SAMPLE_LINEAR, ND_SAMPLE_NEAREST, ND_SAMPLE_CUBIC,
                                                   ND_SAMPLE_LINEAR, ND_SAMPLE_CUBIC};
    int mode, padding;
    BD_TRY(bd_attr_choice(node, "mode", modes, &mode, err));
    BD_TRY(bd_attr_choice(node, "padding_mode", (const char *[]){"zeros", "border", "reflection", NULL},
                          &padding, err));
    *(nd_sampling *)node->state = (nd_sampling){meanings[mode], (enum nd_sample_padding)padding,
                                                bd_attr_int(node, "align_corners", 0) != 0};
    return bd_prepare_alike(node, err);
}

static bd_status sample_infer(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_images(&in[0], 1, ND_MAX_SLIDING_AXES, err));
    int rank = in[0].shape.rank;
    BD_TRY(bd_expect_rank(&in[1], "the grid", rank, rank, err));
    nd_shape grid = in[1].shape;
    grid.dims[0] = in[0].shape.dims[0];
    grid.dims[rank - 1] = rank - 2;
    out[0].shape = in[0].shape;
    for (int axis = 2; axis < rank; axis++)
        out[0].shape.dims[axis] = grid.dims[axis - 1];
    return bd_expect_shape(&in[1], "the grid", &grid, err);
}

static void sample_stacking(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED,
                            const nd_array *out BD_UNUSED, bd_stacking *stacking)
{
    *stacking = (bd_stacking){1, BD_ALL_INPUTS};
}

static double sample_flops(const bd_node *node, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return 2 * (double)nd_count(out) * (double)nd_sampling_taps(node->state, out->shape.rank - 2);
}

static bd_status sample_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_grid_sample(&in[0], &in[1], node->state, &out[0], ctx);
}

static bd_status affine_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    *(bool *)node->state = bd_attr_int(node, "align_corners", 0) != 0;
    return BD_OK;
}

static bd_status affine_infer(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_shape size;
    BD_TRY(read_shape(&in[1], &size, err));
    int axes = size.rank - 2;
    if (axes != 2 && axes != 3)
        return bd_fail(err, BD_INVALID, "size has %d values; expected 4 or 5", size.rank);
    out[0].shape = size;
    for (int axis = 1; axis <= axes; axis++)
        out[0].shape.dims[axis] = size.dims[axis + 1];
    out[0].shape.dims[axes + 1] = axes;
    return bd_expect_shape(&in[0], "theta", ND_SHAPE(size.dims[0], axes, axes + 1), err);
}

static bd_status affine_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_affine_grid(&in[0], *(const bool *)node->state, &out[0], ctx);
}

static bd_status describe(const bd_node *node, const nd_array *in, nd_deformable_conv *c, nd_shape *out,
                          bd_error *err)
{
    nd_general_conv plain;
    BD_TRY(bd_conv_geometry(node, &in[0].shape, &in[1], &plain, out, err));
    *c = (nd_deformable_conv){plain.sliding,
                              plain.groups,
                              bd_attr_int(node, "offset_group", 1),
                              &in[1],
                              &in[2],
                              bd_optional(node, in, 4),
                              bd_optional(node, in, 3)};
    return BD_OK;
}

static bd_status deform_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_deformable_conv c;
    BD_TRY(describe(node, in, &c, &out[0].shape, err));
    int64_t channels = in[0].shape.dims[1];
    nd_shape planes = out[0].shape;
    if (c.offset_groups < 1 || c.offset_groups > BD_MAX(channels, 1) || channels % c.offset_groups)
        return bd_fail(err, BD_INVALID, "%" PRId64 " channels do not make %" PRId64 " offset groups",
                       channels, c.offset_groups);
    if (!bd_checked_mul(BD_MAX(channels, 1), nd_sliding_taps(&c.sliding) * c.sliding.axes, &planes.dims[1]))
        return bd_fail(err, BD_INVALID, "the size of the offsets overflows");
    planes.dims[1] = c.offset_groups * nd_sliding_taps(&c.sliding);
    BD_TRY(bd_expect_shape(c.mask, "the mask", &planes, err));
    planes.dims[1] *= c.sliding.axes;
    BD_TRY(bd_expect_shape(c.offsets, "the offset", &planes, err));
    return bd_expect_shape(c.bias, "the bias", ND_SHAPE(out[0].shape.dims[1]), err);
}

static void deform_stacking(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED,
                            const nd_array *out BD_UNUSED, bd_stacking *stacking)
{
    *stacking = (bd_stacking){1, BD_INPUT(0) | BD_INPUT(2) | BD_INPUT(4)};
}

static double deform_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    nd_deformable_conv c;
    nd_shape shape;
    bd_error ignored;
    if (describe(node, in, &c, &shape, &ignored) != BD_OK)
        return 0;
    return nd_conv_deformable_scratch(&c, in, out) * (double)nd_dtype_size(in->dtype);
}

static bd_status deform_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_deformable_conv c;
    nd_shape shape;
    BD_TRY(describe(node, in, &c, &shape, ctx->err));
    return nd_conv_deformable(&c, &in[0], &out[0], ctx);
}

#define SAMPLE_FIELDS                                                                                        \
    .name = "GridSample", .inputs = {2, 2}, .dtypes = ND_FLOATS,                                             \
    .attributes = "align_corners:i mode:s padding_mode:s", .note = "at most 3 spatial axes",                 \
    .flags = BD_OP_KEEPS_RANK, .state_size = sizeof(nd_sampling), .prepare = sample_prepare,                 \
    .infer = sample_infer, .stacking = sample_stacking, .flops = sample_flops, .run = sample_run

static const bd_operator operators[] = {
    {SAMPLE_FIELDS, .since_opset = 16},
    {SAMPLE_FIELDS, .domain = BD_MICROSOFT_DOMAIN},
    {.name = "AffineGrid",
     .since_opset = 20,
     .inputs = {2, 2},
     .dtypes = ND_FLOATS,
     .attributes = "align_corners:i",
     .shape_inputs = BD_INPUT(1),
     .state_size = sizeof(bool),
     .prepare = affine_prepare,
     .infer = affine_infer,
     .stacking = bd_stack_examples,
     .run = affine_run},
    {.name = "DeformConv",
     .since_opset = 19,
     .inputs = {3, 5},
     .dtypes = ND_FLOATS,
     .attributes = "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I",
     .note = "at most 3 spatial axes",
     .flags = BD_OP_KEEPS_RANK,
     .prepare = bd_prepare_alike,
     .infer = deform_infer,
     .stacking = deform_stacking,
     .flops = bd_conv_flops,
     .scratch = deform_scratch,
     .run = deform_run},
};
BD_OPERATOR_FAMILY(bd_warp_family, operators);
