/* src/core/nn/weights/passes_kernel.h: what the formats' products share. */
#pragma once

#include "core/nn/common/kernel.h"
#include "core/nn/weights/format.h"

/* As multiply_in_vectors, for bfloat16 and for four bytes in an element. */
void KERNEL(nd_amx_multiply_bf16)(const nd_block *block);
void KERNEL(nd_amx_multiply_int8)(const nd_block *block);

void KERNEL(nd_int8_finish)(const nd_sums *sums, const nd_output *output);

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
