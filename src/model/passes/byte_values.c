/* Holds the rounded values of a quantised model as bytes: a quarter of the memory traffic, and no reader has
 * to quantise them. Each step that can read bytes steps over the FromBytes before it, and each that can give
 * them leaves one behind. */
#include "model/passes/bytes.h"

static bool is_bytes(const bd_value *value)
{
    return bd_producer(value, ".FromBytes");
}

/* Gives the first of the matched nodes a FromBytes of its own for an input, and takes that. */
static bd_status take_bytes(bd_graph *graph, bd_match *match, size_t index, nd_quantization grid,
                            bd_value **bytes, bd_error *err)
{
    bd_node *node = match->nodes[0];
    bd_value *value = node->inputs[index];
    BD_TRY(bd_to_bytes(graph, node, grid, &value, err));
    *bytes = value;
    BD_TRY(bd_from_bytes(graph, node, grid, &value, err));
    bd_node_set_input(node, index, value);
    bd_take(match, value->producer);
    return BD_OK;
}

/* Puts a ToBytes and a FromBytes between *last and its readers, and takes the first as the new *last. */
static bd_status give_bytes(bd_graph *graph, bd_match *match, nd_quantization grid, bd_node **last,
                            bd_error *err)
{
    bd_node *node = *last, *next = node->next;
    bd_value *result = bd_result(node), *pair, *bytes, *reals;
    BD_TRY(bd_add_grid(graph, node->name, grid, &pair, err));
    BD_TRY(bd_insert(graph, next, ".ToBytes", &(bd_node_spec){.name = node->name, BD_INPUTS(result, pair)},
                     &bytes, err));
    BD_TRY(bd_insert(graph, next, ".FromBytes", &(bd_node_spec){.name = node->name, BD_INPUTS(bytes, pair)},
                     &reals, err));
    bd_graph_replace_uses(graph, result, reals);
    *last = bd_take(match, bytes->producer);
    bd_node_set_input(*last, 0, result);
    return BD_OK;
}

static bd_status convert_layer(bd_graph *graph, bd_node *node, nd_quantization input, bd_error *err)
{
    bd_match match = {1, {node}};
    bd_value *x = bd_input(node, BD_FUSED_INPUT), *residual = bd_layer_residual(node);
    if (is_bytes(x))
        BD_TRY(take_bytes(graph, &match, BD_FUSED_INPUT, input, &x, err));
    if (is_bytes(residual))
        BD_TRY(take_bytes(graph, &match, BD_FUSED_RESIDUAL, bd_grid_of_value(residual), &residual, err));
    bd_tail tail;
    const bd_node *layer = bd_layer_within(node, &tail);
    nd_quantization grid =
        layer == node ? bd_grid_of(bd_input(layer, BD_LAYER_OUTPUT_GRID)) : tail.activation.after;
    grid = nd_rounds(grid) ? grid : bd_grid_of_readers(bd_result(node));
    bool gives_bytes = nd_rounds(grid) && tail.activation.kind <= ND_ACT_CLIP && node->next;
    if (gives_bytes)
        BD_TRY(give_bytes(graph, &match, grid, &node, err));
    if (match.count == 1)
        return BD_OK;
    return bd_fuse(
        graph, &match, node, ".ByteLayer",
        &(bd_node_spec){BD_INPUTS(x, residual), BD_ATTRIBUTES(BD_ATTR_INT("gives_bytes", gives_bytes))}, err);
}

/* The operands must be on grids, or else constant; and it pays only if one is held as bytes. */
static bool suits_arithmetic(const bd_node *node, size_t own)
{
    bool reads_bytes = false;
    for (size_t i = 0; i < node->input_count; i++) {
        const bd_value *input = node->inputs[i];
        if (input->is_constant ? i == own
                               : !nd_rounds(bd_grid_of_value(input)) || (i > 0 && node->input_count > 2))
            return false;
        reads_bytes |= is_bytes(input);
    }
    return reads_bytes;
}

static void put_grid(float *numbers, nd_quantization grid)
{
    numbers[0] = grid.scale;
    numbers[1] = (float)grid.zero_point;
}

static bd_status convert_arithmetic(bd_graph *graph, bd_node *node, bd_error *err)
{
    bool subtracts = bd_is(node, "Sub");
    size_t own = node->inputs[0]->is_constant && node->input_count == 2 && !subtracts;
    bd_node *reader = bd_value_only_reader(bd_result(node));
    nd_activation clip = bd_clip_of(reader);
    bd_node *last = clip.kind == ND_ACT_CLIP ? reader : node;
    nd_quantization grid = bd_grid_of_readers(bd_result(last));
    if (!nd_rounds(grid) || !suits_arithmetic(node, own))
        return BD_OK;
    bd_match match = {1, {node}};
    bd_take(&match, last);
    bd_value *inputs[3] = {0};
    float numbers[BD_NUMBER_COUNT] = {[BD_LIMITS] = clip.alpha, clip.beta, [BD_SIGN] = subtracts ? -1 : 1};
    put_grid(numbers + BD_RESULT_GRID, grid);
    for (size_t i = 0; i < node->input_count; i++) {
        size_t place = i == own ? 0 : i == 2 || subtracts || bd_is(node, "Add") ? 2 : 1;
        nd_quantization operand = bd_grid_of_value(node->inputs[i]);
        inputs[place] = node->inputs[i];
        put_grid(numbers + (i == own ? BD_OWN_GRID : BD_OTHER_GRID), operand);
        if (nd_rounds(operand))
            BD_TRY(take_bytes(graph, &match, i, operand, &inputs[place], err));
    }
    BD_TRY(give_bytes(graph, &match, grid, &last, err));
    bd_node_spec spec = {.inputs = inputs,
                         .input_count = BD_COUNT(inputs),
                         BD_ATTRIBUTES(BD_ATTR("numbers", numbers, ND_F32, ND_SHAPE(BD_NUMBER_COUNT)))};
    return bd_fuse(graph, &match, last, ".ByteArithmetic", &spec, err);
}

static bd_status convert_mean(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_match match = {1, {node}};
    bd_value *bytes;
    BD_TRY(take_bytes(graph, &match, 0, bd_grid_of_value(node->inputs[0]), &bytes, err));
    return bd_fuse(graph, &match, node, ".ByteMean", &(bd_node_spec){BD_INPUTS(bytes)}, err);
}

/* The grid on which the first `count` inputs are moved as bytes, or all zeros. Floats are rounded first only
 * where that makes less to move. */
static nd_quantization grid_to_move_on(const bd_node *node, size_t count)
{
    nd_quantization grid = bd_grid_of_value(node->inputs[0]);
    bool is_shared = true;
    for (size_t i = 0; i < count; i++)
        is_shared &= is_bytes(node->inputs[i]) && bd_grids_are_alike(grid, bd_grid_of_value(node->inputs[i]));
    if (is_shared)
        return grid;
    bool stays = bd_is(node, "Slice") || bd_is(node, "Gather") || node->output_count > 1 ||
                 (node->op->flags & BD_OP_RESHAPES);
    return stays ? (nd_quantization){0} : bd_grid_of_readers(bd_result(node));
}

static bd_status convert_move(bd_graph *graph, bd_node *node, bd_error *err)
{
    size_t count = bd_is(node, "Concat") ? node->input_count : 1;
    nd_quantization grid = grid_to_move_on(node, count);
    if (!nd_rounds(grid) || (bd_is(node, ".ChannelsLastMaxPool") && bd_result(node)->rank > 4))
        return BD_OK;
    BD_AUTO_FREE bd_value **inputs = calloc(node->input_count + 1, sizeof(bd_value *));
    if (!inputs)
        return bd_no_memory(err);
    bd_node_spec spec = {.inputs = inputs, .input_count = node->input_count, BD_ATTRIBUTES_OF(node)};
    for (size_t i = 0; i < node->input_count; i++) {
        inputs[i] = node->inputs[i];
        if (i < count)
            BD_TRY(bd_to_bytes(graph, node, grid, &inputs[i], err));
    }
    if (bd_is(node, "Pad")) {
        nd_array zero = nd_borrow(&(uint8_t){(uint8_t)grid.zero_point}, ND_U8, ND_SCALAR);
        BD_TRY(bd_graph_add_constant(graph, node->name, &zero, &inputs[2], err));
        spec.input_count = BD_MAX(spec.input_count, 3);
    }
    bd_node *twin;
    BD_TRY(bd_insert_twin(graph, node, &spec, &twin, err));
    for (size_t i = 0; i < node->output_count; i++) {
        bd_value *value = twin->outputs[i];
        if (!node->outputs[i])
            continue;
        value->rank = node->outputs[i]->rank;
        BD_TRY(bd_from_bytes(graph, node, grid, &value, err));
        bd_graph_replace_uses(graph, node->outputs[i], value);
    }
    bd_graph_remove_node(graph, node);
    return BD_OK;
}

/* For a Requantize, a ToBytes or a QuantizeLinear. */
static bd_status convert_rounding(bd_graph *graph, bd_node *node, nd_quantization grid, bd_error *err)
{
    bd_value *value = node->inputs[0];
    if (!nd_rounds(grid) || !(is_bytes(value) || bd_is(node, ".ToBytes")))
        return BD_OK;
    BD_TRY(bd_to_bytes(graph, node, grid, &value, err));
    if (bd_result(node)->dtype == ND_F32)
        BD_TRY(bd_from_bytes(graph, node, grid, &value, err));
    if (bd_result(node)->dtype == ND_I8)
        BD_TRY(bd_flip_bytes(graph, node, &value, err));
    if (value != bd_result(node))
        bd_replace(graph, node, value);
    return BD_OK;
}

bd_status bd_pass_bytes(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_value *x = bd_input(node, 0);
    if (!x || x->dtype != ND_F32 || x->is_sequence)
        return BD_OK;
    nd_quantization input = bd_grid_of(bd_input(bd_layer_within(node, &(bd_tail){0}), BD_LAYER_INPUT_GRID));
    if (nd_rounds(input))
        return convert_layer(graph, node, input, err);
    if (bd_is(node, ".Requantize") || bd_is(node, ".ToBytes"))
        return convert_rounding(graph, node, bd_grid_of(node->inputs[1]), err);
    if (bd_is(node, "QuantizeLinear"))
        return convert_rounding(graph, node, bd_fixed_grid(node), err);
    if (bd_is(node, "Add") || bd_is(node, "Sub") || bd_is(node, "Mul") || bd_is(node, ".ScaleShift"))
        return convert_arithmetic(graph, node, err);
    if (bd_moves_elements(node) && (node->op->dtypes & ND_TYPE(ND_U8)))
        return convert_move(graph, node, err);
    if (is_bytes(x) && bd_is(node, ".ChannelsLastGlobalAveragePool"))
        return convert_mean(graph, node, err);
    if (is_bytes(x) && (node->op->flags & BD_OP_READS_SHAPE) && (node->op->dtypes & ND_TYPE(ND_U8)))
        bd_node_set_input(node, 0, x->producer->inputs[0]);
    return BD_OK;
}
