/* If, Loop and Scan. bd_subgraph_call counts every iteration against the request's steps. */
#include <string.h>

#include "model/ops/common.h"
#include "model/ops/control/list.h"
#include "model/ops/control/scan.h"

static size_t own_inputs(const bd_node *node)
{
    return node->input_count - node->capture_count;
}

static bd_status expect_arity(const bd_node *node, const char *name, size_t inputs, size_t outputs,
                              bd_error *err)
{
    const bd_graph *graph = bd_attr(node, name)->graph;
    if (graph->input_count - node->capture_count != inputs || graph->output_count != outputs)
        return bd_fail(err, BD_INVALID, "its %s has %zu inputs and %zu outputs, but needs %zu and %zu", name,
                       graph->input_count - node->capture_count, graph->output_count, inputs, outputs);
    return BD_OK;
}

static bd_status expect_type(const bd_value *value, nd_dtype dtype, bool is_sequence, bd_error *err)
{
    if (value && (value->dtype != dtype || value->is_sequence != is_sequence))
        return bd_fail(err, BD_INVALID, "'%s' must be a %s of %s", value->name,
                       is_sequence ? "sequence" : "tensor", nd_dtype_name(dtype));
    return BD_OK;
}

static void type_output(bd_value *output, const bd_value *like, int rank)
{
    output->dtype = like->dtype;
    output->is_sequence = like->is_sequence;
    output->rank = rank;
}

static bd_status read_condition(const nd_array *a, bool *out, bd_error *err)
{
    BD_TRY(bd_expect_single(a, "the condition", err));
    *out = *(const uint8_t *)a->data;
    return BD_OK;
}

static bd_status if_prepare(bd_node *node, bd_error *err)
{
    const bd_attribute **branches = node->state;
    branches[false] = bd_attr(node, "else_branch");
    branches[true] = bd_attr(node, "then_branch");
    BD_TRY(expect_type(node->inputs[0], ND_BOOL, false, err));
    BD_TRY(expect_arity(node, "then_branch", 0, node->output_count, err));
    BD_TRY(expect_arity(node, "else_branch", 0, node->output_count, err));
    for (size_t i = 0; i < node->output_count; i++) {
        const bd_value *yes = branches[true]->graph->outputs[i];
        const bd_value *no = branches[false]->graph->outputs[i];
        BD_TRY(expect_type(no, yes->dtype, yes->is_sequence, err));
        type_output(node->outputs[i], yes, yes->rank == no->rank ? yes->rank : -1);
    }
    return BD_OK;
}

static bd_status if_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const bd_attribute *const *branches = node->state;
    bool condition;
    BD_TRY(read_condition(in, &condition, ctx->err));
    return bd_subgraph_call(branches[condition], in + 1, out, ctx);
}

static bd_plan *if_branch(const bd_node *node, const nd_array *in)
{
    const bd_attribute *const *branches = node->state;
    bool condition;
    bd_error ignored;
    return read_condition(in, &condition, &ignored) == BD_OK ? branches[condition]->plan : NULL;
}

/* A body takes values that are carried between iterations, and returns their successors and then what
 * the iteration yields. The node returns the last carried values, and then each yield's iterations joined. */
typedef struct loop_state {
    const bd_attribute *body;
    size_t first_carried; /* among the node's inputs and the body's */
    size_t first_result;  /* among the body's outputs */
    size_t carried;
} loop_state;

static bd_status prepare_loop(bd_node *node, size_t body_inputs, bd_error *err)
{
    loop_state *state = node->state;
    state->body = bd_attr(node, "body");
    if (node->output_count < state->carried)
        return bd_fail(err, BD_INVALID, "has %zu outputs for %zu carried values", node->output_count,
                       state->carried);
    BD_TRY(expect_arity(node, "body", body_inputs, state->first_result + node->output_count, err));
    for (size_t i = 0; i < node->output_count; i++) {
        const bd_value *result = state->body->graph->outputs[state->first_result + i];
        const bd_value *start = i < state->carried ? node->inputs[state->first_carried + i] : NULL;
        BD_TRY(expect_type(result, start ? start->dtype : result->dtype, start && start->is_sequence, err));
        type_output(node->outputs[i], result, -1);
    }
    return BD_OK;
}

/* One request's way through a Loop or a Scan. The carried values are kept in the node's outputs. */
typedef struct loop_run {
    const bd_node *node;
    const loop_state *state;
    nd_array *out;
    nd_array *arguments, *results; /* of the body; the arguments borrow */
    bd_list *yields;               /* by the node's output */
    size_t yielded_bytes;
} loop_run;

static void loop_release(loop_run *loop)
{
    for (size_t i = 0; loop->yields && i < loop->node->output_count; i++)
        bd_list_release(&loop->yields[i]);
    free(loop->yields);
    free(loop->arguments);
}
#define AUTO_LOOP __attribute__((cleanup(loop_release))) loop_run

static bd_status start_loop(loop_run *loop, const nd_array *in, bd_error *err)
{
    const bd_node *node = loop->node;
    const bd_graph *body = loop->state->body->graph;
    loop->arguments = calloc(body->input_count + body->output_count, sizeof(nd_array));
    loop->yields = calloc(node->output_count, sizeof(bd_list));
    if (!loop->arguments || !loop->yields)
        return bd_no_memory(err);
    loop->results = loop->arguments + body->input_count;
    memcpy(loop->results - node->capture_count, in + own_inputs(node), node->capture_count * sizeof *in);
    for (size_t i = 0; i < loop->state->carried; i++) {
        const nd_array *start = &in[loop->state->first_carried + i];
        if (node->outputs[i]->is_sequence)
            loop->out[i] = nd_retain(start);
        else
            BD_TRY(bd_array_keep(start, &loop->out[i], err));
    }
    return BD_OK;
}

static bd_status take_results(loop_run *loop, bool *continues, nd_context *ctx)
{
    const loop_state *state = loop->state;
    const nd_array *results = loop->results + state->first_result;
    for (size_t i = 0; i < state->carried; i++) {
        nd_release(&loop->out[i]);
        loop->out[i] = nd_retain(&results[i]);
    }
    for (size_t i = state->carried; i < loop->node->output_count; i++) {
        /* Twice, since joining the iterations will take as much again. */
        BD_TRY(bd_allowance_hold(ctx->allowance, &loop->yielded_bytes, 2 * bd_list_item_bytes(&results[i]),
                                 ctx->err));
        BD_TRY(bd_list_append(&loop->yields[i], &results[i], ctx->err));
    }
    return continues ? read_condition(loop->results, continues, ctx->err) : BD_OK;
}

/* `continues` is NULL for a body that returns no condition. */
static bd_status iterate(loop_run *loop, bool *continues, nd_context *ctx)
{
    const loop_state *state = loop->state;
    memcpy(loop->arguments + state->first_carried, loop->out, state->carried * sizeof(nd_array));
    size_t bytes = ctx->allowance->bytes;
    ctx->allowance->bytes -= loop->yielded_bytes / 2;
    bd_status status = bd_subgraph_call(state->body, loop->arguments, loop->results, ctx);
    ctx->allowance->bytes = bytes;
    if (status != BD_OK)
        return status;
    status = take_results(loop, continues, ctx);
    for (size_t i = 0; i < state->body->graph->output_count; i++)
        nd_release(&loop->results[i]);
    return status;
}

/* Scan's lists have an entry for each of its scanned inputs or outputs, and the default is 0. */
static int64_t list_entry(const bd_node *node, const char *name, size_t index)
{
    const nd_array *list = bd_attr_array(node, name);
    return list && index < (size_t)nd_count(list) ? bd_int_at(list, (int64_t)index) : 0;
}

static void reverse(bd_list *list)
{
    for (size_t i = 0; i < list->count / 2; i++) {
        nd_array first = list->items[i];
        list->items[i] = list->items[list->count - 1 - i];
        list->items[list->count - 1 - i] = first;
    }
}

/* After no iteration at all, only the body's declared shape tells what a yield would have looked like. */
static bd_status make_empty_yield(const bd_node *node, size_t index, nd_array *out, nd_context *ctx)
{
    const loop_state *state = node->state;
    const nd_shape *declared = &state->body->graph->declared_shapes[state->first_result + index];
    nd_shape shape = {0};
    BD_TRY(bd_set_rank(&shape, BD_MAX(declared->rank, 0) + 1, ctx->err));
    int axis;
    BD_TRY(
        bd_axis(list_entry(node, "scan_output_axes", index - state->carried), shape.rank, &axis, ctx->err));
    for (int i = 0; i < declared->rank; i++)
        shape.dims[i + (i >= axis)] = BD_MAX(declared->dims[i], 0);
    return nd_empty(node->outputs[index]->dtype, &shape, ND_C, out, ctx);
}

static bd_status join_yields(loop_run *loop, nd_context *ctx)
{
    const bd_node *node = loop->node;
    for (size_t i = loop->state->carried, yield = 0; i < node->output_count; i++, yield++) {
        bd_list *list = &loop->yields[i];
        if (list_entry(node, "scan_output_directions", yield))
            reverse(list);
        if (list->count == 0)
            BD_TRY(make_empty_yield(node, i, &loop->out[i], ctx));
        else
            BD_TRY(bd_join_items(list->items, list->count, list_entry(node, "scan_output_axes", yield), true,
                                 &loop->out[i], ctx->err));
    }
    return BD_OK;
}

/* Loop's first two inputs are optional, and captures may follow where they are left out. */
static const bd_value *loop_input(const bd_node *node, size_t index)
{
    return index < own_inputs(node) ? node->inputs[index] : NULL;
}

static bd_status loop_prepare(bd_node *node, bd_error *err)
{
    loop_state *state = node->state;
    *state = (loop_state){.first_carried = 2, .first_result = 1, .carried = BD_MAX(own_inputs(node), 2) - 2};
    for (size_t i = 2; i < own_inputs(node); i++)
        if (!node->inputs[i])
            return bd_fail(err, BD_INVALID, "input %zu is left out, but it is not optional", i);
    BD_TRY(expect_type(loop_input(node, 0), ND_I64, false, err));
    BD_TRY(expect_type(loop_input(node, 1), ND_BOOL, false, err));
    BD_TRY(prepare_loop(node, 2 + state->carried, err));
    return expect_type(bd_attr(node, "body")->graph->outputs[0], ND_BOOL, false, err);
}

static bd_status loop_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    int64_t limit = INT64_MAX;
    bool continues = true;
    if (loop_input(node, 0))
        BD_TRY(bd_read_int(&in[0], "the trip count", &limit, ctx->err));
    if (loop_input(node, 1))
        BD_TRY(read_condition(&in[1], &continues, ctx->err));

    AUTO_LOOP loop = {node, node->state, out};
    BD_TRY(start_loop(&loop, in, ctx->err));
    bd_value *const *declared = loop.state->body->graph->inputs;
    int64_t iteration = 0;
    loop.arguments[0] = nd_borrow(&iteration, ND_I64, &(nd_shape){declared[0]->rank, {1}});
    loop.arguments[1] = nd_borrow(&continues, ND_BOOL, &(nd_shape){declared[1]->rank, {1}});
    for (; iteration < limit && continues; iteration++)
        BD_TRY(iterate(&loop, &continues, ctx));
    return join_yields(&loop, ctx);
}

bd_status bd_scan_prepare(bd_node *node, bd_error *err)
{
    int64_t scanned = bd_attr_int(node, "num_scan_inputs", 0);
    if (scanned < 1 || (size_t)scanned > own_inputs(node))
        return bd_fail(err, BD_INVALID, "cannot scan %" PRId64 " of its %zu inputs", scanned,
                       own_inputs(node));
    ((loop_state *)node->state)->carried = own_inputs(node) - (size_t)scanned;
    return prepare_loop(node, own_inputs(node), err);
}

/* The scanned axis of the node's input `index`. */
static bd_status scanned_axis(const loop_run *loop, const nd_array *in, size_t index, int *axis,
                              bd_error *err)
{
    int64_t given = list_entry(loop->node, "scan_input_axes", index - loop->state->carried);
    return bd_axis(given, in[index].shape.rank, axis, err);
}

static bd_status cut_arguments(loop_run *loop, const nd_array *in, int64_t iteration, int64_t length,
                               bd_error *err)
{
    for (size_t i = loop->state->carried; i < own_inputs(loop->node); i++) {
        int axis;
        BD_TRY(scanned_axis(loop, in, i, &axis, err));
        if (in[i].shape.dims[axis] != length)
            return bd_fail(err, BD_INVALID, "its inputs have lengths %" PRId64 " and %" PRId64, length,
                           in[i].shape.dims[axis]);
        const char *directions = loop->node->opset < 9 ? "directions" : "scan_input_directions";
        bool is_reversed = list_entry(loop->node, directions, i - loop->state->carried);
        BD_TRY(bd_cut_item(&in[i], axis, is_reversed ? length - 1 - iteration : iteration, 1, false,
                           &loop->arguments[i], err));
    }
    return BD_OK;
}

bd_status bd_scan_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    AUTO_LOOP loop = {node, node->state, out};
    size_t first = loop.state->carried;
    int axis;
    BD_TRY(start_loop(&loop, in, ctx->err));
    BD_TRY(scanned_axis(&loop, in, first, &axis, ctx->err));
    for (int64_t iteration = 0, length = in[first].shape.dims[axis]; iteration < length; iteration++) {
        bd_status status = cut_arguments(&loop, in, iteration, length, ctx->err);
        if (status == BD_OK)
            status = iterate(&loop, NULL, ctx);
        for (size_t i = first; i < own_inputs(node); i++)
            nd_release(&loop.arguments[i]);
        BD_TRY(status);
    }
    return join_yields(&loop, ctx);
}

static const bd_operator operators[] = {
    {.name = "If",
     .inputs = {1, 1},
     .outputs = {1, BD_VARIADIC},
     .dtypes = ND_TYPE(ND_BOOL),
     .attributes = "then_branch:g! else_branch:g!",
     .flags = BD_OP_SEQUENCES,
     .state_size = 2 * sizeof(bd_attribute *),
     .prepare = if_prepare,
     .compute = if_compute,
     .branch = if_branch},
    {.name = "Loop",
     .inputs = {0, BD_VARIADIC},
     .outputs = {1, BD_VARIADIC},
     .dtypes = ND_TYPE(ND_I64),
     .attributes = "body:g!",
     .flags = BD_OP_SEQUENCES,
     .state_size = sizeof(loop_state),
     .prepare = loop_prepare,
     .compute = loop_compute},
    {.name = "Scan",
     .since_opset = 8,
     .inputs = {0, BD_VARIADIC},
     .outputs = {1, BD_VARIADIC},
     .dtypes = ND_TYPE(ND_I64),
     .attributes = "body:g! num_scan_inputs:i! directions:I",
     .flags = BD_OP_SEQUENCES,
     .state_size = sizeof(loop_state),
     .prepare = bd_batched_scan_prepare,
     .compute = bd_batched_scan_compute},
    {.name = "Scan",
     .since_opset = 9,
     .inputs = {1, BD_VARIADIC},
     .outputs = {1, BD_VARIADIC},
     .dtypes = ND_ANY_TYPE,
     .attributes = "body:g! num_scan_inputs:i! scan_input_axes:I scan_input_directions:I scan_output_axes:I "
                   "scan_output_directions:I",
     .state_size = sizeof(loop_state),
     .prepare = bd_scan_prepare,
     .compute = bd_scan_compute},
};
BD_OPERATOR_FAMILY(bd_flow_family, operators);
