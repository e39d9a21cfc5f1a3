/* Turns products with blockwise or narrow integer weights into BlockwiseDense, which keeps their width. */
#include "model/ops/quantized/blockwise.h"

#include "model/ops/quantized/quantized.h"
#include "model/passes/rewrite.h"

enum {
    NBITS_SCALES = 2,
    NBITS_ZERO_POINTS,
    NBITS_GROUPS,
    NBITS_BIAS,
};

/* Its own `prepare` has seen to it that the weights are constant. */
static bd_status convert_own_operator(bd_graph *graph, bd_node *node, bd_blockwise_layout layout,
                                      bd_error *err)
{
    bd_value *bias = bd_input(node, NBITS_BIAS);
    bool keeps_bias = bd_suits_as_bias(bias, bd_attr_int(node, "N", 0));
    bd_node_spec spec = {BD_INPUTS(node->inputs[0], node->inputs[1], keeps_bias ? bias : NULL,
                                   node->inputs[NBITS_SCALES], bd_input(node, NBITS_ZERO_POINTS)),
                         BD_ATTRIBUTES(BD_ATTR_INT("layout", layout),
                                       BD_ATTR_INT("K", bd_attr_int(node, "K", 0)),
                                       BD_ATTR_INT("N", bd_attr_int(node, "N", 0)),
                                       BD_ATTR_INT("bits", bd_attr_int(node, "bits", 4)),
                                       BD_ATTR_INT("block_size", bd_attr_int(node, "block_size", 0)),
                                       BD_ATTR_INT("quant_type", bd_attr_int(node, "quant_type", 0)))};
    bd_value *result;
    BD_TRY(bd_insert_for(graph, node, ".BlockwiseDense", &spec, &result, err));
    if (!keeps_bias)
        BD_TRY(bd_insert(graph, node, "Add", &(bd_node_spec){BD_INPUTS(result, bias)}, &result, err));
    bd_replace(graph, node, result);
    return BD_OK;
}

/* Whether there is one scale, one for each column, or one for each block of a column. */
static bool has_column_grid(const bd_node *dequantize, int depth_axis)
{
    const nd_shape *scales = &dequantize->inputs[1]->constant.shape;
    const nd_array *zero_points = bd_node_constant(dequantize, 2);
    if (nd_shape_count(scales) == 1)
        return !zero_points || nd_count(zero_points) == 1;
    int64_t axis = bd_attr_int(dequantize, "axis", 1), size = bd_attr_int(dequantize, "block_size", 0);
    int wanted = size ? depth_axis : !depth_axis;
    nd_shape expected = dequantize->inputs[0]->constant.shape;
    if (size)
        expected.dims[depth_axis] = (expected.dims[depth_axis] - 1) / size + 1;
    else
        expected = *ND_SHAPE(expected.dims[!depth_axis]);
    return (axis == wanted || axis == wanted - 2) && nd_shape_equal(scales, &expected) &&
           (!zero_points || nd_shape_equal(&zero_points->shape, scales));
}

static bd_status convert_product(bd_graph *graph, bd_node *node, bd_error *err)
{
    const bd_node *dequantize = node->inputs[1]->producer;
    if (!bd_dequantizes_weights(dequantize))
        return BD_OK;
    bd_value *weights = dequantize->inputs[0];
    bool is_transposed = bd_attr_int(node, "transB", 0);
    if (!weights->narrow_bits || weights->rank != 2 || nd_count(&weights->constant) == 0 ||
        bd_attr_int(node, "transA", 0) || bd_attr_float(node, "alpha", 1) != 1 ||
        !has_column_grid(dequantize, is_transposed))
        return BD_OK;
    int64_t channels = weights->constant.shape.dims[!is_transposed];
    float beta = bd_attr_float(node, "beta", 1);
    bd_value *bias = beta != 0 ? bd_input(node, 2) : NULL;
    if (bias && (!bd_is_per_channel(bias, channels) || bias->rank > 2))
        return BD_OK;
    if (bias)
        BD_TRY(bd_add_vector(graph, bias, channels, beta, &bias, err));
    bd_node_spec spec = {
        BD_INPUTS(node->inputs[0], weights, bias, dequantize->inputs[1], bd_input(dequantize, 2)),
        BD_ATTRIBUTES(BD_ATTR_INT("layout", BD_LAYOUT_DEQUANTIZE), BD_ATTR_INT("transB", is_transposed),
                      BD_ATTR_INT("block_size", bd_attr_int(dequantize, "block_size", 0)),
                      BD_ATTR_INT("matrix", bd_is(node, "Gemm") && bd_gemm_takes_matrix(node)))};
    return bd_replace_with(graph, node, ".BlockwiseDense", &spec, err);
}

bd_status bd_keep_narrow_weights(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_is(node, "ms.MatMulNBits"))
        return convert_own_operator(graph, node, BD_LAYOUT_NBITS, err);
    if (bd_is(node, "ms.MatMulBnb4"))
        return convert_own_operator(graph, node, BD_LAYOUT_BNB4, err);
    return bd_is(node, "MatMul") || bd_is(node, "Gemm") ? convert_product(graph, node, err) : BD_OK;
}
