/* Element-wise nodes that run in one pass. Their nd_formula comes as the bytes of an attribute. */
#include "core/ops/formula.h"

#include <string.h>

#include "model/ops/common.h"
#include "model/ops/nn/stages.h"

static bd_status formula_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    nd_formula *formula = memcpy(node->state, bd_attr_array(node, "formula")->data, sizeof *formula);
    node->outputs[0]->dtype = formula->terms[formula->count - 1].dtype;
    return BD_OK;
}

static double formula_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return nd_formula_scratch(node->state, in, &out[0]);
}

static bd_status formula_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(bd_stages_run(node, in, out, true, ctx));
    return nd_evaluate(node->state, in, &out[0], ctx);
}

static const bd_operator operators[] = {
    {.name = "Elementwise",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, ND_FORMULA_INPUTS},
     .dtypes = ND_ANY_TYPE,
     .attributes = "formula:t! stages:g!",
     .in_place = BD_ALL_INPUTS,
     .state_size = sizeof(nd_formula),
     .prepare = formula_prepare,
     .infer = bd_stages_infer,
     BD_BROADCASTING_FIELDS(ALL),
     .scratch = formula_scratch,
     .device = BD_DEVICE_UNFUSED,
     .run = formula_run},
};
BD_OPERATOR_FAMILY(bd_formula_family, operators);
