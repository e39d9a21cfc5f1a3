/* Operators that put what a sliding window read back into an image, and one that lays the windows out. */
#include "core/nn/vision/vision.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "model/ops/nn/window.h"
#include "model/ops/tensor/tensor.h"
#include "model/ops/vision/images.h"

/* The image that the columns [images, channels * taps, positions] came from, and their shape unflattened. */
static bd_status fold_geometry(const bd_node *node, const nd_array *in, nd_sliding *sliding, nd_shape *image,
                               nd_shape *columns, bd_error *err)
{
    bd_ints extents, block;
    BD_TRY(bd_expect_rank(&in[0], "the input", 3, 3, err));
    BD_TRY(bd_read_ints(&in[1], "image_shape", &extents, err));
    BD_TRY(read_exactly(&in[2], "block_shape", extents.count, &block, err));
    BD_TRY(bd_set_rank(image, 2 + extents.count, err));
    nd_shape weights = {image->rank}, positions;
    for (int axis = 0; axis < extents.count; axis++) {
        weights.dims[2 + axis] = block.at[axis];
        image->dims[2 + axis] = extents.at[axis];
    }
    bd_window window;
    BD_TRY(bd_window_read(node, &weights, &window, err));
    int64_t taps = nd_sliding_taps(&window.sliding), count = 1;
    image->dims[0] = in[0].shape.dims[0];
    image->dims[1] = in[0].shape.dims[1] / taps;
    BD_TRY(bd_window_slide(&window, image, 2, sliding, &positions, err));
    *columns = (nd_shape){image->rank + 1, {image->dims[0], image->dims[1], taps}};
    for (int axis = 2; axis < image->rank; axis++) {
        columns->dims[axis + 1] = positions.dims[axis];
        if (!bd_checked_mul(count, positions.dims[axis], &count))
            return bd_fail(err, BD_INVALID, "the number of blocks overflows");
    }
    return bd_expect_shape(&in[0], "the input", ND_SHAPE(image->dims[0], image->dims[1] * taps, count), err);
}

static bd_status fold_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_sliding sliding;
    nd_shape columns;
    return fold_geometry(node, in, &sliding, &out[0].shape, &columns, err);
}

static bd_status fold_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_sliding sliding;
    nd_shape image, shape;
    BD_TRY(fold_geometry(node, in, &sliding, &image, &shape, ctx->err));
    nd_array columns = nd_borrow_as(&in[0], &shape);
    return nd_fold_columns(&columns, &sliding, &out[0], ctx);
}

static bd_status unpool_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(bd_expect_dtype(node, 1, ND_TYPE(ND_I64), err));
    return bd_window_read(node, NULL, node->state, err);
}

static bd_status unpool_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const nd_sliding *sliding = &((const bd_window *)node->state)->sliding;
    BD_TRY(bd_expect_images(&in[0], sliding->axes, sliding->axes, err));
    BD_TRY(bd_expect_shape(&in[1], "the indices", &in[0].shape, err));
    if (bd_node_input(node, 2)) {
        BD_TRY(bd_expect_shape(&in[2], "output_shape", ND_SHAPE(in[0].shape.rank), err));
        return read_shape(&in[2], &out[0].shape, err);
    }
    out[0].shape = in[0].shape;
    for (int i = 0; i < sliding->axes; i++)
        out[0].shape.dims[2 + i] = (in[0].shape.dims[2 + i] - 1) * sliding->stride[i] + sliding->size[i] -
                                   sliding->before[i] - sliding->after[i];
    return BD_OK;
}

/* The indices count through all images and channels, so requests cannot be stacked. */
static bd_status unpool_run(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array target = nd_borrow_as(&out[0], ND_SHAPE(nd_count(&out[0])));
    nd_array values = nd_borrow_as(&in[0], ND_SHAPE(nd_count(&in[0])));
    nd_array indices = nd_borrow_as(&in[1], &values.shape);
    BD_TRY(nd_fill(&target, 0, ctx));
    return nd_put_along(&target, 0, &indices, &values, NULL, ctx);
}

/* The input as the result: `axis` counts the windows, and a new last axis runs along each. */
static bd_status view_windows(const bd_node *node, const nd_array *in, nd_array *view, int *axis,
                              bd_error *err)
{
    int rank = in->shape.rank;
    int64_t size = bd_attr_int(node, "size", 0), step = bd_attr_int(node, "step", 1);
    BD_TRY(bd_axis(bd_attr_int(node, "dim", -1), rank, axis, err));
    int64_t extent = in->shape.dims[*axis];
    if (size < 1 || size > extent || step < 1)
        return bd_fail(err, BD_INVALID,
                       "size is %" PRId64 " and step is %" PRId64 "; expected a size of 1 to %" PRId64
                       " and a step of 1 or more",
                       size, step, extent);
    *view = nd_borrow_as(in, &in->shape);
    BD_TRY(bd_set_rank(&view->shape, rank + 1, err));
    view->shape.dims[*axis] = (extent - size) / step + 1;
    view->shape.dims[rank] = size;
    view->strides[rank] = view->strides[*axis];
    view->strides[*axis] *= BD_MIN(step, extent);
    return BD_OK;
}

static bd_status unfold_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_array view;
    BD_TRY(view_windows(node, in, &view, &(int){0}, err));
    out[0].shape = view.shape;
    return BD_OK;
}

static void unfold_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                            bd_stacking *stacking)
{
    nd_array view;
    int axis;
    bd_error ignored;
    if (view_windows(node, in, &view, &axis, &ignored) == BD_OK)
        stacking->leading = axis;
}

static bd_status unfold_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array view;
    BD_TRY(view_windows(node, in, &view, &(int){0}, ctx->err));
    return nd_copy(&view, &out[0], ctx);
}

static const bd_operator operators[] = {
    {.name = "Col2Im",
     .since_opset = 18,
     .inputs = {3, 3},
     .dtypes = ND_NUMBERS,
     .attributes = "dilations:I pads:I strides:I",
     .note = "at most 3 spatial axes",
     .shape_inputs = BD_INPUT(1) | BD_INPUT(2),
     .infer = fold_infer,
     .stacking = bd_stack_examples,
     .run = fold_run},
    {.name = "MaxUnpool",
     .since_opset = 9,
     .inputs = {2, 3},
     .dtypes = ND_FLOATS,
     .attributes = "kernel_shape:I! pads:I strides:I",
     .note = "at most 3 spatial axes",
     .flags = BD_OP_KEEPS_RANK,
     .shape_inputs = BD_INPUT(2),
     .state_size = sizeof(bd_window),
     .prepare = unpool_prepare,
     .infer = unpool_infer,
     .run = unpool_run},
    {.name = "UnfoldTensor",
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {1, 1},
     .dtypes = ND_ANY_TYPE,
     .attributes = "dim:i size:i! step:i",
     .infer = unfold_infer,
     .stacking = unfold_stacking,
     .run = unfold_run},
};
BD_OPERATOR_FAMILY(bd_fold_family, operators);
