/* src/model/ops/nn/shapes.h: shape checks that the neural-network operators share. */
#pragma once

#include "core/nn/common/checks.h"
#include "model/ops/common.h"

/* From opset 29 on, a Gemm's left operand may have any rank. */
static inline bool bd_gemm_takes_matrix(const bd_node *gemm)
{
    return gemm->opset < 29;
}

/* NULL if the output is left out or past the end. */
static inline nd_array *bd_optional_output(const bd_node *node, nd_array *out, size_t index)
{
    return bd_node_output(node, index) ? &out[index] : NULL;
}

/* That it is [batch, positions, heads * depth]. */
BD_MUST_USE static inline bd_status bd_expect_heads(const nd_array *a, const char *what, int64_t heads,
                                                    bd_error *err)
{
    BD_TRY(bd_expect_rank(a, what, 3, 3, err));
    if (heads >= 1 && heads <= BD_MAX(a->shape.dims[2], 1) && a->shape.dims[2] % heads == 0)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "%s has shape %s, which does not divide into %" PRId64 " heads", what,
                   nd_shape_text(&a->shape).text, heads);
}
