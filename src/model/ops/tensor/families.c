#include "model/operator.h"

const bd_operator_family *const bd_tensor_families[] = {NULL};
