#include <string.h>

#include "model/graph/types.h"
#include "model/ops/tensor/tensor.h"

/* As the file has them, so either may be a 16-bit float. */
typedef struct bit_cast {
    nd_dtype from, to;
} bit_cast;

/* A 16-bit float is held as a 32-bit one. Only the conversion that made it tells which kind it is. */
static nd_dtype declared_type(const bd_value *value)
{
    const bd_node *cast = value->producer;
    if (cast && strcmp(cast->op->name, "Convert") == 0)
        return cast->inputs[0]->dtype;
    nd_dtype target;
    bd_error ignored;
    bool is_cast = cast && strcmp(cast->op->name, "Cast") == 0 &&
                   bd_onnx_dtype(bd_attr_int(cast, "to", 0), &target, &ignored) == BD_OK;
    return is_cast ? target : value->dtype;
}

static bd_status bit_cast_prepare(bd_node *node, bd_error *err)
{
    bit_cast *state = node->state;
    BD_TRY(bd_onnx_dtype(bd_attr_int(node, "to", 0), &state->to, err));
    state->from = nd_dtype_size(state->to) == 2 ? declared_type(node->inputs[0]) : node->inputs[0]->dtype;
    if (nd_dtype_size(state->from) != nd_dtype_size(state->to))
        return bd_fail(err, BD_UNSUPPORTED, "reading the bits of %s as %s is not supported",
                       nd_dtype_name(state->from), nd_dtype_name(state->to));
    node->outputs[0]->dtype = bd_computed_dtype(state->to);
    return BD_OK;
}

static bd_status bit_cast_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const bit_cast *state = node->state;
    ND_AUTO narrowed = {0};
    if (state->from != in[0].dtype)
        BD_TRY(nd_converted(&in[0], state->from, &narrowed, ctx));
    /* A bool is 0 or 1, whatever the byte held. */
    nd_array bits = nd_borrow(narrowed.buffer ? narrowed.data : in[0].data,
                              state->to == ND_BOOL ? ND_U8 : state->to, &in[0].shape);
    return bits.dtype == out[0].dtype ? nd_copy(&bits, &out[0], ctx) : nd_cast(&bits, &out[0], ctx);
}

static const bd_operator operators[] = {
    {.name = "BitCast",
     .since_opset = 26,
     .inputs = {1, 1},
     .dtypes = ND_NUMBERS | ND_TYPE(ND_BOOL),
     .attributes = "to:i!",
     .note = "from FP16 or BF16 only straight after a model's input or a Cast",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(bit_cast),
     .prepare = bit_cast_prepare,
     .infer = bd_infer_same,
     .stacking = bd_stack_elements,
     .run = bit_cast_run},
};
BD_OPERATOR_FAMILY(bd_bit_cast_family, operators);
