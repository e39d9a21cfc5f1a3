/* A rounded value has only 256 states, so whatever element-wise steps lead from it alone to the next rounding
 * are one table. The steps' own kernels fill it. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "core/nn/matmul/matmul.h"
#include "model/graph/evaluate.h"
#include "model/passes/bytes.h"

enum {
    MAX_STEPS = 24, /* between two roundings */
    MAX_INPUTS = 3,
};

typedef struct chain {
    bd_value *root; /* the bytes that all else follows from, or the rounded floats */
    int steps;
} chain;

static bool start_from(chain *c, bd_value *value, float *reals)
{
    float steps[ND_BYTE_VALUES];
    bd_list_reals(bd_grid_of_value(value), steps);
    bd_value *root = bd_producer(value, ".FromBytes") ? value->producer->inputs[0] : value;
    const bd_node *table = bd_producer(root, ".ByteTable");
    root = table ? table->inputs[0] : root;
    for (int i = 0; i < ND_BYTE_VALUES; i++)
        reals[i] = steps[table ? ((const uint8_t *)table->inputs[1]->constant.data)[i] : i];
    /* An earlier table has left a ToBytes of the same rounding. */
    const bd_node *to_bytes = bd_producer(root, ".ToBytes");
    if (to_bytes && bd_producer(to_bytes->inputs[0], ".Requantize") &&
        bd_grids_are_alike(bd_grid_of(to_bytes->inputs[1]), bd_grid_of_value(to_bytes->inputs[0])))
        root = to_bytes->inputs[0];
    c->root = c->root ?: root;
    return c->root == root;
}

/* Whether it is a number that cannot raise the rank of what it meets. */
static bool is_setting(const bd_node *node, const bd_value *constant)
{
    bool is_lower = constant->rank == 0 || node->op->elementwise != BD_BROADCASTS_ALL;
    for (size_t i = 0; i < node->input_count; i++)
        is_lower |=
            node->inputs[i] && !node->inputs[i]->is_constant && node->inputs[i]->rank >= constant->rank;
    return is_lower && nd_count(&constant->constant) == 1;
}

/* Gives what the value is for each state of the root. A table would hide a NaN from a panic mode. */
static bool tabulate(chain *c, bd_value *value, float *reals) /* NOLINT(misc-no-recursion) */
{
    const bd_node *node = value->producer;
    if (nd_rounds(bd_grid_of_value(value)))
        return start_from(c, value, reals);
    if (!node || value->dtype != ND_F32 || !node->op->elementwise || node->op->pack ||
        node->output_count != 1 || node->input_count > MAX_INPUTS || ++c->steps > MAX_STEPS)
        return false;
    float operands[MAX_INPUTS][ND_BYTE_VALUES];
    nd_array in[MAX_INPUTS] = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        bd_value *input = node->inputs[i];
        if (!input)
            continue;
        if (input->is_constant
                ? !is_setting(node, input)
                : (i > 0 && node->op->elementwise == BD_MAPS_INPUT) || !tabulate(c, input, operands[i]))
            return false;
        in[i] =
            input->is_constant ? input->constant : nd_borrow(operands[i], ND_F32, ND_SHAPE(ND_BYTE_VALUES));
    }
    ND_AUTO out = {0};
    bool is_done;
    bd_error ignored;
    nd_allowance unlimited = {.bytes = SIZE_MAX, .work = DBL_MAX};
    if (bd_node_evaluate(node, in, &out, &unlimited, &is_done, &ignored) != BD_OK || !is_done ||
        nd_count(&out) != ND_BYTE_VALUES)
        return false;
    memcpy(reals, out.data, sizeof operands[0]);
    for (int i = 0; i < ND_BYTE_VALUES; i++)
        is_done &= isfinite(reals[i]) != 0;
    return is_done;
}

/* Where layers stay floats, one of them takes a lone activation for less than its way through bytes costs. */
static bool is_left_to_epilogue(const chain *c, const bd_node *last)
{
    return !nd_int8_pays() && c->steps == 1 && c->root->dtype == ND_F32 && c->root->uses == 1 &&
           bd_activation_of(last).kind != ND_ACT_NONE;
}

static bd_status adopt_bytes(bd_graph *graph, bd_node *dequantize, bd_error *err)
{
    nd_quantization grid = bd_fixed_grid(dequantize);
    bd_value *value = dequantize->inputs[0];
    if (!nd_rounds(grid) || value->is_constant)
        return BD_OK;
    if (value->dtype == ND_I8)
        BD_TRY(bd_flip_bytes(graph, dequantize, &value, err));
    BD_TRY(bd_from_bytes(graph, dequantize, grid, &value, err));
    bd_replace(graph, dequantize, value);
    return BD_OK;
}

bd_status bd_make_table(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_is(node, "DequantizeLinear"))
        return adopt_bytes(graph, node, err);
    bool gives_bytes = bd_is(node, "QuantizeLinear");
    nd_quantization grid = gives_bytes ? bd_fixed_grid(node) : bd_grid_of_value(bd_result(node));
    float reals[ND_BYTE_VALUES];
    chain c = {0};
    if (!nd_rounds(grid) || !tabulate(&c, node->inputs[0], reals) || c.steps == 0 ||
        is_left_to_epilogue(&c, node->inputs[0]->producer))
        return BD_OK;
    bd_value *value = c.root;
    if (value->dtype == ND_F32) {
        bd_node_spec spec = {BD_INPUTS(value, value->producer->inputs[1])};
        BD_TRY(bd_insert(graph, node, ".ToBytes", &spec, &value, err));
    }
    BD_TRY(bd_map_bytes(graph, node, reals, grid, &value, err));
    if (!gives_bytes)
        BD_TRY(bd_from_bytes(graph, node, grid, &value, err));
    else if (bd_result(node)->dtype == ND_I8)
        BD_TRY(bd_flip_bytes(graph, node, &value, err));
    bd_replace(graph, node, value);
    return BD_OK;
}
