/* SameLength keeps the check that passes/pick_early.c would lose: input 0 passes through, unless the values
 * that it was picked from have lengths that the original graph could not have broadcast. */
#include <inttypes.h>

#include "model/ops/tensor/tensor.h"

static bd_status same_length_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    keep_axis(node, 1);
    return BD_OK;
}

static bd_status same_length_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int64_t length = 1;
    for (size_t i = 1, first = 0; i < node->input_count; i++) {
        int axis;
        BD_TRY(check_axis(node, &in[i], &axis, err));
        int64_t own = in[i].shape.dims[axis];
        if (length == 1) {
            length = own;
            first = i;
        } else if (own != 1 && own != length) {
            return bd_fail(err, BD_INVALID,
                           "cannot broadcast \"%s\" with \"%s\": axis %d has the lengths %" PRId64
                           " and %" PRId64,
                           node->inputs[first]->name, node->inputs[i]->name, axis, length, own);
        }
    }
    out[0].shape = in[0].shape;
    return BD_OK;
}

static const bd_operator operators[] = {
    {.name = "SameLength",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, BD_VARIADIC},
     .dtypes = ND_ANY_TYPE,
     .attributes = "axis:i!",
     .flags = BD_OP_RESHAPES | BD_OP_KEEPS_RANK,
     .state_size = sizeof(int64_t),
     .prepare = same_length_prepare,
     .infer = same_length_infer},
};

BD_OPERATOR_FAMILY(bd_same_length_family, operators);
