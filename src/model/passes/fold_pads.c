/* Makes a constant Pad part of the padding of the convolution or the pool that reads it. */
#include <math.h>
#include <string.h>

#include "model/ops/common.h"
#include "model/ops/nn/window.h"
#include "model/passes/rewrite.h"

enum {
    MAX_PAD = 1 << 16,
    MAX_ATTRIBUTES = 8,
};

/* NaN unless it fills with one constant. */
static float fill_of(const bd_node *pad)
{
    if (strcmp(bd_attr_string(pad, "mode", "constant"), "constant") != 0)
        return NAN;
    return bd_input(pad, 2) ? bd_number(bd_input(pad, 2)) : bd_attr_float(pad, "value", 0);
}

/* False unless it only extends the axes that the window slides along. */
static bool add_margins(const bd_node *pad, nd_sliding *sliding)
{
    const nd_array *pads = bd_input(pad, 1) ? bd_node_constant(pad, 1) : bd_attr_array(pad, "pads");
    const nd_array *listed = bd_node_constant(pad, 3);
    bd_ints axes = {.count = sliding->axes + 2, .at = {0, 1, 2, 3, 4}};
    bd_error ignored;
    if (bd_input(pad, 3) && (!listed || bd_read_axes(listed, axes.count, &axes, &ignored) != BD_OK))
        return false;
    if (!pads || pads->dtype != ND_I64 || !nd_shape_equal(&pads->shape, ND_SHAPE(2 * (int64_t)axes.count)))
        return false;
    for (int i = 0; i < axes.count; i++) {
        int64_t before = bd_int_at(pads, i), after = bd_int_at(pads, axes.count + i);
        if (BD_MIN(before, after) < 0 || BD_MAX(before, after) > (axes.at[i] < 2 ? 0 : MAX_PAD))
            return false;
        if (axes.at[i] >= 2) {
            sliding->before[axes.at[i] - 2] += before;
            sliding->after[axes.at[i] - 2] += after;
        }
    }
    return true;
}

static int64_t widest_pad(const nd_sliding *sliding, int axis)
{
    return BD_MAX(sliding->before[axis], sliding->after[axis]);
}

/* Whether the pool's own padding would do what the fill does. Every window must keep some of the image. */
static bool suits_pool(const bd_node *node, const bd_node *pad, const bd_window *own,
                       const nd_sliding *joined)
{
    bool has_padding = false;
    for (int axis = 0; axis < joined->axes; axis++) {
        if (widest_pad(joined, axis) >= joined->size[axis])
            return false;
        has_padding |= widest_pad(&own->sliding, axis) > 0;
    }
    if (own->ceil_mode || bd_window_is_dilated(own) || node->output_count > 1)
        return false;
    float fill = fill_of(pad);
    if (bd_is(node, "AveragePool"))
        return fill == 0 && (!has_padding || bd_attr_int(node, "count_include_pad", 0));
    return fill == -INFINITY || (fill == 0 && bd_producer(pad->inputs[0], "Relu"));
}

static bd_status replace(bd_graph *graph, bd_node *node, const bd_node *pad, const nd_sliding *joined,
                         bd_error *err)
{
    int64_t pads[2 * ND_MAX_SLIDING_AXES];
    for (int axis = 0; axis < joined->axes; axis++) {
        pads[axis] = joined->before[axis];
        pads[joined->axes + axis] = joined->after[axis];
    }
    bd_attribute attributes[MAX_ATTRIBUTES + 2] = {BD_ATTR_INTS("pads", pads, 2 * (int64_t)joined->axes),
                                                   BD_ATTR_INT("count_include_pad", 1)};
    bd_value *inputs[] = {pad->inputs[0], bd_input(node, 1), bd_input(node, 2)};
    bd_node_spec spec = {.inputs = inputs,
                         .input_count = node->input_count,
                         .attributes = attributes,
                         .attribute_count = bd_is(node, "AveragePool") ? 2 : 1};
    for (const bd_attribute *own = node->attributes; own < node->attributes + node->attribute_count; own++)
        if (!strstr(own->name, "pad")) /* pads, auto_pad and count_include_pad */
            attributes[spec.attribute_count++] = *own;
    bd_node *twin;
    BD_TRY(bd_insert_twin(graph, node, &spec, &twin, err));
    bd_replace(graph, node, bd_result(twin));
    return BD_OK;
}

bd_status bd_fold_pad(bd_graph *graph, bd_node *node, bd_error *err)
{
    const bd_node *pad = bd_producer(bd_input(node, 0), "Pad");
    const nd_array *weights = bd_is(node, "Conv") ? bd_node_constant(node, 1) : NULL;
    if (!pad || !(weights || bd_is(node, "MaxPool") || bd_is(node, "AveragePool")) ||
        node->attribute_count > MAX_ATTRIBUTES)
        return BD_OK;
    bd_window own;
    BD_TRY(bd_window_read(node, weights ? &weights->shape : NULL, &own, err));
    nd_sliding joined = own.sliding;
    if ((own.auto_pad != BD_PAD_EXPLICIT && own.auto_pad != BD_PAD_VALID) || !add_margins(pad, &joined))
        return BD_OK;
    bool folds = weights ? fill_of(pad) == 0 : suits_pool(node, pad, &own, &joined);
    for (int axis = 0; axis < joined.axes; axis++)
        folds &= widest_pad(&joined, axis) <= MAX_PAD;
    return folds ? replace(graph, node, pad, &joined, err) : BD_OK;
}
