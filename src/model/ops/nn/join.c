/* Join: a Concat of channels, whose convolutions and resizes write straight into the result, with the scale,
 * shift and activation that follow it. Its stages are those writers, the Concat, and the rest. */
#include "model/ops/nn/join.h"

#include "core/array/view.h"
#include "core/nn/norm/parts.h"
#include "model/ops/nn/stages.h"

#define SETTINGS (BD_INPUT(1 + BD_JOIN_SETTINGS) - BD_INPUT(1))

typedef struct join_state {
    nd_activation activation;
    int64_t concat; /* its place among the stages */
    bool scales;
} join_state;

static bd_status prepare_join(bd_node *node, bd_error *err BD_UNUSED)
{
    *(join_state *)node->state =
        (join_state){{(nd_activation_kind)bd_attr_int(node, "activation", ND_ACT_NONE),
                      bd_attr_float(node, "alpha", 0), bd_attr_float(node, "beta", 0)},
                     bd_attr_int(node, "writers", 0),
                     bd_attr_int(node, "scales", 0)};
    return BD_OK;
}

/* What a call comes to. A part that a stage is to write has no data. */
typedef struct join {
    const bd_graph *stages;
    const bd_node *node;
    const nd_array *in;
    const bd_node *concat;
    nd_parts parts;
    nd_array arrays[BD_MAX_STAGE_OPERANDS];
} join;

static nd_array operand_of(const join *j, const bd_value *value)
{
    for (size_t i = 0, given = 0; i < j->node->input_count; i++)
        if (j->node->inputs[i] && j->stages->inputs[given++] == value)
            return j->in[i];
    return value ? value->constant : (nd_array){0};
}

enum {
    MAX_WRITER_INPUTS = 8
};

static void list_inputs(const join *j, const bd_node *writer, nd_array inputs[MAX_WRITER_INPUTS])
{
    for (size_t i = 0; i < writer->input_count; i++)
        inputs[i] = operand_of(j, writer->inputs[i]);
}

/* The stages have passed `infer`. False if the scale would broadcast the result. */
static bool describe(const bd_node *node, const nd_array *in, const nd_array *out, join *j)
{
    const join_state *state = node->state;
    j->stages = bd_attr(node, BD_STAGES)->graph;
    j->node = node;
    j->in = in;
    j->concat = j->stages->nodes;
    for (int64_t i = 0; i < state->concat; i++)
        j->concat = j->concat->next;
    j->parts = (nd_parts){j->arrays, j->concat->input_count, .activation = state->activation};
    if (state->scales) {
        j->parts.scale = bd_node_constant(j->concat->next, 1);
        j->parts.shift = bd_node_constant(j->concat->next, 2);
    }
    int last = out->shape.rank - 1;
    int64_t channels = 0;
    for (size_t i = 0; i < j->parts.count; i++) {
        const bd_node *writer = j->concat->inputs[i]->producer;
        nd_array inputs[MAX_WRITER_INPUTS];
        bd_error ignored;
        j->arrays[i] = writer ? (nd_array){.dtype = ND_F32} : operand_of(j, j->concat->inputs[i]);
        if (writer)
            list_inputs(j, writer, inputs);
        if (writer && writer->op->infer(writer, inputs, &j->arrays[i], &ignored) != BD_OK)
            return false;
        channels += j->arrays[i].shape.dims[last];
    }
    return channels == out->shape.dims[last] && (!state->scales || nd_count(j->parts.scale) == channels);
}

/* Sets *stacking if the writers all stack, and gives the most scratch that one takes. */
static double ask_writers(const join *j, const nd_array *out, bd_stacking *stacking)
{
    double scratch = 0;
    int leading = out->shape.rank - 1;
    for (size_t i = 0; i < j->parts.count; i++) {
        const bd_node *writer = j->concat->inputs[i]->producer;
        nd_array inputs[MAX_WRITER_INPUTS];
        bd_stacking own = {0};
        if (!writer)
            continue;
        list_inputs(j, writer, inputs);
        writer->op->stacking(writer, inputs, &j->arrays[i], &own);
        leading = BD_MIN(leading, own.leading);
        if (writer->op->scratch)
            scratch = BD_MAX(scratch, writer->op->scratch(writer, inputs, &j->arrays[i]));
    }
    *stacking = (bd_stacking){leading, ~SETTINGS};
    return scratch;
}

static void stack_join(const bd_node *node, const nd_array *in, const nd_array *out, bd_stacking *stacking)
{
    join j;
    if (describe(node, in, out, &j))
        (void)ask_writers(&j, out, stacking);
}

static double join_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    join j;
    return describe(node, in, out, &j) ? ask_writers(&j, out, &(bd_stacking){0})
                                       : bd_stages_scratch(node, in);
}

static bd_status run_join(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    join j;
    bool fits = describe(node, in, out, &j);
    BD_TRY(bd_stages_run(node, in, out, fits, ctx));
    if (!fits)
        return BD_OK;
    int last = out->shape.rank - 1;
    int64_t first = 0;
    for (size_t i = 0; i < j.parts.count; first += j.arrays[i++].shape.dims[last]) {
        const bd_node *writer = j.concat->inputs[i]->producer;
        nd_array inputs[MAX_WRITER_INPUTS],
            place = nd_borrow_range(out, last, first, j.arrays[i].shape.dims[last], 1);
        if (!writer || nd_count(&place) == 0)
            continue;
        list_inputs(&j, writer, inputs);
        BD_TRY(writer->op->run(writer, inputs, &place, ctx));
    }
    return nd_join_parts(&j.parts, out, ctx);
}

static const bd_operator operators[] = {
    {.name = "Join",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, BD_MAX_STAGE_OPERANDS + BD_JOIN_SETTINGS},
     .shape_inputs = SETTINGS,
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "writers:i scales:i activation:i alpha:f beta:f stages:g!",
     .state_size = sizeof(join_state),
     .prepare = prepare_join,
     .infer = bd_stages_infer,
     .stacking = stack_join,
     .flops = bd_stages_flops,
     .scratch = join_scratch,
     .device = BD_DEVICE_UNFUSED,
     .run = run_join},
};
BD_OPERATOR_FAMILY(bd_join_family, operators);
