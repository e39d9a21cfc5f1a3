#include "core/nn/bf16.h"

#include "core/nn/blocks.h"
#include "core/nn/common.h"

enum {
    /* With fewer, rounding each row costs more than its products save. */
    LEAST_DEPTH = 32,
    FEWEST_COLUMNS = 32,
};

static bool allows_bf16;

void nd_bf16_allow(bool is_allowed)
{
    allows_bf16 = is_allowed;
}

bool nd_bf16_is_used(void)
{
    return allows_bf16 && nd_isa_has_bf16();
}

bd_status nd_bf16_narrow(const nd_nn_kernels *kernels, nd_matrix *matrix, bd_error *err)
{
    if (!nd_bf16_is_used() || matrix->depth < LEAST_DEPTH || matrix->columns < FEWEST_COLUMNS)
        return BD_OK;
    nd_matrix halves = {NULL, bd_ceil_div(matrix->depth, 2), matrix->columns, ND_BF16X2};
    halves.data = nd_weights_alloc(nd_matrix_bytes(&halves, kernels->panel_width));
    if (!halves.data)
        return bd_no_memory(err);
    kernels->narrow_matrix(matrix, &halves);
    free(matrix->data);
    *matrix = halves;
    return BD_OK;
}
