#include "model/graph/operator.h"

extern const bd_operator_family bd_flow_family, bd_importer_family, bd_sequence_family;

const bd_operator_family *const bd_control_families[] = {&bd_flow_family, &bd_importer_family,
                                                         &bd_sequence_family, NULL};
