#include "model/passes/match.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "model/ops/nn/layout.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/table.h"

/* Moves *op past its prefix. */
static const char *domain_of(const char **op)
{
    const char *dot = strchr(*op, '.');
    const char *domain = !dot ? "" : dot == *op ? BD_INTERNAL_DOMAIN : BD_MICROSOFT_DOMAIN;
    *op = dot ? dot + 1 : *op;
    return domain;
}

bool bd_is(const bd_node *node, const char *op)
{
    const char *domain = domain_of(&op);
    return node && strcmp(node->op->name, op) == 0 &&
           strcmp(node->op->domain ? node->op->domain : "", domain) == 0;
}

const bd_operator *bd_named_operator(const char *op, int opset)
{
    const char *domain = domain_of(&op);
    return bd_operator_find(domain, op, opset);
}

bool bd_has_one_result(const bd_node *node)
{
    for (size_t i = 1; node && i < node->output_count; i++)
        if (node->outputs[i])
            return false;
    return node != NULL;
}

bd_node *bd_producer(const bd_value *value, const char *op)
{
    return value && bd_is(value->producer, op) ? value->producer : NULL;
}

bd_node *bd_reader(const bd_value *value, const char *op)
{
    bd_node *reader = value ? bd_value_only_reader(value) : NULL;
    return bd_is(reader, op) ? reader : NULL;
}

bool bd_is_whole_shape(const bd_node *node)
{
    return bd_is(node, "Shape") && bd_attr_int(node, "start", 0) == 0 && !bd_attr(node, "end");
}

bd_value *bd_other_input(const bd_node *node, const bd_value *value)
{
    if (!node || node->input_count != 2)
        return NULL;
    return node->inputs[0] == value ? node->inputs[1] : node->inputs[1] == value ? node->inputs[0] : NULL;
}

float bd_number(const bd_value *value)
{
    bool is_number = value && value->is_constant && value->dtype == ND_F32 && nd_count(&value->constant) == 1;
    return is_number ? *(const float *)value->constant.data : NAN;
}

bool bd_is_near(float number, double expected)
{
    return fabs(number - expected) <= 2e-6 * fabs(expected);
}

/* For a node that commutes. */
static bd_value *beside_number(const bd_node *node, float *number)
{
    for (size_t i = 0; i < 2; i++) {
        *number = bd_number(node->inputs[1 - i]);
        if (!isnan(*number))
            return node->inputs[i];
    }
    return NULL;
}

bd_value *bd_scaled_input(const bd_node *node, float *factor)
{
    if (bd_is(node, "Mul"))
        return beside_number(node, factor);
    *factor = bd_is(node, "Div") ? 1 / bd_number(node->inputs[1]) : NAN;
    return isnan(*factor) ? NULL : node->inputs[0];
}

bd_value *bd_shifted_input(const bd_node *node, float *number)
{
    *number = NAN;
    return bd_is(node, "Add") ? beside_number(node, number) : NULL;
}

static float clip_bound(const bd_node *node, size_t index, const char *name, float none)
{
    return bd_input(node, index) ? bd_number(node->inputs[index]) : bd_attr_float(node, name, none);
}

nd_activation bd_activation_of(const bd_node *node)
{
    static const struct {
        const char *op;
        nd_activation defaults;
    } activations[] = {
        {"Relu", {ND_ACT_RELU}},
        {"LeakyRelu", {ND_ACT_LEAKY_RELU, 0.01F}},
        {"Sigmoid", {ND_ACT_SIGMOID}},
        {"Tanh", {ND_ACT_TANH}},
        {"Gelu", {ND_ACT_GELU}},
        {".Gelu", {ND_ACT_GELU}},
        {"ms.Gelu", {ND_ACT_GELU}},
        {".TanhGelu", {ND_ACT_GELU_TANH}},
        {"Swish", {ND_ACT_SWISH, 1}},
        {".Swish", {ND_ACT_SWISH}},
        {"ms.QuickGelu", {ND_ACT_SWISH, 1.702F}},
        {"HardSigmoid", {ND_ACT_HARD_SIGMOID, 0.2F, 0.5F}},
        {"HardSwish", {ND_ACT_HARD_SWISH, 1.0F / 6, 0.5F}},
        {".HardSwish", {ND_ACT_HARD_SWISH, 1.0F / 6, 0.5F}},
    };
    if (bd_is(node, "Clip")) {
        nd_activation clip = {ND_ACT_CLIP, clip_bound(node, 1, "min", -FLT_MAX),
                              clip_bound(node, 2, "max", FLT_MAX)};
        return clip.alpha <= clip.beta ? clip : (nd_activation){0};
    }
    for (size_t i = 0; i < BD_COUNT(activations); i++) {
        nd_activation found = activations[i].defaults;
        if (!bd_is(node, activations[i].op))
            continue;
        if (strcmp(bd_attr_string(node, "approximate", ""), "tanh") == 0)
            found.kind = ND_ACT_GELU_TANH;
        return (nd_activation){found.kind, bd_attr_float(node, "alpha", found.alpha),
                               bd_attr_float(node, "beta", found.beta)};
    }
    return (nd_activation){0};
}

bd_permutation bd_layout_permutation(bool to_last, int rank)
{
    int order[ND_MAX_RANK];
    bd_layout_order(to_last, rank, order);
    bd_permutation permutation = {rank};
    for (int axis = 0; axis < rank; axis++)
        permutation.axes[axis] = order[axis];
    return permutation;
}

bd_permutation bd_permutation_of(const bd_node *node)
{
    if (bd_is(node, ".ChannelsFirst") || bd_is(node, ".ChannelsLast"))
        return bd_layout_permutation(node->op->variant, (int)bd_attr_int(node, "rank", 0));
    const nd_array *perm = bd_is(node, "Transpose") ? bd_attr_array(node, "perm") : NULL;
    bd_ints axes;
    bd_error ignored;
    if (!perm || nd_count(perm) > ND_MAX_RANK ||
        bd_read_axes(perm, (int)nd_count(perm), &axes, &ignored) != BD_OK)
        return (bd_permutation){0};
    bd_permutation permutation = {axes.count};
    memcpy(permutation.axes, axes.at, sizeof permutation.axes);
    return permutation;
}

bd_permutation bd_permutation_then(const bd_permutation *first, const bd_permutation *second)
{
    bd_permutation both = {second->rank};
    for (int axis = 0; axis < both.rank; axis++)
        both.axes[axis] = first->axes[second->axes[axis]];
    return both;
}

bool bd_permutation_is_identity(const bd_permutation *permutation)
{
    for (int axis = 0; axis < permutation->rank; axis++)
        if (permutation->axes[axis] != axis)
            return false;
    return true;
}

const nd_array *bd_reduced_axes(const bd_node *node)
{
    const nd_array *axes = bd_input(node, 1) ? bd_node_constant(node, 1) : bd_attr_array(node, "axes");
    return axes && nd_count(axes) > 0 ? axes : NULL;
}

bool bd_match_holds(const bd_match *match, const bd_node *node)
{
    for (size_t i = 0; i < match->count; i++)
        if (match->nodes[i] == node)
            return true;
    return false;
}

bd_node *bd_take(bd_match *match, bd_node *node)
{
    if (node && !bd_match_holds(match, node)) {
        assert(match->count < BD_MAX_MATCH);
        match->nodes[match->count++] = node;
    }
    return node;
}
