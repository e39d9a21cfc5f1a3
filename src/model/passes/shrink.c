/* Crops and resizes a picture of bytes before it is converted and scaled, since that mostly makes it far
 * smaller. */
#include <math.h>

#include "core/array/view.h"
#include "model/ops/common.h"
#include "model/passes/layouts.h"

enum {
    ONNX_FLOAT = 1,
    SCALES = 2,
    SIZES,
    MAX_PASSED = 6, /* steps that a Resize moves ahead of */
};

static const float largest_constant = 1e6F; /* six of which cannot take a byte past float32's range */

static bool is_list_of(const bd_value *value, int64_t number)
{
    return value && value->is_constant && nd_count(&value->constant) == 1 &&
           (ND_TYPE(value->dtype) & BD_INDEX_TYPES) && bd_int_at(&value->constant, 0) == number;
}

/* PyTorch's sizes begin with the first two extents of the image itself. Gives the others, or NULL. */
static bd_value *spatial_sizes(const bd_node *resize)
{
    const bd_node *concat = bd_producer(bd_input(resize, SIZES), "Concat");
    const bd_node *slice = bd_producer(bd_input(concat, 0), "Slice");
    const bd_node *shape = bd_producer(bd_input(slice, 0), "Shape");
    bool is_own = bd_is_whole_shape(shape) && shape->inputs[0] == resize->inputs[0] &&
                  concat->input_count == 2 && is_list_of(bd_input(slice, 1), 0) &&
                  is_list_of(bd_input(slice, 2), 2) &&
                  (!bd_input(slice, 4) || is_list_of(slice->inputs[4], 1));
    return is_own ? concat->inputs[1] : NULL;
}

/* Leaves the images and the channels out of a Resize's lists, where it plainly keeps them. */
bd_status bd_name_resized_axes(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (!bd_is(node, "Resize") || node->op->since_opset < 11 || bd_attr(node, "axes") ||
        !bd_is_plain_resize(node) || node->inputs[0]->rank < 3)
        return BD_OK;
    int rank = node->inputs[0]->rank;
    const nd_array *scales = bd_node_constant(node, SCALES);
    bd_value *inputs[] = {node->inputs[0], NULL, bd_input(node, SCALES), spatial_sizes(node)};
    if (!inputs[SIZES]) {
        if (!scales || scales->dtype != ND_F32 || !nd_shape_equal(&scales->shape, ND_SHAPE(rank)) ||
            bd_input(node, SIZES) || ((const float *)scales->data)[0] != 1 ||
            ((const float *)scales->data)[1] != 1)
            return BD_OK;
        nd_array spatial = nd_borrow((float *)scales->data + 2, ND_F32, ND_SHAPE(rank - 2));
        BD_TRY(bd_graph_add_constant(graph, node->name, &spatial, &inputs[SCALES], err));
    }
    int64_t axes[] = {2, 3, 4, 5, 6, 7};
    bd_attribute room[BD_MAX_LISTED_ATTRIBUTES];
    bd_node_spec spec = {.inputs = inputs, .input_count = BD_COUNT(inputs), BD_ATTRIBUTES_OF(node)};
    bd_spec_set(&spec, BD_ATTR_INTS("axes", axes, rank - 2), room);
    bd_node *twin;
    BD_TRY(bd_insert_twin(graph, node, &spec, &twin, err));
    bd_replace(graph, node, bd_result(twin));
    return BD_OK;
}

/* Those that it may change. */
static nd_axes resized_axes(const bd_node *resize)
{
    bd_ints axes;
    bd_error ignored;
    int rank = resize->inputs[0]->rank;
    bool is_listed =
        rank > 0 && bd_read_axes(bd_attr_array(resize, "axes"), rank, &axes, &ignored) == BD_OK && axes.count;
    return is_listed ? bd_axes_mask(&axes) : ND_ALL_AXES;
}

static bool is_moderate(const nd_array *constant, bool divides)
{
    const float *values = constant->data;
    for (int64_t i = 0; i < nd_count(constant); i++)
        if (!(fabsf(divides ? 1 / values[i] : values[i]) <= largest_constant))
            return false;
    return true;
}

static bool slices_other_axes(const bd_node *slice, nd_axes resized, int rank)
{
    bd_ints axes;
    bd_error ignored;
    for (size_t i = 1; i < slice->input_count; i++)
        if (slice->inputs[i] && !slice->inputs[i]->is_constant)
            return false;
    return bd_input(slice, 3) && bd_read_axes(bd_node_constant(slice, 3), rank, &axes, &ignored) == BD_OK &&
           !(bd_axes_mask(&axes) & resized);
}

/* Whether it gives the same after a Resize of those axes as before it. The weights of a Resize add up to 1,
 * so a scale or a shift does. *keeps_shape is true if it does so for any input. */
static bool commutes(const bd_node *node, nd_axes resized, int rank, bool *keeps_shape)
{
    const nd_array *other = node ? bd_node_constant(node, 1) : NULL;
    int axis;
    bd_error ignored;
    *keeps_shape = false;
    if (!other || node->inputs[0]->rank != rank)
        return false;
    if (bd_is(node, "Slice"))
        return slices_other_axes(node, resized, rank);
    if (bd_is(node, "Gather"))
        return other->shape.rank == 1 &&
               bd_axis(bd_attr_int(node, "axis", 0), rank, &axis, &ignored) == BD_OK &&
               !(resized & ND_AXIS(axis));
    if (!(bd_is(node, "Add") || bd_is(node, "Sub") || bd_is(node, "Mul") || bd_is(node, "Div")) ||
        other->dtype != ND_F32)
        return false;
    for (axis = 0; axis < other->shape.rank; axis++)
        if (other->shape.dims[axis] != 1 && (resized & ND_AXIS(axis + rank - other->shape.rank)))
            return false;
    *keeps_shape = nd_count(other) == 1;
    return is_moderate(other, bd_is(node, "Div"));
}

/* But for those of its shape. */
static bool has_one_reader(const bd_value *value)
{
    size_t count = 0;
    for (const bd_use *use = value->readers; use; use = use->next)
        count += !bd_is(use->node, "Shape");
    return count == 1;
}

static void move_shapes(bd_value *from, bd_value *to)
{
    for (const bd_use *use = from->readers, *next; use; use = next) {
        next = use->next;
        if (bd_is(use->node, "Shape"))
            bd_node_set_input(use->node, 0, to);
    }
}

static bool widens_bytes(const bd_node *node)
{
    return bd_is(node, "Cast") && node->inputs[0]->dtype == ND_U8 &&
           bd_attr_int(node, "to", 0) == ONNX_FLOAT && has_one_reader(bd_result(node));
}

/* Whether a Slice only picks channels, which is best left until the picture is small. */
static bool keeps_pixels(const bd_node *slice)
{
    const bd_node *resize = bd_value_only_reader(bd_result(slice));
    return bd_is_resize(resize) && commutes(slice, resized_axes(resize), slice->inputs[0]->rank, &(bool){0});
}

static bd_status crop_first(bd_graph *graph, bd_node *slice, bd_error *err)
{
    bd_node *cast = slice->inputs[0]->producer, *twin;
    bd_value *bytes = cast->inputs[0], *floats;
    move_shapes(bd_result(cast), bytes);
    bd_node_set_input(slice, 0, bytes);
    bd_node_spec spec = bd_spec_of(slice);
    BD_TRY(bd_insert_twin(graph, slice, &spec, &twin, err));
    spec = (bd_node_spec){
        .name = cast->name, BD_INPUTS(bd_result(twin)), BD_ATTRIBUTES(BD_ATTR_INT("to", ONNX_FLOAT))};
    BD_TRY(bd_insert(graph, slice, "Cast", &spec, &floats, err));
    bd_replace(graph, slice, floats);
    return BD_OK;
}

bd_status bd_shrink_first(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_is(node, "Slice") && widens_bytes(node->inputs[0]->producer) && !keeps_pixels(node))
        return crop_first(graph, node, err);
    if (!bd_is_resize(node) || !bd_is_plain_resize(node) || node->inputs[0]->dtype != ND_F32 ||
        node->inputs[0]->rank < 0)
        return BD_OK;
    int rank = node->inputs[0]->rank;
    nd_axes resized = resized_axes(node);
    bd_node *passed[MAX_PASSED], *step = node->inputs[0]->producer;
    size_t count = 0;
    bool keeps_shape, is_shape_read = false;
    for (; count < MAX_PASSED && commutes(step, resized, rank, &keeps_shape);
         step = step->inputs[0]->producer) {
        is_shape_read |= bd_result(step)->uses > 1;
        if (!has_one_reader(bd_result(step)) || (is_shape_read && !keeps_shape))
            return BD_OK;
        passed[count++] = step;
    }
    if (!widens_bytes(step))
        return BD_OK;

    bd_value *bytes = step->inputs[0];
    bd_node_spec spec = bd_spec_of(node);
    bd_attribute room[BD_MAX_LISTED_ATTRIBUTES];
    bd_node *twin;
    move_shapes(bd_result(step), bytes);
    bd_node_set_input(node, 0, bytes);
    spec.op = bd_named_operator(".Resize", BD_MAX(node->op->since_opset, 9));
    bd_spec_set(&spec, BD_ATTR_INT("to_float", 1), room);
    BD_TRY(bd_insert_twin(graph, node, &spec, &twin, err));
    while (count > 0) {
        step = passed[--count];
        move_shapes(bd_result(step), bytes);
        bd_node_set_input(step, 0, bd_result(twin));
        spec = bd_spec_of(step);
        spec.op = step->op;
        spec.name = step->name;
        spec.opset = step->opset;
        spec.output_count = 1;
        BD_TRY(bd_graph_add_node(graph, node, &spec, &twin, err));
    }
    bd_replace(graph, node, bd_result(twin));
    return BD_OK;
}
