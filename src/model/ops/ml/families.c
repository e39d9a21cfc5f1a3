#include "model/graph/operator.h"

extern const bd_operator_family bd_category_family, bd_feature_family, bd_linear_model_family, bd_text_family,
    bd_tree_family;

const bd_operator_family *const bd_ml_families[] = {
    &bd_category_family, &bd_feature_family, &bd_linear_model_family, &bd_text_family, &bd_tree_family, NULL,
};
