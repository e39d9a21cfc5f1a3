#include "model/operator.h"

const bd_operator_family *const bd_ml_families[] = {NULL};
