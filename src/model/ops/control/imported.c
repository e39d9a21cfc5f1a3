/* Operators that exist for the importer. It rewrites the first three, whose entries serve to check and
 * to list them, and it puts Convert next to each FP16 or BF16 input and output of a model. */
#include "core/ops/copy.h"
#include "core/ops/formula.h"
#include "model/ops/common.h"

static bd_status convert_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = (nd_dtype)bd_attr_int(node, "dtype", ND_F32);
    return BD_OK;
}

static bd_status convert_run(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                             nd_context *ctx)
{
    return nd_cast(in, out, ctx);
}

static void convert_formula(const bd_node *node, nd_formula *formula)
{
    nd_formula_add(formula, (nd_term){ND_TERM_CAST, node->outputs[0]->dtype, {0}});
}

static const bd_operator operators[] = {
    {.name = "Constant",
     .attributes = "value:t sparse_value:t value_float:f value_floats:F value_int:i value_ints:I "
                   "value_string:s value_strings:S"},
    {.name = "Identity", .inputs = {1, 1}, .dtypes = ND_ANY_TYPE, .flags = BD_OP_SEQUENCES},
    {.name = "CastLike",
     .since_opset = 15,
     .inputs = {2, 2},
     .dtypes = ND_ANY_TYPE,
     .attributes = "saturate:i round_mode:s"},
    {.name = "Convert",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, 1},
     .dtypes = ND_TYPE(ND_F16) | ND_TYPE(ND_BF16) | ND_TYPE(ND_F32),
     .attributes = "dtype:i!",
     .flags = BD_OP_KEEPS_RANK,
     .prepare = convert_prepare,
     .infer = bd_infer_same,
     BD_MAPPING_FIELDS,
     .device = BD_DEVICE_LANES,
     .formula = convert_formula,
     .run = convert_run},
};
BD_OPERATOR_FAMILY(bd_importer_family, operators);
