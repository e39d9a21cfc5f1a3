/* Recognises attention: two products around a softmax, or ONNX's operator, with the transposes, scales
 * and masks that exporters put around them. The fused node checks the shapes when it runs. */
#include <math.h>
#include <string.h>

#include "core/nn/attention/attention.h"
#include "model/ops/common.h"
#include "model/ops/nn/fused_attention.h"
#include "model/passes/attention_window.h"
#include "model/passes/rewrite.h"

typedef struct attention {
    bd_match match;
    bd_value *inputs[BD_ATTENTION_INPUT_COUNT];
    bd_permutation orders[3];
    int64_t divisors, axis, window[2];
    int factors, masks, reshapes;
    int64_t mask_reshapes[ND_ATTENTION_MASKS];
    bd_node *masked; /* the node that reads the first mask, and as which input */
    size_t mask_index;
    bool swaps_keys;
    nd_zeroed_rows zeroed;
    float scale, fill;
} attention;

/* NULL unless nothing else reads the value, so that its producer can go into the match. */
static bd_node *private_producer(const bd_value *value)
{
    return value->uses == 1 ? value->producer : NULL;
}

/* A constant number, or what looks like one worked out from a shape. */
static bool is_factor(const bd_value *value)
{
    const bd_node *power = bd_producer(value, "Pow");
    return !isnan(bd_number(value)) || bd_producer(value, "Sqrt") ||
           (bd_number(bd_input(power, 1)) == -0.5F && bd_producer(bd_input(power, 0), "Cast"));
}

/* Steps back over a multiplication by a factor, if there is one. */
static bd_value *take_factor(attention *a, bd_value *value)
{
    bd_node *node = private_producer(value);
    bool divides = bd_is(node, "Div");
    if (!divides && !bd_is(node, "Mul"))
        return value;
    size_t which = !divides && !is_factor(node->inputs[1]) ? 0 : 1;
    if (!is_factor(node->inputs[which]) || a->factors == BD_ATTENTION_MAX_FACTORS)
        return value;
    a->divisors |= (int64_t)divides << a->factors;
    a->inputs[BD_ATTENTION_FACTORS + a->factors++] = node->inputs[which];
    return bd_take(&a->match, node)->inputs[1 - which];
}

/* Steps back over Reshape, Transpose and Reshape, which torch.export writes for the keys' transpose. */
static bd_value *take_reshaped_transpose(attention *a, bd_value *keys)
{
    bd_node *outer = private_producer(keys);
    bd_node *transpose = bd_is(outer, "Reshape") ? private_producer(outer->inputs[0]) : NULL;
    bd_permutation order = bd_permutation_of(transpose);
    if (!transpose || order.rank != 3 || order.axes[0] != 0 || order.axes[1] != 2)
        return keys;
    bd_node *inner = private_producer(transpose->inputs[0]);
    if (!bd_is(inner, "Reshape"))
        return keys;
    a->inputs[BD_ATTENTION_SWAPPED_KEYS] = bd_take(&a->match, outer)->inputs[1];
    a->inputs[BD_ATTENTION_FLAT_KEYS] = bd_take(&a->match, inner)->inputs[1];
    a->swaps_keys = false;
    bd_take(&a->match, transpose);
    return inner->inputs[0];
}

/* Steps back over up to two transposes. The kernel needs the queries' last axis dense. */
static void take_operand(attention *a, int which, bd_value *value)
{
    bd_permutation *order = &a->orders[which];
    for (int step = 0; step < 2; step++) {
        bd_permutation own = bd_permutation_of(private_producer(value));
        if (own.rank < 3 || own.rank > 4 || (order->rank && own.rank != order->rank) ||
            (which == BD_ATTENTION_Q && own.axes[own.rank - 1] != own.rank - 1))
            break;
        *order = order->rank ? bd_permutation_then(&own, order) : own;
        value = bd_take(&a->match, value->producer)->inputs[0];
    }
    a->inputs[which] = value;
}

/* The inputs from `first` on are met in the reverse of their order, and there are *count so far. */
static void put_first(bd_value **first, int *count, bd_value *value)
{
    for (int later = (*count)++; later > 0; later--)
        first[later] = first[later - 1];
    *first = value;
}

static bd_value *take_reshapes(attention *a, bd_value *scores)
{
    while (bd_is(private_producer(scores), "Reshape") && a->reshapes < BD_ATTENTION_MAX_RESHAPES) {
        const bd_node *reshape = bd_take(&a->match, scores->producer);
        put_first(&a->inputs[BD_ATTENTION_SCORE_SHAPES], &a->reshapes, reshape->inputs[1]);
        for (int i = 0; i < a->masks; i++)
            a->mask_reshapes[i]++;
        scores = reshape->inputs[0];
    }
    return scores;
}

/* Walks from the softmax's input back to the product of queries and keys. */
static bool take_scores(attention *a, bd_value *scores) /* NOLINT(misc-no-recursion) */
{
    scores = take_reshapes(a, scores);
    bd_node *sum = private_producer(scores);
    for (size_t i = 0; bd_is(sum, "Add") && a->masks < ND_ATTENTION_MASKS && i < 2; i++) {
        attention tried = *a;
        put_first(&tried.inputs[BD_ATTENTION_MASKS], &tried.masks, bd_take(&tried.match, sum)->inputs[1 - i]);
        memmove(tried.mask_reshapes + 1, a->mask_reshapes, sizeof a->mask_reshapes - sizeof(int64_t));
        tried.mask_reshapes[0] = 0;
        tried.masked = sum;
        tried.mask_index = 1 - i;
        if (take_scores(&tried, sum->inputs[i])) {
            *a = tried;
            return true;
        }
    }
    bd_node *product = bd_take(&a->match, private_producer(take_factor(a, scores)));
    if (!bd_is(product, "MatMul"))
        return false;
    take_operand(a, BD_ATTENTION_Q, take_factor(a, product->inputs[0]));
    take_operand(a, BD_ATTENTION_K, take_reshaped_transpose(a, take_factor(a, product->inputs[1])));
    return true;
}

/* Steps back over PyTorch's masked_fill, if the fill is so low that adding a score does not change it. */
static bd_value *take_fill(attention *a, bd_value *scores)
{
    bd_node *where = private_producer(scores);
    if (a->zeroed || !bd_is(where, "Where") || !(bd_number(where->inputs[1]) < -1e38F))
        return scores;
    a->inputs[BD_ATTENTION_HIDDEN] = where->inputs[0];
    a->fill = bd_number(where->inputs[1]);
    return bd_take(&a->match, where)->inputs[2];
}

/* Steps over Where(IsNaN(weights), 0, weights), if it is there. */
static bd_value *take_nan_guard(attention *a, bd_value *weights)
{
    for (const bd_use *use = weights->readers; use; use = use->next) {
        bd_node *where = bd_is(use->node, "IsNaN") ? bd_reader(bd_result(use->node), "Where") : NULL;
        if (where && bd_number(where->inputs[1]) == 0 && where->inputs[2] == weights) {
            a->zeroed = ND_ZERO_NAN_ROWS;
            bd_take(&a->match, use->node);
            return bd_result(bd_take(&a->match, where));
        }
    }
    return weights;
}

/* Both give the node that makes the result, or NULL. */

static bd_node *take_spelled_out(attention *a, bd_node *softmax)
{
    a->axis = bd_attr_int(softmax, "axis", softmax->opset < 13 ? 1 : -1);
    a->swaps_keys = true;
    bd_value *weights = take_nan_guard(a, bd_result(softmax));
    bd_node *product = bd_take(&a->match, bd_reader(weights, "MatMul"));
    if ((a->axis != -1 && a->axis < 2) || bd_input(product, 0) != weights ||
        !take_scores(a, take_fill(a, softmax->inputs[0])))
        return NULL;
    take_operand(a, BD_ATTENTION_V, product->inputs[1]);
    return product;
}

static bd_node *take_operator(attention *a, bd_node *node)
{
    a->scale = bd_attr_float(node, "scale", 0);
    bool has_heads = node->inputs[0]->rank == 4 || bd_permutation_of(node->inputs[0]->producer).rank == 4;
    if (!has_heads || node->input_count > 4 || bd_attr_float(node, "softcap", 0) > 0 ||
        (bd_attr(node, "scale") && a->scale == 0))
        return NULL;
    a->zeroed = ND_ZERO_MASKED_ROWS;
    a->window[0] = bd_attr_int(node, "left_window_size", -1);
    a->window[1] = bd_attr_int(node, "is_causal", 0) ? 0 : bd_attr_int(node, "right_window_size", -1);
    a->inputs[BD_ATTENTION_OPERATOR_MASK] = bd_input(node, 3);
    a->masked = node;
    a->mask_index = 3;
    for (int which = BD_ATTENTION_Q; which <= BD_ATTENTION_V; which++)
        take_operand(a, which, node->inputs[which]);
    return node;
}

/* If the only mask is built from positions, a WindowMask of this attention's own joins the match. */
static bd_status take_window_mask(bd_graph *graph, attention *a, bd_error *err)
{
    bd_value *mask = bd_input(a->masked, a->mask_index);
    if (!mask || a->masks > 1 || a->reshapes || a->inputs[BD_ATTENTION_HIDDEN] || a->window[0] >= 0 ||
        a->window[1] >= 0)
        return BD_OK;
    for (int which = BD_ATTENTION_Q; which < BD_ATTENTION_MASKS; which++)
        if (a->inputs[which] == mask) /* which is about to be replaced */
            return BD_OK;
    bd_node *shared;
    BD_TRY(bd_find_window_mask(graph, a->masked, mask, &shared, err));
    if (!shared)
        return BD_OK;
    bd_node_spec spec = {.name = shared->name,
                         .inputs = shared->inputs,
                         .input_count = shared->input_count,
                         BD_ATTRIBUTES_OF(shared)};
    BD_TRY(bd_insert(graph, a->masked, ".WindowMask", &spec, &mask, err));
    bd_node_set_input(a->masked, a->mask_index, mask);
    const bd_node *own = bd_take(&a->match, mask->producer);
    a->inputs[BD_ATTENTION_OPERATOR_MASK] = NULL;
    a->inputs[BD_ATTENTION_MASKS] = own->inputs[0];
    a->inputs[BD_ATTENTION_QUERY_POSITIONS] = own->inputs[1];
    a->inputs[BD_ATTENTION_KEY_POSITIONS] = bd_input(own, 2);
    a->fill = bd_attr_float(own, "fill", 0);
    for (int side = 0; side < 2; side++)
        a->window[side] = bd_int_at(bd_attr_array(own, "window"), side);
    return BD_OK;
}

bd_status bd_fuse_attention(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_result(node)->dtype != ND_F32)
        return BD_OK;
    attention a = {.match = {1, {node}}, .axis = -1, .window = {-1, -1}, .scale = 1};
    bd_node *last = bd_is(node, "Softmax")     ? take_spelled_out(&a, node)
                    : bd_is(node, "Attention") ? take_operator(&a, node)
                                               : NULL;
    if (!last)
        return BD_OK;
    bd_node *transpose = bd_reader(bd_result(last), "Transpose");
    bd_permutation after = bd_permutation_of(transpose);
    if (after.rank && after.axes[after.rank - 1] == after.rank - 1)
        last = bd_take(&a.match, transpose);
    else
        after.rank = 0;
    BD_TRY(take_window_mask(graph, &a, err));
    bd_attribute attributes[] = {
        BD_ATTR_INTS("q_perm", a.orders[BD_ATTENTION_Q].axes, a.orders[BD_ATTENTION_Q].rank),
        BD_ATTR_INTS("k_perm", a.orders[BD_ATTENTION_K].axes, a.orders[BD_ATTENTION_K].rank),
        BD_ATTR_INTS("v_perm", a.orders[BD_ATTENTION_V].axes, a.orders[BD_ATTENTION_V].rank),
        BD_ATTR_INTS("out_perm", after.axes, after.rank),
        BD_ATTR_INT("swap_keys", a.swaps_keys),
        BD_ATTR_INT("divisors", a.divisors),
        BD_ATTR_INT("axis", a.axis),
        BD_ATTR_INT("zeroed", a.zeroed),
        BD_ATTR_FLOAT("scale", a.scale),
        BD_ATTR_FLOAT("fill", a.fill),
        BD_ATTR_INTS("mask_reshapes", a.mask_reshapes, ND_ATTENTION_MASKS),
        BD_ATTR_INTS("window", a.window, 2),
    };
    bd_node_spec spec = {.inputs = a.inputs,
                         .input_count = BD_COUNT(a.inputs),
                         .attributes = attributes,
                         .attribute_count = BD_COUNT(attributes)};
    return bd_fuse(graph, &a.match, last, ".Attention", &spec, err);
}
