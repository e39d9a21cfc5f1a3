/* Gives operators with constant parameters the forms that the later passes work on. */
#include "core/array/view.h"
#include "core/nn/norm/norm.h"
#include "core/ops/elementwise.h"
#include "model/ops/nn/shapes.h"
#include "model/passes/rewrite.h"

static bd_status scale_weights(bd_graph *graph, float factor, bd_value **weights, bd_error *err)
{
    ND_AUTO scaled = {0};
    BD_TRY(bd_array_to_replace(*weights, &scaled, err));
    BD_TRY(nd_scalar(ND_MUL, &(*weights)->constant, factor, &scaled, ND_HOST(err)));
    return bd_graph_add_constant(graph, (*weights)->name, &scaled, weights, err);
}

static bd_status lower_product(bd_graph *graph, bd_node *node, bd_error *err)
{
    /* Packing transposes at no cost, and products that share the matrix then share its packed form. */
    bool skips_transpose = bd_is(node, "MatMul") && bd_transposes_weights(node->inputs[1]->producer);
    bd_value *weights = skips_transpose ? node->inputs[1]->producer->inputs[0] : node->inputs[1];
    bd_value *bias = bd_attr_float(node, "beta", 1) != 0 ? bd_input(node, 2) : NULL;
    if (!weights->is_constant || weights->dtype != ND_F32 || weights->rank != 2 ||
        nd_count(&weights->constant) == 0 || bd_attr_int(node, "transA", 0) ||
        bd_attr_int(node, "transBatchA", 0))
        return BD_OK;
    bool is_transposed = skips_transpose || bd_attr_int(node, "transB", 0);
    int64_t channels = weights->constant.shape.dims[is_transposed ? 0 : 1];
    if (bias && (!bd_is_per_channel(bias, channels) || bias->rank > 2))
        return BD_OK;
    if (bias)
        BD_TRY(bd_add_vector(graph, bias, channels, bd_attr_float(node, "beta", 1), &bias, err));
    float alpha = bd_attr_float(node, "alpha", 1);
    if (alpha != 1)
        BD_TRY(scale_weights(graph, alpha, &weights, err));
    bd_node_spec dense = {
        BD_INPUTS(node->inputs[0], weights, bias),
        BD_ATTRIBUTES(BD_ATTR_INT("transB", is_transposed),
                      BD_ATTR_INT("matrix", bd_is(node, "Gemm") && bd_gemm_takes_matrix(node)))};
    return bd_replace_with(graph, node, ".Dense", &dense, err);
}

static bd_status lower_batch_norm(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_value *x = node->inputs[0];
    nd_array statistics[4];
    for (size_t i = 0; i < BD_COUNT(statistics); i++) {
        statistics[i] = node->inputs[i + 1]->constant;
        if (!node->inputs[i + 1]->is_constant || statistics[i].shape.rank != 1 ||
            !nd_shape_equal(&statistics[i].shape, &statistics[0].shape) || x->rank < 2)
            return BD_OK;
    }
    ND_AUTO scale = {0};
    ND_AUTO shift = {0};
    BD_TRY(nd_batch_norm_factors(statistics, bd_attr_float(node, "epsilon", 1e-5F), x->dtype, &scale, &shift,
                                 ND_HOST(err)));
    bd_value *inputs[] = {x, NULL, NULL};
    for (size_t i = 1; i < BD_COUNT(inputs); i++) {
        nd_array per_channel = nd_borrow_along(i == 1 ? &scale : &shift, 1, x->rank);
        BD_TRY(bd_graph_add_constant(graph, node->inputs[i]->name, &per_channel, &inputs[i], err));
    }
    return bd_replace_with(graph, node, ".ScaleShift", &(bd_node_spec){.inputs = inputs, .input_count = 3},
                           err);
}

/* onnxruntime's Attention begins with one product for its queries, keys and values. */
static bd_status lower_projection(bd_graph *graph, bd_node *node, bd_error *err)
{
    const nd_array *weights = bd_node_constant(node, 1);
    bd_value *bias = bd_input(node, 2);
    if (!weights || weights->shape.rank != 2 || nd_count(weights) == 0 ||
        !bd_suits_as_bias(bias, weights->shape.dims[1]))
        return BD_OK;
    bd_value *projected;
    BD_TRY(bd_insert(graph, node, ".Dense",
                     &(bd_node_spec){BD_INPUTS(node->inputs[0], node->inputs[1], bias)}, &projected, err));
    bd_node_spec rest = {
        BD_INPUTS(projected, NULL, NULL, bd_input(node, 3), bd_input(node, 4), bd_input(node, 5)),
        BD_ATTRIBUTES_OF(node)};
    bd_value *result;
    BD_TRY(bd_insert_successor(graph, node, ".ProjectedAttention", &rest, &result, err));
    bd_replace(graph, node, result);
    return BD_OK;
}

bd_status bd_lower(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_is(node, "MatMul") || bd_is(node, "Gemm") || bd_is(node, "ms.FusedMatMul") ||
        bd_is(node, "ms.TransposeMatMul"))
        return lower_product(graph, node, err);
    if (bd_is(node, "ms.Attention"))
        return lower_projection(graph, node, err);
    return bd_is(node, "BatchNormalization") ? lower_batch_norm(graph, node, err) : BD_OK;
}
