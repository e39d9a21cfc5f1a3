#include "model/operator.h"

extern const bd_operator_family bd_importer_family;

const bd_operator_family *const bd_control_families[] = {&bd_importer_family, NULL};
