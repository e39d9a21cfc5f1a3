/* src/model/ops/tensor/arrange.h: operators that only reorder elements, seen as transposes. */
#pragma once

#include "model/graph/operator.h"

/* The input is read under `shape`, and axis i of the result is its axis order[i]. */
typedef struct bd_move {
    nd_shape shape;
    int order[ND_MAX_RANK];
} bd_move;

/* For a Transpose, a DepthToSpace or a SpaceToDepth whose `infer` accepts that input. */
bd_move bd_move_of(const bd_node *node, const nd_shape *input);
