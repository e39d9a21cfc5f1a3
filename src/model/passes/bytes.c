#include "model/passes/bytes.h"

#include <math.h>
#include <string.h>

#include "core/nn/quantize/quantize.h"
#include "core/profiler/record.h"

enum {
    MAX_MOVES = 32 /* that a value is followed through, on all paths together */
};

static bool has_mode(const bd_node *node, const char *attribute, const char *mode, const char *fallback)
{
    return strcmp(bd_attr_string(node, attribute, fallback), mode) == 0;
}

bool bd_moves_elements(const bd_node *node)
{
    static const char *const movers[] = {
        "Concat", "DepthToSpace", "Expand",    "Gather",         "Slice",         "SpaceToDepth",
        "Split",  "Tile",         "Transpose", ".ChannelsFirst", ".ChannelsLast", ".ChannelsLastMaxPool"};
    for (size_t i = 0; i < BD_COUNT(movers); i++)
        if (bd_is(node, movers[i]))
            return true;
    if (bd_is(node, "Resize") || bd_is(node, ".Resize") || bd_is(node, "Upsample"))
        return has_mode(node, "mode", "nearest", "nearest") &&
               !has_mode(node, "coordinate_transformation_mode", "tf_crop_and_resize", "");
    if (bd_is(node, "Pad"))
        return node->input_count > 1 && (!bd_input(node, 2) || bd_number(node->inputs[2]) == 0);
    return bd_has_one_result(node) && ((node->op->flags & BD_OP_RESHAPES) || bd_is(node, "MaxPool"));
}

/* How a node rounds its first input, if at all. */
static nd_quantization input_grid(const bd_node *node)
{
    if (bd_is(node, ".Requantize") || bd_is(node, ".ToBytes"))
        return bd_grid_of(node->inputs[1]);
    if (bd_is(node, "QuantizeLinear"))
        return bd_fixed_grid(node);
    return bd_grid_of(bd_input(bd_layer_within(node, &(bd_tail){0}), BD_LAYER_INPUT_GRID));
}

/* *grid is all zeros until a reader that rounds has been found. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool readers_agree(const bd_value *value, nd_quantization *grid, int *moves)
{
    for (const bd_use *use = value ? value->readers : NULL; use; use = use->next) {
        const bd_node *node = use->node;
        if (!node || (use->index != 0 && !bd_is(node, "Concat")))
            return false;
        nd_quantization own = input_grid(node);
        if (nd_rounds(own)) {
            if (nd_rounds(*grid) && !bd_grids_are_alike(*grid, own))
                return false;
            *grid = own;
        } else if (!(node->op->flags & BD_OP_READS_SHAPE)) {
            if (++*moves > MAX_MOVES || !bd_moves_elements(node))
                return false;
            for (size_t i = 0; i < node->output_count; i++)
                if (!readers_agree(node->outputs[i], grid, moves))
                    return false;
        }
    }
    return true;
}

nd_quantization bd_grid_of_readers(const bd_value *value)
{
    nd_quantization grid = {0};
    return readers_agree(value, &grid, &(int){0}) ? grid : (nd_quantization){0};
}

nd_quantization bd_grid_of_value(const bd_value *value)
{
    return bd_grid_of(bd_input(bd_producer(value, ".FromBytes") ?: bd_producer(value, ".Requantize"), 1));
}

void bd_list_reals(nd_quantization grid, float reals[ND_BYTE_VALUES])
{
    for (int i = 0; i < ND_BYTE_VALUES; i++)
        reals[i] = (float)(i - grid.zero_point) * grid.scale;
}

nd_activation bd_clip_of(const bd_node *node)
{
    nd_activation found = bd_activation_of(node);
    if (found.kind == ND_ACT_RELU)
        return (nd_activation){ND_ACT_CLIP, 0, INFINITY};
    return found.kind == ND_ACT_CLIP ? found : (nd_activation){ND_ACT_NONE, -INFINITY, INFINITY};
}

static bd_status convert(bd_graph *graph, bd_node *at, const char *op, nd_quantization grid, bd_value **value,
                         bd_error *err)
{
    bd_value *pair;
    BD_TRY(bd_add_grid(graph, at->name, grid, &pair, err));
    return bd_insert_folded(graph, at, op, &(bd_node_spec){BD_INPUTS(*value, pair)}, value, err);
}

bd_status bd_from_bytes(bd_graph *graph, bd_node *at, nd_quantization grid, bd_value **value, bd_error *err)
{
    return convert(graph, at, ".FromBytes", grid, value, err);
}

/* A table after a table becomes one, and one that changes nothing is left out. */
static bd_status look_up(bd_graph *graph, bd_node *at, const uint8_t *table, nd_dtype dtype, bd_value **value,
                         bd_error *err)
{
    const bd_node *earlier = bd_producer(*value, ".ByteTable");
    const uint8_t *first = earlier ? earlier->inputs[1]->constant.data : NULL;
    *value = earlier ? earlier->inputs[0] : *value;
    uint8_t both[ND_BYTE_VALUES];
    bool changes = (*value)->dtype != dtype;
    for (int i = 0; i < ND_BYTE_VALUES; i++) {
        both[i] = table[first ? first[i] : i];
        changes |= both[i] != i;
    }
    if (!changes)
        return BD_OK;
    nd_array entries = nd_borrow(both, dtype, ND_SHAPE(ND_BYTE_VALUES));
    bd_value *constant;
    BD_TRY(bd_graph_add_constant(graph, at->name, &entries, &constant, err));
    return bd_insert(graph, at, ".ByteTable", &(bd_node_spec){BD_INPUTS(*value, constant)}, value, err);
}

bd_status bd_map_bytes(bd_graph *graph, bd_node *at, const float reals[ND_BYTE_VALUES], nd_quantization grid,
                       bd_value **value, bd_error *err)
{
    uint8_t table[ND_BYTE_VALUES];
    nd_array from = nd_borrow((float *)reals, ND_F32, ND_SHAPE(ND_BYTE_VALUES));
    nd_array to = nd_borrow(table, ND_U8, &from.shape);
    BD_TRY(ND_UNPROFILED(nd_quantize(&from, grid, &to, ND_HOST(err))));
    return look_up(graph, at, table, ND_U8, value, err);
}

bd_status bd_flip_bytes(bd_graph *graph, bd_node *at, bd_value **value, bd_error *err)
{
    uint8_t table[ND_BYTE_VALUES];
    for (int i = 0; i < ND_BYTE_VALUES; i++)
        table[i] = (uint8_t)(i ^ 0x80);
    return look_up(graph, at, table, (*value)->dtype == ND_U8 ? ND_I8 : ND_U8, value, err);
}

bd_status bd_to_bytes(bd_graph *graph, bd_node *at, nd_quantization grid, bd_value **value, bd_error *err)
{
    if (bd_producer(*value, ".Requantize") && bd_grids_are_alike(bd_grid_of_value(*value), grid))
        *value = (*value)->producer->inputs[0];
    if (bd_producer(*value, ".FromBytes")) {
        nd_quantization own = bd_grid_of_value(*value);
        *value = (*value)->producer->inputs[0];
        if (bd_grids_are_alike(own, grid))
            return BD_OK;
        float reals[ND_BYTE_VALUES];
        bd_list_reals(own, reals);
        return bd_map_bytes(graph, at, reals, grid, value, err);
    }
    for (const bd_use *use = (*value)->readers; use; use = use->next) {
        if (bd_is(use->node, ".ToBytes") && bd_grids_are_alike(input_grid(use->node), grid)) {
            bd_graph_hoist_node(graph, use->node);
            *value = bd_result(use->node);
            return BD_OK;
        }
    }
    return convert(graph, at, ".ToBytes", grid, value, err);
}
