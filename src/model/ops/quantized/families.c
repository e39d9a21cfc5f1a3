#include "model/graph/operator.h"

extern const bd_operator_family bd_byte_layer_family, bd_dynamic_dense_family, bd_expanded_family,
    bd_integer_family, bd_linear_quantization_family, bd_static_layer_family;

const bd_operator_family *const bd_quantized_families[] = {
    &bd_byte_layer_family,
    &bd_dynamic_dense_family,
    &bd_expanded_family,
    &bd_integer_family,
    &bd_linear_quantization_family,
    &bd_static_layer_family,
    NULL,
};
