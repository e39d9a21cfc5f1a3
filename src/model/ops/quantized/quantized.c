#include "model/ops/quantized/quantized.h"

#include <string.h>

#include "core/nn/quantize/quantize.h"

/* Within these, 255 steps are finite and a step's reciprocal is a normal number. */
static const float least_scale = 1e-30F, greatest_scale = 1e30F;

static bool is_byte(const bd_value *value)
{
    return ND_TYPE(value->dtype) & BD_BYTE_TYPES;
}

static bool has_constant_grid(const bd_node *node)
{
    return node->inputs[1]->is_constant && (!bd_node_input(node, 2) || node->inputs[2]->is_constant);
}

bd_status bd_expect_alike_integers(const bd_node *node, size_t first, size_t second, bd_error *err)
{
    const bd_value *a = node->inputs[first], *b = bd_node_input(node, second);
    if (b && a->narrow_bits != b->narrow_bits)
        return bd_fail(err, BD_INVALID, "inputs '%s' and '%s' have integers of different widths", a->name,
                       b->name);
    return bd_expect_alike(node, BD_INPUT(first) | BD_INPUT(second), err);
}

bool bd_dequantizes_weights(const bd_node *node)
{
    if (!node || node->op->domain || strcmp(node->op->name, "DequantizeLinear") != 0)
        return false;
    const bd_value *weights = node->inputs[0];
    return weights->is_constant && is_byte(weights) && weights->rank >= 2 && has_constant_grid(node);
}

nd_quantization bd_fixed_grid(const bd_node *node)
{
    if (!node || !has_constant_grid(node))
        return (nd_quantization){0};
    const bd_value *bytes = node->inputs[0]->dtype == ND_F32 ? node->outputs[0] : node->inputs[0];
    const nd_array *scale = bd_node_constant(node, 1);
    const nd_array *zero_point = bd_node_constant(node, 2);
    if (!is_byte(bytes) || bytes->narrow_bits || nd_count(scale) != 1 ||
        (zero_point && nd_count(zero_point) != 1))
        return (nd_quantization){0};
    nd_quantization grid = {*(const float *)scale->data,
                            nd_zero_point_at(zero_point, 0) - (bytes->dtype == ND_I8 ? INT8_MIN : 0)};
    return grid.scale >= least_scale && grid.scale <= greatest_scale ? grid : (nd_quantization){0};
}

nd_quantization bd_grid_of(const bd_value *pair)
{
    const float *numbers = pair ? pair->constant.data : (float[2]){0};
    return (nd_quantization){numbers[0], (int32_t)numbers[1]};
}
