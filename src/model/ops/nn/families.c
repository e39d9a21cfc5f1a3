#include "model/operator.h"

const bd_operator_family *const bd_nn_families[] = {NULL};
