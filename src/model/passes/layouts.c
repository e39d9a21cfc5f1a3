#include "model/passes/layouts.h"

#include <assert.h>
#include <string.h>

#include "core/array/view.h"
#include "model/graph/load_memory.h"

enum {
    LOOKAHEAD = 128 /* readers */
};

/* A model's own transposes count at rank 4 only. At other ranks they mostly belong to a transformer, and
 * become a ChannelsFirst only where that is wanted. */
bd_value *bd_image_source(const bd_value *image)
{
    const bd_node *producer = image->producer;
    bd_permutation order = bd_permutation_of(producer);
    bd_permutation to_last = bd_layout_permutation(true, 4);
    if (order.rank == 4)
        order = bd_permutation_then(&order, &to_last);
    bool is_first =
        bd_is(producer, ".ChannelsFirst") || (order.rank == 4 && bd_permutation_is_identity(&order));
    return is_first ? producer->inputs[0] : NULL;
}

int bd_source_rank(const bd_value *image)
{
    return image && bd_image_source(image) ? (int)bd_permutation_of(image->producer).rank : 0;
}

static bd_status transpose_constant(bd_graph *graph, const bd_value *value, int rank, bd_value **out,
                                    bd_error *err)
{
    nd_shape padded = {rank, {1, 1, 1, 1, 1}};
    memcpy(padded.dims + rank - value->rank, value->constant.shape.dims,
           sizeof(int64_t) * (size_t)value->rank);
    nd_array view = nd_borrow_as(&value->constant, &padded);
    for (int axis = 1; axis < rank - 1; axis++)
        view = nd_borrow_swapped(&view, axis, axis + 1);
    BD_TRY(bd_load_reserve(nd_array_bytes(&view), err));
    return bd_graph_add_constant(graph, value->name, &view, out, err);
}

bd_status bd_to_last(bd_graph *graph, bd_node *reader, bd_value *value, int rank, bd_value **out,
                     bd_error *err)
{
    *out = value->rank == 0 ? value : bd_source_rank(value) == rank ? bd_image_source(value) : NULL;
    if (!*out && value->is_constant && value->rank <= rank)
        return transpose_constant(graph, value, rank, out, err);
    for (const bd_use *use = value->readers; use && !*out; use = use->next) {
        if (bd_is(use->node, ".ChannelsLast") && bd_attr_int(use->node, "rank", 0) == rank) {
            bd_graph_hoist_node(graph, use->node); /* an integer layer's may come after the reader */
            *out = bd_result(use->node);
        }
    }
    if (*out)
        return BD_OK;
    bd_node_spec spec = {BD_INPUTS(value), BD_ATTRIBUTES(BD_ATTR_INT("rank", rank))};
    return bd_insert(graph, reader, ".ChannelsLast", &spec, out, err);
}

/* Replaces the node with `twin`, which computes the same with the channels last. */
static bd_status replace_with_twin(bd_graph *graph, bd_node *node, bd_node *twin, int rank, bd_error *err)
{
    for (size_t i = 0; i < node->output_count; i++) {
        bd_value *first = twin->outputs[i];
        if (!node->outputs[i])
            continue;
        /* Scalars, such as a dynamic quantisation's scale, have no layout. */
        if (node->outputs[i]->rank == 0) {
            bd_graph_replace_uses(graph, node->outputs[i], first);
            continue;
        }
        twin->outputs[i]->rank = rank;
        bd_node_spec spec = {BD_INPUTS(twin->outputs[i]), BD_ATTRIBUTES(BD_ATTR_INT("rank", rank))};
        BD_TRY(bd_insert(graph, node, ".ChannelsFirst", &spec, &first, err));
        bd_graph_replace_uses(graph, node->outputs[i], first);
    }
    bd_graph_remove_node(graph, node);
    return BD_OK;
}

bd_status bd_convert(bd_graph *graph, bd_node *node, const bd_node_spec *spec, size_t count, int rank,
                     bd_error *err)
{
    BD_AUTO_FREE bd_value **inputs = calloc(spec->input_count, sizeof(bd_value *));
    if (!inputs)
        return bd_no_memory(err);
    for (size_t i = 0; i < spec->input_count; i++) {
        inputs[i] = spec->inputs[i];
        if (inputs[i] && i < count)
            BD_TRY(bd_to_last(graph, node, spec->inputs[i], rank, &inputs[i], err));
    }
    bd_node_spec transposed = *spec;
    transposed.inputs = inputs;
    bd_node *twin;
    BD_TRY(bd_insert_twin(graph, node, &transposed, &twin, err));
    return replace_with_twin(graph, node, twin, rank, err);
}

void bd_spec_set(bd_node_spec *spec, bd_attribute attribute, bd_attribute room[BD_MAX_LISTED_ATTRIBUTES])
{
    size_t count = 0;
    assert(spec->attribute_count < BD_MAX_LISTED_ATTRIBUTES);
    for (size_t i = 0; i < spec->attribute_count; i++)
        if (strcmp(spec->attributes[i].name, attribute.name) != 0)
            room[count++] = spec->attributes[i];
    room[count++] = attribute;
    spec->attributes = room;
    spec->attribute_count = count;
}

bool bd_is_plain_resize(const bd_node *resize)
{
    return strcmp(bd_attr_string(resize, "coordinate_transformation_mode", ""), "tf_crop_and_resize") != 0 &&
           strcmp(bd_attr_string(resize, "keep_aspect_ratio_policy", "stretch"), "stretch") == 0;
}

static bool wants_last(const bd_node *node)
{
    if (bd_is(node, "Conv") || bd_is(node, "ConvTranspose"))
        return bd_node_constant(node, 1);
    if (bd_is(node, "Reshape")) /* as PyTorch writes a group norm */
        return bd_reader(bd_result(node), "InstanceNormalization");
    return bd_is(node, ".ChannelsLast") || bd_is(node, "MaxPool") || bd_is(node, "AveragePool");
}

static bool takes_either(const bd_node *node)
{
    static const char *const names[] = {"Concat",
                                        "Split",
                                        "Slice",
                                        "Pad",
                                        "Softmax",
                                        "InstanceNormalization",
                                        "GroupNormalization",
                                        "QuantizeLinear",
                                        "DequantizeLinear",
                                        "DynamicQuantizeLinear"};
    for (size_t i = 0; i < BD_COUNT(names); i++)
        if (bd_is(node, names[i]))
            return true;
    return node->op->elementwise || bd_is_resize(node);
}

bool bd_is_wanted_last(const bd_value *image)
{
    const bd_value *found[LOOKAHEAD] = {image};
    size_t count = 1, seen = 0;
    for (size_t next = 0; next < count; next++) {
        for (const bd_use *use = found[next]->readers; use && seen++ < LOOKAHEAD; use = use->next) {
            const bd_node *node = use->node;
            if (node && use->index == 0 && wants_last(node))
                return true;
            for (size_t i = 0; node && i < node->output_count && count < LOOKAHEAD && takes_either(node);
                 i++) {
                size_t at = 0;
                while (at < count && found[at] != node->outputs[i])
                    at++;
                if (at == count && node->outputs[i])
                    found[count++] = node->outputs[i];
            }
        }
    }
    return false;
}
