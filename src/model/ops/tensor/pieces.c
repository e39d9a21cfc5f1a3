/* Operators that join tensors, or cut pieces out of one. */
#include <string.h>

#include "core/ops/join.h"
#include "model/ops/tensor/tensor.h"

enum {
    MAX_VIEWED_PIECES = 64 /* as each is found by counting those before it */
};

static bd_status concat_prepare(bd_node *node, bd_error *err)
{
    keep_axis(node, 0);
    return bd_prepare_alike(node, err);
}

static bd_status concat_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    BD_TRY(check_axis(node, &in[0], &axis, err));
    nd_shape *shape = &out[0].shape;
    *shape = in[0].shape;
    for (size_t i = 1; i < node->input_count; i++) {
        nd_shape others = in[i].shape;
        others.dims[axis] = shape->dims[axis];
        if (!nd_shape_equal(&others, shape) ||
            !bd_checked_add(shape->dims[axis], in[i].shape.dims[axis], &shape->dims[axis]))
            return bd_fail(err, BD_INVALID, "cannot join %s and %s along axis %d",
                           nd_shape_text(&in[0].shape).text, nd_shape_text(&in[i].shape).text, axis);
    }
    return BD_OK;
}

static void concat_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                            bd_stacking *stacking)
{
    *stacking = (bd_stacking){.leading = axis_in(node, &in[0]), .row_inputs = BD_ALL_INPUTS};
}

static bd_status concat_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_concat(in, node->input_count, axis_in(node, &in[0]), &out[0], ctx);
}

static bd_status split_prepare(bd_node *node, bd_error *err)
{
    keep_axis(node, 0);
    int64_t count = (int64_t)node->output_count;
    if (bd_attr_int(node, "num_outputs", count) != count)
        return bd_fail(err, BD_INVALID, "num_outputs does not match the node's %" PRId64 " outputs", count);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->rank = node->inputs[0]->rank;
    return bd_expect_dtype(node, 1, BD_INDEX_TYPES, err);
}

/* The length of piece `index`, with `left` of the axis's `extent` still to share out. */
static int64_t piece_length(const bd_node *node, const nd_array *lengths, size_t index, int64_t extent,
                            int64_t left)
{
    if (lengths)
        return bd_int_at(lengths, (int64_t)index);
    int64_t even = bd_ceil_div(extent, (int64_t)node->output_count);
    return BD_MIN(even, left);
}

static bd_status split_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    BD_TRY(check_axis(node, &in[0], &axis, err));
    const nd_array *lengths = bd_input_or_attr(node, in, 1, "split");
    int64_t extent = in[0].shape.dims[axis];
    int64_t count = (int64_t)node->output_count;
    if (lengths)
        BD_TRY(bd_expect_shape(lengths, "split", ND_SHAPE(count), err));
    else if (node->opset < 18 && extent % count != 0)
        return bd_fail(err, BD_INVALID, "cannot split an extent of %" PRId64 " into %" PRId64 " equal pieces",
                       extent, count);
    int64_t left = extent;
    for (size_t i = 0; i < node->output_count && left >= 0; i++) {
        int64_t length = piece_length(node, lengths, i, extent, left);
        left = length < 0 ? -1 : left - length;
        if (node->outputs[i]) {
            out[i].shape = in[0].shape;
            out[i].shape.dims[axis] = length;
        }
    }
    if (left != 0)
        return bd_fail(err, BD_INVALID, "split must hold lengths that add up to %" PRId64 ", axis %d of %s",
                       extent, axis, nd_shape_text(&in[0].shape).text);
    return BD_OK;
}

static bool split_view(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED, size_t output,
                       bd_layout *layout)
{
    int axis = axis_in(node, &in[0]);
    const nd_array *lengths = bd_input_or_attr(node, in, 1, "split");
    int64_t extent = in[0].shape.dims[axis], start = 0;
    if (node->output_count > MAX_VIEWED_PIECES)
        return false;
    for (size_t i = 0; i < output; i++)
        start += piece_length(node, lengths, i, extent, extent - start);
    layout->offset = start * in->strides[axis];
    memcpy(layout->strides, in->strides, sizeof in->strides);
    return true;
}

static bd_status split_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    int axis = axis_in(node, &in[0]);
    const nd_array *lengths = bd_input_or_attr(node, in, 1, "split");
    int64_t extent = in[0].shape.dims[axis];
    int64_t start = 0;
    for (size_t i = 0; i < node->output_count; i++) {
        int64_t length = piece_length(node, lengths, i, extent, extent - start);
        nd_array piece = nd_borrow_range(&in[0], axis, start, length, 1);
        if (node->outputs[i])
            BD_TRY(nd_copy(&piece, &out[i], ctx));
        start += length;
    }
    return BD_OK;
}

/* Slice's lists, one entry for each listed axis. */
typedef struct ranges {
    bd_ints starts, ends, axes, steps;
} ranges;

static bd_status read_ranges(const bd_node *node, const nd_array *in, ranges *out, bd_error *err)
{
    BD_TRY(bd_read_ints(bd_input_or_attr(node, in, 1, "starts"), "starts", &out->starts, err));
    int count = out->starts.count;
    BD_TRY(read_exactly(bd_input_or_attr(node, in, 2, "ends"), "ends", count, &out->ends, err));
    const nd_array *axes = bd_input_or_attr(node, in, 3, "axes");
    BD_TRY(read_axes_or_all(axes, in[0].shape.rank, &out->axes, err));
    if (axes ? out->axes.count != count : out->axes.count < count)
        return bd_fail(err, BD_INVALID, "starts has %d values for %d axes", count, out->axes.count);
    out->axes.count = count;
    out->steps = (bd_ints){count, {1, 1, 1, 1, 1, 1, 1, 1}};
    return bd_node_input(node, 4) ? read_exactly(&in[4], "steps", count, &out->steps, err) : BD_OK;
}

/* Counts a negative index from the end, and brings the result into [low, high]. */
static int64_t clamp_index(int64_t index, int64_t extent, int64_t low, int64_t high)
{
    if (index < 0)
        index += extent;
    return BD_MIN(BD_MAX(index, low), high);
}

static int64_t first_index(const ranges *slice, int i, int64_t extent)
{
    return clamp_index(slice->starts.at[i], extent, 0, slice->steps.at[i] > 0 ? extent : extent - 1);
}

/* As in onnxruntime, the largest integer means "to the end" in either direction. */
static int64_t end_index(const ranges *slice, int i, int64_t extent)
{
    int64_t end = slice->ends.at[i];
    if (slice->steps.at[i] > 0)
        return clamp_index(end, extent, 0, extent);
    return end == INT32_MAX || end == INT64_MAX ? -1 : clamp_index(end, extent, -1, extent - 1);
}

static bd_status slice_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    ranges slice;
    BD_TRY(read_ranges(node, in, &slice, err));
    out[0].shape = in[0].shape;
    for (int i = 0; i < slice.axes.count; i++) {
        int64_t *extent = &out[0].shape.dims[slice.axes.at[i]];
        int64_t step = BD_MAX(slice.steps.at[i], -INT64_MAX);
        if (step == 0)
            return bd_fail(err, BD_INVALID, "a step is 0");
        int64_t start = first_index(&slice, i, *extent);
        int64_t end = end_index(&slice, i, *extent);
        int64_t span = step > 0 ? end - start : start - end;
        *extent = span > 0 ? bd_ceil_div(span, llabs(step)) : 0;
    }
    return BD_OK;
}

/* Judged by the arrays, since the bounds know only one member's leading extents. */
static bool keeps_whole_axis(const ranges *slice, int i, const nd_array *in, const nd_array *out)
{
    int64_t axis = slice->axes.at[i];
    return slice->steps.at[i] > 0 && in->shape.dims[axis] == out->shape.dims[axis];
}

static void slice_stacking(const bd_node *node, const nd_array *in, const nd_array *out,
                           bd_stacking *stacking)
{
    ranges slice;
    bd_error unused;
    if (read_ranges(node, in, &slice, &unused) != BD_OK)
        return;
    stacking->leading = in[0].shape.rank;
    for (int i = 0; i < slice.axes.count; i++)
        if (!keeps_whole_axis(&slice, i, &in[0], &out[0]))
            stacking->leading = (int)BD_MIN(stacking->leading, slice.axes.at[i]);
}

static bool slice_keeps_order(const bd_node *node, const nd_array *in, const nd_array *out)
{
    bd_stacking whole_axes = {0};
    slice_stacking(node, in, out, &whole_axes);
    return whole_axes.leading == in[0].shape.rank;
}

static bool slice_view(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                       size_t output BD_UNUSED, bd_layout *layout)
{
    ranges slice;
    bd_error unused;
    if (read_ranges(node, in, &slice, &unused) != BD_OK)
        return false;
    memcpy(layout->strides, in->strides, sizeof in->strides);
    for (int i = 0; i < slice.axes.count; i++) {
        if (slice.steps.at[i] != 1)
            return false;
        layout->offset +=
            first_index(&slice, i, in->shape.dims[slice.axes.at[i]]) * in->strides[slice.axes.at[i]];
    }
    return true;
}

static bd_status slice_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ranges slice;
    BD_TRY(read_ranges(node, in, &slice, ctx->err));
    nd_array view = in[0];
    for (int i = 0; i < slice.axes.count; i++) {
        int axis = (int)slice.axes.at[i];
        if (!keeps_whole_axis(&slice, i, &in[0], &out[0]))
            view = nd_borrow_range(&view, axis, first_index(&slice, i, in[0].shape.dims[axis]),
                                   out[0].shape.dims[axis], slice.steps.at[i]);
    }
    return nd_copy(&view, &out[0], ctx);
}

#define SLICE                                                                                                \
    .dtypes = ND_ANY_TYPE, .flags = BD_OP_KEEPS_RANK | BD_OP_PICKS, .infer = slice_infer,                    \
    .stacking = slice_stacking, .view = slice_view, .keeps_order = slice_keeps_order,                        \
    .device = BD_DEVICE_LANES, .run = slice_run

static const bd_operator operators[] = {
    {.name = "Concat",
     .inputs = {1, BD_VARIADIC},
     .dtypes = ND_ANY_TYPE,
     .attributes = "axis:i!",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(int64_t),
     .prepare = concat_prepare,
     .infer = concat_infer,
     .stacking = concat_stacking,
     .keeps_order = always_in_order,
     .device = BD_DEVICE_LANES,
     .run = concat_run},
    {.name = "Split",
     .since_opset = 2,
     .inputs = {1, 2},
     .outputs = {1, BD_VARIADIC},
     .dtypes = ND_ANY_TYPE,
     .attributes = "axis:i split:I num_outputs:i",
     .shape_inputs = BD_INPUT(1),
     .state_size = sizeof(int64_t),
     .prepare = split_prepare,
     .infer = split_infer,
     .view = split_view,
     .stacking = stack_before_axis,
     .device = BD_DEVICE_LANES,
     .run = split_run},
    {.name = "Slice", SLICE, .inputs = {1, 1}, .attributes = "starts:I! ends:I! axes:I"},
    {.name = "Slice", SLICE, .since_opset = 10, .inputs = {3, 5}, .shape_inputs = ~BD_INPUT(0)},
    {.name = "DynamicSlice", SLICE, .inputs = {3, 4}, .shape_inputs = ~BD_INPUT(0)},
};

BD_OPERATOR_FAMILY(bd_pieces_family, operators);
