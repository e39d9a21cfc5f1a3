/* An optional is the tensor or the sequence that it holds, or else an empty one of the shape BD_NO_ELEMENT.
 * So a request's shapes tell whether it gave an optional input, and which branch an If on that takes. */
#include "model/graph/signature.h"
#include "model/graph/types.h"
#include "model/ops/common.h"
#include "model/ops/control/list.h"

static bd_status pass_sequence(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                               nd_context *ctx BD_UNUSED)
{
    *out = nd_retain(in);
    return BD_OK;
}

static bd_status make_none(const bd_node *node, const nd_array *in BD_UNUSED, nd_array *out, nd_context *ctx)
{
    if (!node->outputs[0]->is_sequence)
        return nd_empty(out->dtype, BD_NO_ELEMENT, ND_C, out, ctx);
    BD_TRY(bd_sequence_new(out, ctx->err));
    out->shape = *BD_NO_ELEMENT;
    return BD_OK;
}

static bd_status get_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    if (bd_has_no_element(in))
        return bd_fail(err, BD_INVALID, "needs the optional '%s', which has no value", node->inputs[0]->name);
    out->shape = in->shape;
    return BD_OK;
}

static bd_status get_sequence(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(get_infer(node, in, out, ctx->err));
    return pass_sequence(node, in, out, ctx);
}

static bd_status optional_prepare(bd_node *node, bd_error *err);

/* These take the place of the entries below, which are views of a tensor. Folding prepares a node again. */
static const bd_operator none = {
    .name = "Optional", .attributes = "type:I", .prepare = optional_prepare, .compute = make_none};
static const bd_operator wrapped_sequence = {.name = "Optional", .inputs = {1, 1}, .compute = pass_sequence};
static const bd_operator sequence_element = {
    .name = "OptionalGetElement", .inputs = {1, 1}, .compute = get_sequence};

/* The importer gives a type as its elements' number, and whether it is a sequence. */
static bd_status optional_prepare(bd_node *node, bd_error *err)
{
    bd_value *output = node->outputs[0];
    if (bd_node_input(node, 0)) {
        output->is_sequence = node->inputs[0]->is_sequence;
        node->op = output->is_sequence ? &wrapped_sequence : node->op;
        return BD_OK;
    }
    const nd_array *type = bd_attr_array(node, "type");
    if (!type || nd_count(type) != 2)
        return bd_fail(err, BD_INVALID, "needs an input or attribute 'type'");
    BD_TRY(bd_onnx_dtype(bd_int_at(type, 0), &output->dtype, err));
    output->dtype = bd_computed_dtype(output->dtype);
    output->is_sequence = bd_int_at(type, 1);
    node->op = &none;
    return BD_OK;
}

static bd_status get_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->is_sequence = node->inputs[0]->is_sequence;
    node->op = node->inputs[0]->is_sequence ? &sequence_element : node->op;
    return BD_OK;
}

static bd_status has_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = ND_BOOL;
    node->outputs[0]->rank = 0;
    return BD_OK;
}

static bd_status has_infer(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, nd_array *out,
                           bd_error *err BD_UNUSED)
{
    out->shape = *ND_SCALAR;
    return BD_OK;
}

static bd_status has_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx BD_UNUSED)
{
    *(uint8_t *)out->data = bd_node_input(node, 0) && !bd_has_no_element(in);
    return BD_OK;
}

#define OPTIONAL_OPERATOR(op_name, min_inputs, more_flags)                                                   \
    .name = (op_name), .since_opset = 15, .inputs = {min_inputs, 1}, .dtypes = ND_ANY_TYPE,                  \
    .flags = BD_OP_SEQUENCES | (more_flags)

static const bd_operator operators[] = {
    {OPTIONAL_OPERATOR("Optional", 0, BD_OP_RESHAPES), .attributes = "type:I", .prepare = optional_prepare,
     .infer = bd_infer_same},
    {OPTIONAL_OPERATOR("OptionalGetElement", 1, BD_OP_RESHAPES | BD_OP_KEEPS_RANK), .prepare = get_prepare,
     .infer = get_infer},
    {OPTIONAL_OPERATOR("OptionalHasElement", 0, BD_OP_READS_SHAPE), .prepare = has_prepare,
     .infer = has_infer, .run = has_run},
};
BD_OPERATOR_FAMILY(bd_optional_family, operators);
