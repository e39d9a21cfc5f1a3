/* The one vector of a text that a classifier reads. */
#include "model/graph/types.h"
#include "model/import/hub/blocks.h"

static bd_value *cast(bd_builder *b, bd_value *x, nd_dtype dtype)
{
    return BD_BUILD(b, "Cast", BD_INPUTS(x), BD_ATTRIBUTES(BD_ATTR_INT("to", bd_onnx_type(dtype))));
}

/* [batch, length, 1]: 1 for a token and 0 for padding. */
static bd_value *token_weights(bd_builder *b, const bd_token_inputs *in)
{
    return BD_BUILD(b, "Unsqueeze", BD_INPUTS(cast(b, in->mask, ND_F32), BD_BUILD_INTS(b, 2)));
}

bd_value *bd_build_unpadded(bd_builder *b, const bd_token_inputs *in, bd_value *x)
{
    return BD_BUILD(b, "Mul", BD_INPUTS(x, token_weights(b, in)));
}

static bd_value *mean_of_tokens(bd_builder *b, const bd_token_inputs *in, bd_value *x)
{
    bd_value *weights = token_weights(b, in), *axes = BD_BUILD_INTS(b, 1);
    bd_value *sums = BD_BUILD(b, "ReduceSum", BD_INPUTS(BD_BUILD(b, "Mul", BD_INPUTS(x, weights)), axes));
    return BD_BUILD(b, "Div", BD_INPUTS(sums, BD_BUILD(b, "ReduceSum", BD_INPUTS(weights, axes))));
}

/* As in transformers, padding is told by its id if the model has one. */
static bd_value *last_token(bd_builder *b, const bd_token_inputs *in, bd_value *x)
{
    bd_value *is_token = in->mask;
    if (b->model->padding_id >= 0)
        is_token = BD_BUILD(b, "Sub", BD_INPUTS(in->ids, BD_BUILD_INTS(b, b->model->padding_id)));
    is_token = cast(b, cast(b, is_token, ND_BOOL), ND_I64);
    bd_value *counts = BD_BUILD(b, "CumSum", BD_INPUTS(is_token, BD_BUILD_INTS(b, 1)));
    bd_value *last = BD_BUILD(b, "ArgMax", BD_INPUTS(counts), BD_ATTRIBUTES(BD_ATTR_INT("axis", 1)));
    last = BD_BUILD(b, "Unsqueeze", BD_INPUTS(last, BD_BUILD_INTS(b, 2)));
    return BD_BUILD(b, "GatherND", .name = "last_token", BD_INPUTS(x, last),
                    BD_ATTRIBUTES(BD_ATTR_INT("batch_dims", 1)));
}

bd_value *bd_build_summary(bd_builder *b, const bd_token_inputs *in, bd_value *x)
{
    if (b->model->summary == BD_MEAN_OF_TOKENS)
        return mean_of_tokens(b, in, x);
    if (b->model->summary == BD_LAST_TOKEN)
        return last_token(b, in, x);
    return BD_BUILD(b, "Gather", .name = "first_token", BD_INPUTS(x, BD_BUILD_INTS(b, 0)),
                    BD_ATTRIBUTES(BD_ATTR_INT("axis", 1)));
}
