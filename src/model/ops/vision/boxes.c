/* A detector's operators: choosing among boxes, and cutting them out of images. */
#include "core/nn/vision/vision.h"
#include "model/ops/nn/layout.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/tensor/tensor.h"
#include "model/ops/vision/images.h"

enum {
    MAX_SAMPLES = 1024
};

static bd_status suppress_prepare(bd_node *node, bd_error *err)
{
    int64_t form = bd_attr_int(node, "center_point_box", 0);
    if (form != 0 && form != 1)
        return bd_fail(err, BD_INVALID, "center_point_box is %" PRId64 "; expected 0 or 1", form);
    *(bool *)node->state = form;
    node->outputs[0]->dtype = ND_I64;
    node->outputs[0]->rank = 2;
    BD_TRY(bd_expect_alike(node, ~BD_INPUT(2), err));
    return bd_expect_dtype(node, 2, BD_INDEX_TYPES, err);
}

static bd_status suppress_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    bd_error *err = ctx->err;
    BD_TRY(bd_expect_rank(&in[1], "scores", 3, 3, err));
    BD_TRY(bd_expect_shape(&in[0], "boxes", ND_SHAPE(in[1].shape.dims[0], in[1].shape.dims[2], 4), err));
    nd_suppression rule = {.has_floor = bd_node_input(node, 4), .is_centred = *(const bool *)node->state};
    if (bd_node_input(node, 2))
        BD_TRY(bd_read_int(&in[2], "max_output_boxes_per_class", &rule.limit, err));
    if (bd_node_input(node, 3))
        BD_TRY(read_number(&in[3], "iou_threshold", ND_F32, &rule.overlap, err));
    if (rule.has_floor)
        BD_TRY(read_number(&in[4], "score_threshold", ND_F32, &rule.floor, err));
    if (!(rule.overlap >= 0 && rule.overlap <= 1))
        return bd_fail(err, BD_INVALID, "iou_threshold is %g; expected 0 to 1", rule.overlap);
    return nd_suppress(&in[0], &in[1], &rule, &out[0], ctx);
}

typedef struct cutting {
    int64_t size[2];
    nd_roi_align_options align;
    bool is_nearest;
    float fill;
} cutting;

static bd_status check_size(const int64_t *size, bd_error *err)
{
    if (size[0] > 0 && size[1] > 0)
        return BD_OK;
    return bd_fail(err, BD_INVALID,
                   "each box is to become %" PRId64 " x %" PRId64 " pixels; expected 1 or more", size[0],
                   size[1]);
}

static bd_status regions_prepare(bd_node *node, bd_error *err)
{
    node->outputs[0]->rank = 4;
    BD_TRY(bd_expect_alike(node, BD_INPUT(0) | BD_INPUT(1), err));
    return bd_expect_dtype(node, 2, BD_INDEX_TYPES, err);
}

/* The images with their channels second. The `variant` says that the input has them last. */
static nd_array images_of(const bd_node *node, const nd_array *in)
{
    int order[ND_MAX_RANK];
    bd_layout_order(false, 4, order);
    return node->op->variant ? nd_borrow_permuted(in, order) : in[0];
}

static bd_status infer_regions(const bd_node *node, const nd_array *in, const int64_t *size, nd_array *out,
                               bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 4, 4, err));
    nd_array x = images_of(node, in);
    BD_TRY(bd_expect_images(&x, 2, 2, err));
    BD_TRY(bd_expect_rank(&in[1], "rois", 2, 2, err));
    int64_t count = in[1].shape.dims[0];
    BD_TRY(bd_expect_shape(&in[1], "rois", ND_SHAPE(count, bd_node_input(node, 2) ? 4 : 5), err));
    BD_TRY(bd_expect_shape(bd_optional(node, in, 2), "batch_indices", ND_SHAPE(count), err));
    out[0].shape = *ND_SHAPE(count, x.shape.dims[1], size[0], size[1]);
    return check_size(size, err);
}

static bd_status fixed_size_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    return infer_regions(node, in, ((const cutting *)node->state)->size, out, err);
}

static bd_status align_prepare(bd_node *node, bd_error *err)
{
    static const char *const name = "coordinate_transformation_mode";
    int takes_max, is_shifted;
    BD_TRY(bd_attr_choice(node, "mode", (const char *[]){"avg", "max", NULL}, &takes_max, err));
    BD_TRY(bd_attr_choice(node, name, (const char *[]){"half_pixel", "output_half_pixel", NULL}, &is_shifted,
                          err));
    int64_t samples = bd_attr_int(node, "sampling_ratio", 0);
    if (samples < 0 || samples > MAX_SAMPLES)
        return bd_fail(err, BD_INVALID, "sampling_ratio is %" PRId64 "; expected 0 to %d", samples,
                       MAX_SAMPLES);
    cutting *state = node->state;
    *state = (cutting){{bd_attr_int(node, "output_height", 1), bd_attr_int(node, "output_width", 1)},
                       {bd_attr_float(node, "spatial_scale", 1), samples,
                        bd_attr(node, name) ? !is_shifted : node->opset >= 16, takes_max}};
    BD_TRY(check_size(state->size, err));
    return regions_prepare(node, err);
}

static double align_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    nd_array x = images_of(node, in);
    return 2 * (double)nd_shape_span(&out->shape, 0, 2) *
           nd_roi_align_reads(&x.shape, &((const cutting *)node->state)->align, &out->shape);
}

static bd_status align_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array x = images_of(node, in);
    return nd_roi_align(&x, &(nd_regions){&in[1], &in[2]}, &((const cutting *)node->state)->align, &out[0],
                        ctx);
}

static bd_status pool_prepare(bd_node *node, bd_error *err)
{
    cutting *state = node->state;
    bd_ints size;
    BD_TRY(read_exactly(bd_attr_array(node, "pooled_shape"), "pooled_shape", 2, &size, err));
    *state = (cutting){{size.at[0], size.at[1]}, {bd_attr_float(node, "spatial_scale", 1)}};
    BD_TRY(check_size(state->size, err));
    return regions_prepare(node, err);
}

static bd_status pool_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_roi_max_pool(&in[0], &in[1], ((const cutting *)node->state)->align.scale, &out[0], ctx);
}

static bd_status crop_prepare(bd_node *node, bd_error *err)
{
    int is_nearest;
    BD_TRY(bd_attr_choice(node, "mode", (const char *[]){"bilinear", "nearest", NULL}, &is_nearest, err));
    *(cutting *)node->state =
        (cutting){.is_nearest = is_nearest, .fill = bd_attr_float(node, "extrapolation_value", 0)};
    return regions_prepare(node, err);
}

static bd_status crop_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    bd_ints size;
    BD_TRY(read_exactly(&in[3], "crop_size", 2, &size, err));
    return infer_regions(node, in, size.at, out, err);
}

static double crop_flops(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return 8 * (double)nd_count(out);
}

static bd_status crop_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const cutting *state = node->state;
    return nd_crop_and_resize(&in[0], &(nd_regions){&in[1], &in[2]}, state->is_nearest, state->fill, &out[0],
                              ctx);
}

#define ALIGN_FIELDS                                                                                         \
    .inputs = {3, 3}, .dtypes = ND_FLOATS,                                                                   \
    .attributes = "coordinate_transformation_mode:s mode:s output_height:i output_width:i sampling_ratio:i " \
                  "spatial_scale:f",                                                                         \
    .state_size = sizeof(cutting), .prepare = align_prepare, .infer = fixed_size_infer,                      \
    .flops = align_flops, .run = align_run

static const bd_operator operators[] = {
    {.name = "NonMaxSuppression",
     .since_opset = 10,
     .inputs = {2, 5},
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "center_point_box:i",
     .state_size = sizeof(bool),
     .prepare = suppress_prepare,
     .compute = suppress_compute},
    {.name = "RoiAlign", ALIGN_FIELDS, .since_opset = 10, .note = "sampling_ratio up to 1024"},
    {.name = "ChannelsLastRoiAlign", ALIGN_FIELDS, .domain = BD_INTERNAL_DOMAIN, .variant = true},
    {.name = "MaxRoiPool",
     .inputs = {2, 2},
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "pooled_shape:I! spatial_scale:f",
     .state_size = sizeof(cutting),
     .prepare = pool_prepare,
     .infer = fixed_size_infer,
     .flops = align_flops,
     .run = pool_run},
    {.name = "CropAndResize",
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {4, 4},
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "extrapolation_value:f mode:s",
     .shape_inputs = BD_INPUT(3),
     .state_size = sizeof(cutting),
     .prepare = crop_prepare,
     .infer = crop_infer,
     .flops = crop_flops,
     .run = crop_run},
};
BD_OPERATOR_FAMILY(bd_box_family, operators);
