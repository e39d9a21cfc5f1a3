/* Recognises GELU, Mish, swish and hard swish, which exporters spell out. Each is x * gate(x) * a constant.
 */
#include <math.h>

#include "model/passes/rewrite.h"

typedef struct gated {
    bd_match *match;
    bd_value *x, *gate;
    const char *op;
    double factor; /* the constant that the product needs */
    float alpha;
} gated;

/* If `value` is x * `expected`, takes that node and gives x. */
static bd_value *unscale(bd_match *match, const bd_value *value, double expected)
{
    float factor;
    bd_value *input = value ? bd_scaled_input(value->producer, &factor) : NULL;
    return input && bd_is_near(factor, expected) && bd_take(match, value->producer) ? input : NULL;
}

/* Takes the node that adds 1 to this one's result, and gives the sum. */
static bd_value *plus_one(bd_match *match, const bd_node *node)
{
    float number;
    bd_node *add = bd_take(match, bd_reader(bd_result(node), "Add"));
    return bd_shifted_input(add, &number) && number == 1 ? bd_result(add) : NULL;
}

static bool take_cube(bd_match *match, const bd_value *value, const bd_value *x)
{
    bd_node *power = bd_take(match, bd_producer(value, "Pow"));
    if (power)
        return power->inputs[0] == x && bd_number(power->inputs[1]) == 3;
    bd_node *cube = bd_take(match, bd_producer(value, "Mul"));
    return bd_other_input(bd_take(match, bd_producer(bd_other_input(cube, x), "Mul")), x) == x;
}

/* The x of sqrt(2 / pi) * (x + 0.044715 * x^3). */
static bd_value *take_tanh_argument(bd_match *match, const bd_value *argument)
{
    bd_node *sum = bd_take(match, bd_producer(unscale(match, argument, sqrt(M_2_PI)), "Add"));
    size_t count = match->count;
    for (size_t i = 0; sum && i < 2; i++) {
        match->count = count;
        if (take_cube(match, unscale(match, sum->inputs[1 - i], 0.044715), sum->inputs[i]))
            return sum->inputs[i];
    }
    return NULL;
}

static void take_sigmoid_argument(gated *g)
{
    float alpha;
    bd_value *unscaled = bd_scaled_input(g->x->producer, &alpha);
    if (unscaled && g->x->uses == 1) {
        bd_take(g->match, g->x->producer);
        g->x = unscaled;
        g->alpha = alpha;
    }
}

/* Matches the gate that is built around `node`. x or gate stays NULL if there is none. */
static void take_gate(gated *g, bd_node *node)
{
    bd_match *match = g->match;
    nd_activation activation = bd_activation_of(node);
    bd_value *input = bd_input(node, 0);
    float number;
    if (!input)
        return;
    if (bd_is(node, "Erf")) {
        /* The second is the square root of 2 in float16. */
        bd_value *x = unscale(match, input, M_SQRT1_2) ?: unscale(match, input, 1 / 1.4140625);
        *g = (gated){match, x, plus_one(match, node), ".Gelu", 0.5};
    } else if (activation.kind == ND_ACT_TANH && bd_producer(input, "Softplus")) {
        *g = (gated){match, bd_take(match, input->producer)->inputs[0], bd_result(node), ".Mish", 1};
    } else if (activation.kind == ND_ACT_TANH) {
        *g = (gated){match, take_tanh_argument(match, input), NULL, ".TanhGelu", 0.5};
        g->gate = plus_one(match, node);
    } else if (activation.kind == ND_ACT_SIGMOID) {
        *g = (gated){match, input, bd_result(node), ".Swish", 1, 1};
        take_sigmoid_argument(g);
    } else if (activation.kind == ND_ACT_HARD_SIGMOID && bd_is_near(activation.alpha, 1.0 / 6) &&
               activation.beta == 0.5F) {
        *g = (gated){match, input, bd_result(node), ".HardSwish", 1, 1.0F / 6};
    } else if (activation.kind == ND_ACT_CLIP && activation.alpha == 0 && activation.beta == 6) {
        bd_value *x = bd_shifted_input(bd_take(match, input->producer), &number);
        *g = (gated){match, number == 3 ? x : NULL, bd_result(node), ".HardSwish", 1.0 / 6, 1.0F / 6};
    }
}

/* If the value's one reader multiplies it by `expected`, takes that node and gives the product. */
static bd_value *scale(bd_match *match, const bd_value *value, double expected)
{
    float factor;
    bd_node *reader = value ? bd_value_only_reader(value) : NULL;
    return bd_scaled_input(reader, &factor) && bd_is_near(factor, expected)
               ? bd_result(bd_take(match, reader))
               : NULL;
}

/* The constant may apply to the gate, to x or to their product. */
static bd_value *take_product(gated *g)
{
    bd_value *scaled_gate = g->factor == 1 ? g->gate : scale(g->match, g->gate, g->factor);
    bd_value *gate = scaled_gate ? scaled_gate : g->gate;
    bd_node *product = bd_take(g->match, bd_reader(gate, "Mul"));
    bd_value *other = bd_other_input(product, gate);
    if (other == g->x)
        return scaled_gate ? bd_result(product) : scale(g->match, bd_result(product), g->factor);
    return !scaled_gate && unscale(g->match, other, g->factor) == g->x ? bd_result(product) : NULL;
}

bd_status bd_fuse_activation(bd_graph *graph, bd_node *node, bd_error *err)
{
    gated g = {&(bd_match){1, {node}}};
    take_gate(&g, node);
    bd_value *result = g.x && g.gate && g.x->dtype == ND_F32 ? take_product(&g) : NULL;
    if (!result)
        return BD_OK;
    bd_node_spec spec = {BD_INPUTS(g.x), BD_ATTRIBUTES(BD_ATTR_FLOAT("alpha", g.alpha))};
    return bd_fuse(graph, g.match, result->producer, g.op, &spec, err);
}
