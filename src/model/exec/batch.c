/* The ways into a run and out of it: stacks for a model, and one member's arrays for a subgraph. */
#include "model/exec/batch.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Whether the slot's buffer holds all that the members' results need. */
static bool lies_in_slot(const bd_run *run, const bd_value *value)
{
    if (value->is_constant || value->dtype == ND_STRING || !run->buffers[bd_slot_of(run->plan, value)])
        return false;
    for (size_t m = 0; m < run->count; m++) {
        const bd_cell *cell = bd_run_cell(run, m, value);
        if (bd_run_is_alive(run, m) && (!cell->shape || cell->own))
            return false;
    }
    return true;
}

static bd_status share_output(const bd_run *run, const bd_value *value, nd_stack *out, bd_error *err)
{
    BD_TRY(nd_stack_new(value->dtype, run->count, out, err));
    out->buffer = nd_buffer_retain(run->buffers[bd_slot_of(run->plan, value)]);
    for (size_t m = 0; m < run->count; m++) {
        const bd_cell *cell = bd_run_cell(run, m, value);
        out->members[m] = bd_run_is_alive(run, m) ? (nd_member){cell->data, *cell->shape}
                                                  : (nd_member){nd_buffer_data(out->buffer), *ND_SHAPE(0)};
    }
    return BD_OK;
}

static bd_status copy_output(const bd_run *run, const bd_value *value, nd_stack *out, bd_error *err)
{
    nd_buffer *table;
    BD_TRY(nd_buffer_new(run->count * (sizeof(nd_array) + sizeof(nd_array *)), &table, err));
    nd_array *parts = nd_buffer_data(table);
    const nd_array **pointers = (const nd_array **)(parts + run->count);
    for (size_t m = 0; m < run->count; m++) {
        parts[m] = bd_run_is_alive(run, m) ? bd_run_operand(run, m, value)
                                           : nd_borrow(parts, value->dtype, ND_SHAPE(0));
        parts[m].buffer = NULL; /* or a lone member would be shared, and its strings left behind */
        pointers[m] = &parts[m];
    }
    bd_status status = nd_stack_join(pointers, run->count, out, ND_HOST(err));
    nd_buffer_release(table);
    return status;
}

/* Inlined for each size. A float is a NaN if, without its sign, it lies above infinity. */
static inline __attribute__((always_inline)) void unify_sized(const nd_member *member, size_t size,
                                                              uint64_t infinity)
{
    uint64_t magnitude = UINT64_MAX >> (65 - 8 * size), quiet = infinity | infinity >> 1;
    char *element = member->data;
    for (int64_t left = nd_shape_count(&member->shape); left > 0; left--, element += size) {
        uint64_t bits = 0;
        memcpy(&bits, element, size);
        if (__builtin_expect((bits & magnitude) > infinity, false))
            memcpy(element, &quiet, size);
    }
}

/* In vectors, as most results have none. */
static bool may_have_nan(const nd_member *member)
{
    typedef float floats __attribute__((vector_size(16), aligned(1), may_alias));
    const float *x = member->data, *end = x + nd_shape_count(&member->shape);
    floats even = {0}, odd = {0};
    for (; end - x >= 16; x += 16) {
        const floats *four = (const floats *)x;
        even += four[0] + four[1];
        odd += four[2] + four[3];
    }
    even += odd;
    float sum = (even[0] + even[1]) + (even[2] + even[3]);
    for (; x < end; x++)
        sum += *x;
    return isnan(sum);
}

bool bd_is_computed(const bd_value *value)
{
    while (value->producer && (value->producer->op->flags & BD_OP_RESHAPES))
        value = value->producer->inputs[0];
    return value->producer;
}

/* Which of two NaNs an instruction passes on depends on the loop that it is in, and so on the batch. */
void bd_unify_nans(const bd_value *value, const nd_stack *stack)
{
    if (!bd_is_computed(value))
        return;
    for (const nd_member *member = stack->members; member < stack->members + stack->count; member++) {
        if (stack->dtype == ND_F32 && may_have_nan(member))
            unify_sized(member, 4, 0x7f800000);
        else if (stack->dtype == ND_F64)
            unify_sized(member, 8, 0x7ff0000000000000);
        else if (stack->dtype == ND_F16 || stack->dtype == ND_BF16)
            unify_sized(member, 2, stack->dtype == ND_F16 ? 0x7c00 : 0x7f80);
    }
}

void bd_run_stacks(bd_run *run, const nd_stack *inputs, const nd_allowance *allowance,
                   const nd_caller *callers, bd_error *const *errors)
{
    const bd_graph *graph = run->plan->graph;
    for (size_t i = 0; i < graph->input_count; i++)
        run->buffers[i] = nd_buffer_retain(inputs[i].buffer);
    for (size_t m = 0; m < run->count; m++) {
        for (size_t i = 0; i < graph->input_count; i++)
            run->operands[i] =
                nd_borrow(inputs[i].members[m].data, inputs[i].dtype, &inputs[i].members[m].shape);
        nd_caller caller = callers ? callers[m] : (nd_caller){0};
        nd_allowance own = *allowance;
        own.random = caller.random;
        bd_run_admit(run, m, run->operands, &own, caller.is_cancelled, errors[m]);
    }
    bd_run_steps(run);
}

static bd_status collect_outputs(const bd_run *run, nd_stack *outputs, bd_error *err)
{
    const bd_graph *graph = run->plan->graph;
    for (size_t i = 0; i < graph->output_count; i++) {
        const bd_value *value = graph->outputs[i];
        BD_TRY(lies_in_slot(run, value) ? share_output(run, value, &outputs[i], err)
                                        : copy_output(run, value, &outputs[i], err));
        bd_unify_nans(value, &outputs[i]);
    }
    return BD_OK;
}

void bd_plan_run(bd_plan *plan, const nd_stack *inputs, size_t count, const nd_allowance *allowance,
                 const nd_caller *callers, nd_stack *outputs, bd_error *const *errors)
{
    for (size_t i = 0; i < plan->graph->output_count; i++)
        outputs[i] = (nd_stack){0};
    for (size_t m = 0; m < count; m++)
        errors[m]->status = BD_OK;

    bd_run run;
    bd_error err;
    bd_status status = bd_run_init(&run, plan, count, ND_HOST(&err));
    if (status == BD_OK) {
        bd_run_stacks(&run, inputs, allowance, callers, errors);
        status = collect_outputs(&run, outputs, &err);
        bd_run_release(&run);
    }
    for (size_t m = 0; m < count && status != BD_OK; m++)
        if (errors[m]->status == BD_OK)
            *errors[m] = err;
}

bd_status bd_run_keep_outputs(bd_run *run, size_t member, nd_array *out, nd_context *ctx)
{
    const bd_graph *graph = run->plan->graph;
    for (size_t i = 0; i < graph->output_count; i++) {
        const bd_value *value = graph->outputs[i];
        nd_array result = bd_run_operand(run, member, value);
        if (value->is_sequence || (result.buffer && result.dtype != ND_STRING)) {
            out[i] = nd_retain(&result);
            continue;
        }
        run->members[member].work += (double)nd_array_bytes(&result) + (double)bd_text_bytes(&result);
        if (nd_dup(&result, ND_C, &out[i], ctx) != BD_OK) {
            while (i > 0)
                nd_release(&out[--i]);
            return ctx->err->status;
        }
    }
    return BD_OK;
}

void bd_run_enter_subgraph(bd_run *run, size_t member, const nd_array *inputs, const nd_allowance *allowance,
                           const atomic_bool *is_cancelled, bd_error *error)
{
    bd_run_admit(run, member, inputs, allowance, is_cancelled, error);
    if (allowance->steps > run->plan->step_count)
        run->members[member].allowance.steps -=
            run->plan->step_count + 1; /* an empty body costs something too */
    else
        bd_error_set(error, BD_TOO_LARGE,
                     "the request's loops ran more than the %" PRIu64 " steps that one request may",
                     allowance->step_limit);
}

bd_status bd_plan_call(bd_plan *plan, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_allowance *allowance = ctx->allowance;
    BD_TRY(nd_check_cancelled(ctx));
    bd_run run;
    BD_TRY(bd_run_init(&run, plan, 1, ctx));
    bd_run_enter_subgraph(&run, 0, in, allowance, ctx->is_cancelled, ctx->err);
    allowance->random.place++; /* for the next turn */
    bd_run_steps(&run);
    bd_status status = ctx->err->status == BD_OK ? bd_run_keep_outputs(&run, 0, out, ctx) : ctx->err->status;
    allowance->steps = run.members->allowance.steps;
    bd_allowance_spend(allowance, run.members->work);
    bd_run_release(&run);
    return status;
}
