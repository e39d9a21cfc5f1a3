/* src/model/ops/nn/layout.h: images have their channels second in a model, and last in core/nn. */
#pragma once

#include <stdbool.h>

/* The permutation of the operator ChannelsLast, or else of ChannelsFirst, for a rank from 2 on. */
static inline void bd_layout_order(bool to_last, int rank, int *order)
{
    order[0] = 0;
    for (int axis = 1; axis < rank; axis++)
        order[axis] = to_last ? axis + 1 : axis - 1;
    if (to_last)
        order[rank - 1] = 1;
    else
        order[1] = rank - 1;
}
