/* src/model/ops/table.h: all the operators that there are. */
#pragma once

#include "model/graph/operator.h"

/* NULL if there is none. `domain` is "" for ONNX's own. */
const bd_operator *bd_operator_find(const char *domain, const char *name, int opset);

/* Walks the whole table; NULL past its end. */
const bd_operator *bd_operator_at(size_t index);
