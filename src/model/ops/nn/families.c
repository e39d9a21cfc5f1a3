#include "model/graph/operator.h"

extern const bd_operator_family bd_attention_family, bd_bert_attention_family, bd_bert_normalization_family,
    bd_conv_family, bd_fused_attention_family, bd_fused_layer_family, bd_gated_activation_family,
    bd_layout_family, bd_normalization_family, bd_pool_family, bd_product_family;

const bd_operator_family *const bd_nn_families[] = {
    &bd_attention_family,
    &bd_bert_attention_family,
    &bd_bert_normalization_family,
    &bd_conv_family,
    &bd_fused_attention_family,
    &bd_fused_layer_family,
    &bd_gated_activation_family,
    &bd_layout_family,
    &bd_normalization_family,
    &bd_pool_family,
    &bd_product_family,
    NULL,
};
