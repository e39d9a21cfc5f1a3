/* Recognises layer and RMS normalisation, which exporters spell out below opsets 17 and 23. */
#include "model/ops/common.h"
#include "model/passes/rewrite.h"

/* How many last axes a ReduceMean averages, keeping them; 0 if it does anything else. */
static int last_axes(const bd_node *mean)
{
    const nd_array *given = mean && bd_attr_int(mean, "keepdims", 1) ? bd_reduced_axes(mean) : NULL;
    if (!given)
        return 0;
    int rank = mean->inputs[0]->rank;
    for (int64_t i = 0; rank < 0 && i < nd_count(given); i++)
        if (bd_int_at(given, i) >= 0)
            return 0;
    rank = rank < 0 ? ND_MAX_RANK : rank;
    bd_ints axes;
    bd_error ignored;
    if (bd_read_axes(given, rank, &axes, &ignored) != BD_OK)
        return 0;
    return bd_axes_mask(&axes) == (1U << rank) - (1U << (rank - axes.count)) ? axes.count : 0;
}

/* The x of x^2 or x * x. */
static bd_value *take_square(bd_match *match, const bd_value *value)
{
    bd_node *square = bd_take(match, value->producer);
    bool is_square = bd_is(square, "Pow") ? bd_number(square->inputs[1]) == 2
                                          : bd_is(square, "Mul") && square->inputs[0] == square->inputs[1];
    return is_square ? square->inputs[0] : NULL;
}

/* Takes x / root or x * (1 / root), and gives the last node. */
static bd_node *take_division(bd_match *match, const bd_value *x, const bd_value *root)
{
    bd_node *first = bd_take(match, bd_value_only_reader(root));
    bool divides = bd_is(first, "Div") && first->inputs[1] == root;
    if (divides && first->inputs[0] == x)
        return first;
    if (!bd_is(first, "Reciprocal") && !(divides && bd_number(first->inputs[0]) == 1))
        return NULL;
    bd_node *product = bd_take(match, bd_reader(bd_result(first), "Mul"));
    return bd_other_input(product, bd_result(first)) == x ? product : NULL;
}

/* If the next node is an `op` with a constant, takes it as the last, and gives the constant. */
static bd_value *take_parameter(bd_match *match, bd_node **last, const char *op)
{
    bd_node *next = bd_reader(bd_result(*last), op);
    bd_value *parameter = bd_other_input(next, bd_result(*last));
    if (!parameter || !parameter->is_constant)
        return NULL;
    *last = bd_take(match, next);
    return parameter;
}

/* Starts from the square root of the variance. */
bd_status bd_fuse_normalization(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (!bd_is(node, "Sqrt"))
        return BD_OK;
    bd_match match = {1, {node}};
    float epsilon;
    bd_value *variance = bd_shifted_input(bd_take(&match, node->inputs[0]->producer), &epsilon);
    int axes = last_axes(bd_take(&match, bd_producer(variance, "ReduceMean")));
    bd_value *x = axes ? take_square(&match, variance->producer->inputs[0]) : NULL;
    bd_node *last = x ? take_division(&match, x, bd_result(node)) : NULL;
    if (!last)
        return BD_OK;

    bd_node *centred = bd_producer(x, "Sub");
    bd_node *mean = bd_producer(bd_input(centred, 1), "ReduceMean");
    bool is_centred = last_axes(mean) == axes && mean->inputs[0] == centred->inputs[0];
    if (is_centred) {
        bd_take(&match, centred);
        x = bd_take(&match, mean)->inputs[0];
    }
    bd_value *scale = take_parameter(&match, &last, "Mul");
    bd_value *bias = take_parameter(&match, &last, "Add");
    bd_node_spec spec = {BD_INPUTS(x, scale, bias),
                         BD_ATTRIBUTES(BD_ATTR_INT("axis", -axes), BD_ATTR_FLOAT("epsilon", epsilon))};
    return bd_fuse(graph, &match, last, is_centred ? ".LayerNormalization" : ".RMSNormalization", &spec, err);
}
