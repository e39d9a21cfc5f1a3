#include "model/ops/nn/stages.h"

#include <float.h>

#include "core/ops/copy.h"
#include "core/profiler/record.h"

static const size_t stage_bytes = (size_t)2 << 30;

static void list_operands(const bd_node *node, const nd_array *in, nd_array *operands)
{
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            *operands++ = in[i];
}

typedef struct stages_cost {
    double flops, scratch;
} stages_cost;

/* `values` has an entry for each value of the stages' graph. */
static bd_status infer_stage(const bd_node *stage, nd_array *values, stages_cost *cost, bd_error *err)
{
    nd_array in[BD_MAX_STAGE_OPERANDS];
    size_t held = 0; /* by the largest input that is certain to have its own buffer */
    for (size_t i = 0; i < stage->input_count; i++) {
        const bd_value *input = stage->inputs[i];
        in[i] = !input ? (nd_array){0} : input->is_constant ? input->constant : values[input->id];
        if (input && input->producer && !(input->producer->op->flags & BD_OP_RESHAPES) &&
            !stage->op->in_place)
            held = BD_MAX(held, nd_array_bytes(&in[i]));
    }
    nd_array *out = &values[stage->outputs[0]->id];
    size_t bytes;
    out->dtype = stage->outputs[0]->dtype;
    BD_TRY(stage->op->infer(stage, in, out, err));
    BD_TRY(nd_shape_bytes(&out->shape, out->dtype, &bytes, err));
    *out = nd_borrow(NULL, out->dtype, &out->shape);
    if (stage->op->flops)
        cost->flops += stage->op->flops(stage, in, out);
    double own = stage->op->scratch && bytes ? stage->op->scratch(stage, in, out) : 0;
    if (!(stage->op->flags & BD_OP_RESHAPES))
        cost->scratch = BD_MAX(cost->scratch, (double)held + (double)bytes + own);
    return BD_OK;
}

static bd_status walk(const bd_node *node, const nd_array *in, nd_shape *shape, stages_cost *cost,
                      bd_error *err)
{
    const bd_graph *stages = bd_attr(node, BD_STAGES)->graph;
    BD_AUTO_FREE nd_array *values = calloc(stages->value_count, sizeof *values);
    if (!values)
        return bd_no_memory(err);
    nd_array operands[BD_MAX_STAGE_OPERANDS];
    list_operands(node, in, operands);
    for (size_t i = 0; i < stages->input_count; i++)
        values[stages->inputs[i]->id] = operands[i];
    for (const bd_node *stage = stages->nodes; stage; stage = stage->next)
        if (infer_stage(stage, values, cost, err) != BD_OK)
            return stage == stages->nodes ? err->status : bd_error_prefix(err, "in '%s'", stage->name);
    *shape = values[stages->outputs[0]->id].shape;
    return BD_OK;
}

bd_status bd_stages_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    return walk(node, in, &out[0].shape, &(stages_cost){0}, err);
}

static stages_cost cost_of(const bd_node *node, const nd_array *in)
{
    stages_cost cost = {0};
    bd_error ignored;
    return walk(node, in, &(nd_shape){0}, &cost, &ignored) == BD_OK ? cost : (stages_cost){0};
}

double bd_stages_flops(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    return cost_of(node, in).flops;
}

double bd_stages_scratch(const bd_node *node, const nd_array *in)
{
    return cost_of(node, in).scratch;
}

bd_status bd_stages_run(const bd_node *node, const nd_array *in, nd_array *out, bool fits, nd_context *ctx)
{
    if (fits && !nd_profiler_panics())
        return BD_OK;
    nd_array operands[BD_MAX_STAGE_OPERANDS];
    list_operands(node, in, operands);
    nd_allowance allowance = {.bytes = stage_bytes, .steps = UINT32_MAX, .work = DBL_MAX};
    nd_array result;
    BD_TRY(bd_subgraph_call(bd_attr(node, BD_STAGES), operands, &result,
                            &(nd_context){ctx->err, ctx->stream, &allowance, ctx->is_cancelled}));
    /* Where the kernel fits it runs all the same, so that a panic mode changes no answer's bits. */
    bd_status status = fits ? BD_OK : nd_copy(&result, &out[0], ctx);
    nd_release(&result);
    return status;
}

bd_status bd_run_each(const bd_node *node, const bd_member_call *calls, size_t count, nd_context *ctx)
{
    for (size_t i = 0; i < count; i++)
        if (nd_count(&calls[i].out[0]))
            BD_TRY(node->op->run(node, calls[i].in, calls[i].out, ctx));
    return BD_OK;
}
