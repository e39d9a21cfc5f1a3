/* Operators that name axes work with the channels last once the axes are renumbered. Their other lists, such
 * as a Slice's bounds or a Resize's sizes, go by those axes and need not be constant. */
#include <string.h>

#include "model/ops/common.h"
#include "model/passes/layouts.h"

enum {
    MAX_INPUTS = 5,
    SLICE_AXES = 3,      /* the input; a Pad has them there too */
    MAX_PREPARATION = 8, /* steps between a picture's arrival and its Resize */
};

/* Reads `given`, or else takes the first `count` axes, and says where those are with the channels last. */
static bool renumber(const nd_array *given, int64_t count, int rank, bd_ints *axes)
{
    bd_error ignored;
    *axes = (bd_ints){(int)count, {0, 1, 2, 3, 4}};
    if (given ? bd_read_axes(given, rank, axes, &ignored) != BD_OK : count < 0 || count > rank)
        return false;
    for (int i = 0; i < axes->count; i++)
        axes->at[i] = bd_layout_permutation(false, rank).axes[axes->at[i]];
    return true;
}

/* A twin whose axes are an attribute if `input` is 0, and otherwise that input. */
typedef struct twin_spec {
    bd_node_spec spec;
    bd_value *inputs[MAX_INPUTS];
    bd_attribute attributes[BD_MAX_LISTED_ATTRIBUTES];
    bd_ints axes;
} twin_spec;

static bd_status give_axes(bd_graph *graph, const bd_node *node, size_t input, twin_spec *twin, bd_error *err)
{
    bd_attribute axes = BD_ATTR_INTS("axes", twin->axes.at, twin->axes.count);
    twin->spec = bd_spec_of(node);
    twin->spec.inputs = memcpy(twin->inputs, node->inputs, node->input_count * sizeof(bd_value *));
    if (!input) {
        bd_spec_set(&twin->spec, axes, twin->attributes);
        return BD_OK;
    }
    twin->spec.input_count = BD_MAX(node->input_count, input + 1);
    return bd_graph_add_constant(graph, node->name, &axes.value, &twin->inputs[input], err);
}

/* `count` is how many axes it means if it names none, or -1. */
static bd_status convert_listed(bd_graph *graph, bd_node *node, size_t input, int64_t count, bd_error *err)
{
    int rank = bd_source_rank(node->inputs[0]);
    const nd_array *given = input ? bd_node_constant(node, input) : bd_attr_array(node, "axes");
    twin_spec twin = {0};
    if ((input && bd_input(node, input) && !given) || !renumber(given, count, rank, &twin.axes))
        return BD_OK;
    BD_TRY(give_axes(graph, node, input, &twin, err));
    twin.spec.op = bd_is_resize(node) ? bd_resize_with_axes(node) : NULL;
    return bd_convert(graph, node, &twin.spec, 1, rank, err);
}

static bd_status convert_slice(bd_graph *graph, bd_node *node, bd_error *err)
{
    bool has_inputs = node->input_count > 1;
    const nd_array *starts = has_inputs ? bd_node_constant(node, 1) : bd_attr_array(node, "starts");
    return convert_listed(graph, node, has_inputs ? SLICE_AXES : 0, starts ? nd_count(starts) : -1, err);
}

static bd_status convert_pad(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    const nd_array *given = bd_attr_array(node, "pads");
    if (!given)
        return convert_listed(graph, node, SLICE_AXES, rank, err);
    if (nd_count(given) != 2L * rank)
        return BD_OK;
    int64_t pads[2 * BD_MAX_IMAGE_RANK];
    for (int i = 0; i < 2 * rank; i++)
        pads[i] = bd_int_at(given, i - i % rank + bd_layout_permutation(true, rank).axes[i % rank]);
    bd_attribute room[BD_MAX_LISTED_ATTRIBUTES];
    bd_node_spec spec = bd_spec_of(node);
    bd_spec_set(&spec, BD_ATTR_INTS("pads", pads, 2L * rank), room);
    return bd_convert(graph, node, &spec, 1, rank, err);
}

/* What is left of an image without its channels, or with nothing else, has no layout. With some of its
 * spatial axes it is an image of a lower rank. */
static bd_status convert_reduction(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    size_t input = bd_input(node, 1) ? 1 : 0;
    twin_spec twin = {0};
    if (!bd_reduced_axes(node) || !renumber(bd_reduced_axes(node), 0, rank, &twin.axes))
        return BD_OK;
    if (bd_attr_int(node, "keepdims", 1))
        return convert_listed(graph, node, input, 0, err);
    uint32_t reduced = bd_axes_mask(&twin.axes), channels = 1U << (rank - 1);
    bool is_image = !(reduced & channels) && (reduced | 1) != channels - 1;
    if (is_image && (reduced & 1 || !reduced))
        return BD_OK;
    bd_node *made;
    BD_TRY(give_axes(graph, node, input, &twin, err));
    twin.inputs[0] = bd_image_source(node->inputs[0]);
    BD_TRY(bd_insert_twin(graph, node, &twin.spec, &made, err));
    bd_value *result = bd_result(made);
    if (is_image) {
        result->rank = rank - __builtin_popcount(reduced);
        bd_node_spec spec = {BD_INPUTS(result), BD_ATTRIBUTES(BD_ATTR_INT("rank", result->rank))};
        BD_TRY(bd_insert(graph, node, ".ChannelsFirst", &spec, &result, err));
    }
    bd_replace(graph, node, result);
    return BD_OK;
}

bd_status bd_convert_along_axis(bd_graph *graph, bd_node *node, size_t count, int rank, bd_error *err)
{
    int axis;
    bd_error ignored;
    int64_t usual =
        bd_is(node, "Softmax") || bd_is(node, "LogSoftmax") || bd_is(node, "LpNormalization") ? -1 : 0;
    if (!rank || bd_axis(bd_attr_int(node, "axis", usual), rank, &axis, &ignored) != BD_OK)
        return BD_OK;
    bd_attribute room[BD_MAX_LISTED_ATTRIBUTES];
    bd_node_spec spec = bd_spec_of(node);
    int64_t moved = bd_layout_permutation(false, rank).axes[axis];
    bd_spec_set(&spec, BD_ATTR_INT("axis", moved), room);
    return bd_convert(graph, node, &spec, count, rank, err);
}

/* Whether it is a picture that came channels-last, and has at most been cropped and scaled since. */
static bool is_request_picture(const bd_value *source)
{
    const bd_node *node = source->producer;
    for (int i = 0; i < MAX_PREPARATION && node &&
                    (node->op->elementwise || bd_is(node, "Slice") || bd_is(node, "Gather"));
         i++)
        node = node->inputs[0]->producer;
    return !node;
}

static bool is_reduction(const bd_node *node)
{
    return !node->op->domain && strncmp(node->op->name, "Reduce", strlen("Reduce")) == 0;
}

/* An operator that may enlarge the image, or that would then work on short rows, takes the layout only if a
 * later one wants it. A request's picture is taken to shrink. */
bd_status bd_convert_axes(bd_graph *graph, bd_node *node, bd_error *err)
{
    int rank = bd_source_rank(node->inputs[0]);
    bool is_picture = is_request_picture(bd_image_source(node->inputs[0]));
    if (bd_is(node, "Split"))
        return bd_convert_along_axis(graph, node, 1, rank, err);
    if (bd_is(node, "Slice"))
        return convert_slice(graph, node, err);
    if (is_reduction(node))
        return convert_reduction(graph, node, rank, err);
    if (bd_is(node, "Gather") && node->inputs[1]->rank == 1 && is_picture)
        return bd_convert_along_axis(graph, node, 1, rank, err);
    if (bd_is_resize(node) && (is_picture || bd_is_wanted_last(bd_result(node))))
        return convert_listed(graph, node, 0, rank, err);
    if (bd_is(node, "Pad") && bd_is_wanted_last(bd_result(node)))
        return convert_pad(graph, node, rank, err);
    bool scales_runs = bd_is(node, "LpNormalization") ||
                       (node->opset >= 13 && (bd_is(node, "Softmax") || bd_is(node, "LogSoftmax")));
    return scales_runs && bd_is_wanted_last(bd_result(node))
               ? bd_convert_along_axis(graph, node, 1, rank, err)
               : BD_OK;
}
