/* src/core/nn/kernels/passes.h: what the two ways to multiply share of a block's passes. */
#pragma once

#include "core/nn/kernels/shared.h"

/* As nd_nn_multiply without a second pass of the activation, for halves or any four bytes. */
void KERNEL(nd_nn_multiply_in_amx)(const nd_block *block);

typedef struct run {
    int64_t offset, length;
} run;

/* Lists where the elements [first, first + count) of a row lie, and returns the end of the list. */
static inline run *list_runs(const nd_block *block, int64_t first, int64_t count, run *list)
{
    const nd_runs *runs = &block->runs;
    if (runs->length == 0) {
        *list = (run){block->offset + first, count};
        return list + 1;
    }
    int64_t index = first / runs->length;
    for (int64_t skip = first % runs->length; count > 0; index++, skip = 0, list++) {
        int64_t start = index / runs->across * runs->step[0] + index % runs->across * runs->step[1];
        *list = (run){block->offset + start + skip, BD_MIN(runs->length - skip, count)};
        count -= list->length;
    }
    return list;
}

/* A later pass adds to what the ones before have stored. */
VEC_INLINE nd_output next_pass_of(nd_output output)
{
    output.bias = NULL;
    output.addend = output.data;
    output.addend_stride = output.stride;
    return output;
}
