#include "model/ops/nn/stages.h"

#include <float.h>

#include "core/ops/copy.h"
#include "core/profiler/record.h"

enum {
    MAX_OPERANDS = 12 /* of a fused node or of one of its stages */
};

static const size_t stage_bytes = (size_t)2 << 30;

static void list_operands(const bd_node *node, const nd_array *in, nd_array *operands)
{
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            *operands++ = in[i];
}

/* `values` has an entry for each value of the stages' graph. */
static bd_status infer_stage(const bd_node *stage, nd_array *values, double *flops, bd_error *err)
{
    nd_array in[MAX_OPERANDS] = {0};
    for (size_t i = 0; i < stage->input_count; i++) {
        const bd_value *input = stage->inputs[i];
        if (input)
            in[i] = input->is_constant ? input->constant : values[input->id];
    }
    nd_array *out = &values[stage->outputs[0]->id];
    size_t bytes;
    out->dtype = stage->outputs[0]->dtype;
    BD_TRY(stage->op->infer(stage, in, out, err));
    BD_TRY(nd_shape_bytes(&out->shape, out->dtype, &bytes, err));
    *out = nd_borrow(NULL, out->dtype, &out->shape);
    if (stage->op->flops)
        *flops += stage->op->flops(stage, in, out);
    return BD_OK;
}

static bd_status walk(const bd_node *node, const nd_array *in, nd_shape *shape, double *flops, bd_error *err)
{
    const bd_graph *stages = bd_attr(node, BD_STAGES)->graph;
    BD_AUTO_FREE nd_array *values = calloc(stages->value_count, sizeof *values);
    if (!values)
        return bd_no_memory(err);
    nd_array operands[MAX_OPERANDS];
    list_operands(node, in, operands);
    for (size_t i = 0; i < stages->input_count; i++)
        values[stages->inputs[i]->id] = operands[i];
    for (const bd_node *stage = stages->nodes; stage; stage = stage->next)
        if (infer_stage(stage, values, flops, err) != BD_OK)
            return stage == stages->nodes ? err->status : bd_error_prefix(err, "in '%s'", stage->name);
    *shape = values[stages->outputs[0]->id].shape;
    return BD_OK;
}

bd_status bd_stages_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    return walk(node, in, &out[0].shape, &(double){0}, err);
}

double bd_stages_flops(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    double flops = 0;
    bd_error ignored;
    return walk(node, in, &(nd_shape){0}, &flops, &ignored) == BD_OK ? flops : 0;
}

bd_status bd_stages_run(const bd_node *node, const nd_array *in, nd_array *out, bool fits, bd_error *err)
{
    if (fits && !nd_profiler_panics())
        return BD_OK;
    nd_array operands[MAX_OPERANDS];
    list_operands(node, in, operands);
    bd_allowance allowance = {.bytes = stage_bytes, .steps = UINT32_MAX, .work = DBL_MAX};
    nd_array result;
    BD_TRY(bd_subgraph_call(bd_attr(node, BD_STAGES), operands, &result, &allowance, err));
    /* Where the kernel fits it runs all the same, so that a panic mode changes no answer's bits. */
    bd_status status = fits ? BD_OK : nd_copy(&result, &out[0], err);
    nd_release(&result);
    return status;
}

bd_status bd_run_each(const bd_node *node, const bd_member_call *calls, size_t count, bd_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (nd_count(&calls[i].out[0]))
            BD_TRY(node->op->run(node, calls[i].in, calls[i].out, err));
    return BD_OK;
}
