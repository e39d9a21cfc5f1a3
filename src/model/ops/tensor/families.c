#include "model/graph/operator.h"

extern const bd_operator_family bd_arrange_family, bd_binary_family, bd_cast_family, bd_einsum_family,
    bd_gather_family, bd_generate_family, bd_pad_family, bd_pieces_family, bd_recurrent_family,
    bd_reduce_family, bd_reshape_family, bd_resize_family, bd_same_length_family, bd_search_family,
    bd_select_family, bd_softmax_family, bd_unary_family;

const bd_operator_family *const bd_tensor_families[] = {
    &bd_arrange_family,     &bd_binary_family,  &bd_cast_family,
    &bd_einsum_family,      &bd_gather_family,  &bd_generate_family,
    &bd_pad_family,         &bd_pieces_family,  &bd_recurrent_family,
    &bd_reduce_family,      &bd_reshape_family, &bd_resize_family,
    &bd_same_length_family, &bd_search_family,  &bd_select_family,
    &bd_softmax_family,     &bd_unary_family,   NULL,
};
