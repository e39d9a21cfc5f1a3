/* src/model/graph/check.h: holds a new node against its operator's table entry. */
#pragma once

#include "model/graph/edit.h"

/* The numbers of inputs and outputs, the type of input 0, sequences, and the attributes. */
BD_MUST_USE bd_status bd_node_spec_check(const bd_node_spec *spec, bd_error *err);
