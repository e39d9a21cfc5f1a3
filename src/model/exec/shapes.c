#include "model/exec/shapes.h"

#include "model/exec/strided.h"

enum {
    /* Larger values are computed by each run: they would crowd the cache, and a first look-up,
     * which may be on the event loop, would take long. */
    MAX_CACHED_BYTES = 64 * 1024,
    MAX_UPLOADED_BYTES = 4 * 1024, /* past this, a device makes a value sooner than it is sent one */
    MAX_CACHED_WORK = 4 * 1000 * 1000,
    MAX_CACHED_STEPS = 1000,
    BUFFER_OVERHEAD = 128,
    /* Of a branch that may not be taken. Counting a larger one could refuse a request that fits. */
    MAX_GUESSED_BYTES = 256 * 1024,
    MAX_GUESSED_WORK = 100 * 1000 * 1000,
};

static size_t fact_bytes(const bd_shapes *shapes, size_t slot)
{
    const bd_fact *fact = &shapes->slots[slot];
    if (fact->shape.rank < 0 || fact->has_data)
        return 0;
    return (size_t)nd_shape_count(&fact->shape) * nd_dtype_size(shapes->plan->slots[slot].value->dtype);
}

typedef struct input_knowledge {
    bool can_infer;
    bool can_run;
    bool has_shapes;
} input_knowledge;

static input_knowledge gather_inputs(const bd_shapes *shapes, const bd_node *node, nd_array *in)
{
    input_knowledge known = {.can_infer = !node->op->compute, .can_run = true, .has_shapes = true};
    for (size_t i = 0; i < node->input_count; i++) {
        const bd_value *value = node->inputs[i];
        if (!value || value->is_constant) {
            in[i] = value ? value->constant : (nd_array){0};
            continue;
        }
        const bd_fact *fact = &shapes->slots[bd_slot_of(shapes->plan, value)];
        if (fact->shape.rank < 0)
            return (input_knowledge){0};
        in[i] = nd_borrow(fact->data, value->dtype, &fact->shape);
        in[i].buffer = fact->buffer;
        known.can_infer &= fact->has_data || !bd_input_in(node->op->shape_inputs, i);
        known.can_run &= fact->has_data || (node->op->flags & BD_OP_READS_SHAPE);
    }
    return known;
}

static void record_outputs(bd_shapes *shapes, const bd_node *node, const nd_array *out, bool has_data)
{
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            continue;
        shapes->slots[bd_slot_of(shapes->plan, node->outputs[i])] =
            (bd_fact){out[i].shape, out[i].data, out[i].buffer, has_data};
        if (out[i].buffer && !(node->op->flags & BD_OP_RESHAPES))
            shapes->bytes += BUFFER_OVERHEAD + nd_buffer_capacity(out[i].buffer);
    }
}

static const nd_shape *shape_of(const bd_shapes *shapes, const bd_value *value)
{
    return value->is_constant ? &value->constant.shape
                              : &shapes->slots[bd_slot_of(shapes->plan, value)].shape;
}

/* Where the shapes decide which branch a step takes, they also tell its outputs' shapes and its cost. A
 * branch that cannot be worked out is left to the run, which reports why. */
static void look_into_branch(bd_shapes *shapes, size_t index, const nd_array *in)
{
    const bd_node *node = shapes->plan->steps[index].node;
    const bd_plan *plan = node->op->branch(node, in);
    bd_shapes branch;
    bd_error ignored;
    if (!plan || bd_shapes_infer(plan, in + 1, true, &branch, &ignored) != BD_OK)
        return;
    bd_step_fact *step = &shapes->steps[index];
    step->resolved.work = branch.cost.work;
    step->branch_bytes = branch.cost.value_bytes;
    step->is_estimated = branch.cost.is_complete;
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i] || node->outputs[i]->is_sequence)
            continue;
        size_t slot = bd_slot_of(shapes->plan, node->outputs[i]);
        shapes->slots[slot].shape = *shape_of(&branch, plan->graph->outputs[i]);
        if (!bd_checked_add(step->resolved.out_bytes, fact_bytes(shapes, slot), &step->resolved.out_bytes))
            step->resolved.out_bytes = SIZE_MAX;
    }
    bd_shapes_release(&branch);
}

/* Where the data decides, small branches still bound the cost. One that refuses these shapes costs nothing.
 */
static void bound_by_branches(bd_shapes *shapes, size_t index, const nd_array *in)
{
    const bd_node *node = shapes->plan->steps[index].node;
    bd_step_fact bound = {.kind = BD_STEP_DYNAMIC, .is_estimated = true};
    for (size_t i = 0; i < node->attribute_count; i++) {
        const bd_plan *plan = node->attributes[i].plan;
        bd_shapes branch;
        bd_error ignored;
        bd_status status = plan ? bd_shapes_infer(plan, in + 1, false, &branch, &ignored) : BD_INVALID;
        if (status == BD_INVALID)
            continue;
        if (status != BD_OK)
            return;
        bd_cost cost = branch.cost;
        bd_shapes_release(&branch);
        if (!cost.is_complete || cost.peak_bytes > MAX_GUESSED_BYTES || cost.work > MAX_GUESSED_WORK)
            return;
        bound.resolved.work = BD_MAX(bound.resolved.work, cost.work);
        bound.branch_bytes = BD_MAX(bound.branch_bytes, cost.value_bytes);
    }
    shapes->steps[index] = bound;
}

static bd_status infer_step(bd_shapes *shapes, size_t index, nd_array *in, bd_error *err)
{
    const bd_node *node = shapes->plan->steps[index].node;
    const bd_operator *op = node->op;
    bd_step_fact *step = &shapes->steps[index];
    nd_array *out = in + node->input_count;
    input_knowledge known = gather_inputs(shapes, node, in);

    step->kind = BD_STEP_DYNAMIC;
    if (known.can_infer) {
        BD_TRY(bd_node_resolve(node, in, out, &step->resolved, err));
        record_outputs(shapes, node, out, false);
        if (op->flags & BD_OP_RESHAPES)
            step->kind = BD_STEP_VIEW;
        else
            step->kind =
                step->resolved.stacking.leading || op->run_ragged ? BD_STEP_STACKED : BD_STEP_PER_MEMBER;
    }

    bool cached = false;
    bd_step_place place = shapes->plan->steps[index].place;
    nd_allowance allowance = {place == BD_ON_HOST ? MAX_CACHED_BYTES : MAX_UPLOADED_BYTES, MAX_CACHED_STEPS,
                              MAX_CACHED_WORK};
    if (known.can_run && place != BD_ON_DEVICE)
        BD_TRY(bd_node_evaluate(node, in, out, &allowance, &cached, err));
    if (cached) {
        record_outputs(shapes, node, out, true);
        *step = (bd_step_fact){.kind = BD_STEP_CACHED};
    } else if (op->branch && known.has_shapes) {
        (in[0].data ? look_into_branch : bound_by_branches)(shapes, index, in);
    }
    return BD_OK;
}

/* The bytes that a step frees. */
typedef struct freed_bytes {
    size_t of_values, of_buffers;
} freed_bytes;

/* Follows the values' lifetimes. Among values a view counts as a copy, which errs on the safe side. Scratch
 * is added only to the buffers that are certain to be there, or a request that fits would be refused. */
static bd_status add_up_cost(bd_shapes *shapes, bd_error *err)
{
    const bd_plan *plan = shapes->plan;
    BD_AUTO_FREE freed_bytes *freed = calloc(plan->step_count + 1, sizeof *freed);
    if (!freed)
        return bd_no_memory(err);
    for (size_t i = plan->graph->input_count; i < plan->slot_count; i++) {
        const bd_slot *slot = &plan->slots[i];
        freed[BD_MIN(slot->last_step, plan->step_count)].of_values += fact_bytes(shapes, i);
        if (!(slot->value->producer->op->flags & BD_OP_RESHAPES))
            freed[BD_MIN(slot->last_viewed, plan->step_count)].of_buffers += fact_bytes(shapes, i);
    }

    bd_cost *cost = &shapes->cost;
    *cost = (bd_cost){.is_complete = true};
    size_t held = 0, buffers = 0;
    for (size_t s = 0; s < plan->step_count; s++) {
        const bd_step_fact *step = &shapes->steps[s];
        size_t made = step->resolved.out_bytes, during, with_scratch;
        size_t scratch = plan->steps[s].place == BD_ON_HOST ? step->resolved.scratch_bytes : 0;
        if (!bd_checked_add(held, BD_MAX(made, step->branch_bytes), &during) ||
            !bd_checked_add(buffers + (plan->steps[s].in_place ? 0 : made), scratch, &with_scratch))
            return bd_fail(err, BD_TOO_LARGE, "the size of the intermediate values overflows");
        cost->value_bytes = BD_MAX(cost->value_bytes, during);
        cost->peak_bytes = BD_MAX(cost->peak_bytes, BD_MAX(during, with_scratch));
        cost->largest_bytes = BD_MAX(cost->largest_bytes, made);
        cost->work += step->resolved.work;
        cost->is_complete &= step->kind != BD_STEP_DYNAMIC || step->is_estimated;
        shapes->has_dynamic_step |= step->kind == BD_STEP_DYNAMIC;
        held += made - freed[s].of_values;
        buffers += (plan->steps[s].node->op->flags & BD_OP_RESHAPES ? 0 : made) - freed[s].of_buffers;
    }
    cost->output_bytes = held;
    return BD_OK;
}

/* A cached step still matters if it is the last to look at a value that is not. */
static void mark_busy_steps(bd_shapes *shapes)
{
    const bd_plan *plan = shapes->plan;
    for (size_t s = 0; s < plan->step_count; s++) {
        bool is_busy = shapes->steps[s].kind != BD_STEP_CACHED;
        for (size_t slot = plan->steps[s].first_freed; slot != SIZE_MAX; slot = plan->slots[slot].next_freed)
            is_busy |= !shapes->slots[slot].has_data;
        shapes->busy_steps[s / 64] |= (uint64_t)is_busy << s % 64;
    }
}

static bd_status infer_steps(bd_shapes *shapes, const nd_array *inputs, bool reads_data, bd_error *err)
{
    const bd_plan *plan = shapes->plan;
    BD_AUTO_FREE nd_array *operands = calloc(plan->max_operands + 1, sizeof *operands);
    if (!operands || !shapes->slots || !shapes->steps || !shapes->busy_steps)
        return bd_no_memory(err);

    for (size_t slot = 0; slot < plan->slot_count; slot++)
        shapes->slots[slot].shape =
            slot < plan->graph->input_count ? inputs[slot].shape : (nd_shape){.rank = -1};
    for (size_t i = 0; reads_data && i < plan->graph->input_count; i++)
        if (inputs[i].data)
            shapes->slots[i] =
                (bd_fact){inputs[i].shape, inputs[i].data, nd_buffer_retain(inputs[i].buffer), true};
    for (size_t s = 0; s < plan->step_count; s++)
        if (infer_step(shapes, s, operands, err) != BD_OK)
            return bd_step_failed(&plan->steps[s], err);
    BD_TRY(bd_find_strided_views(shapes, operands, err));
    mark_busy_steps(shapes);
    return add_up_cost(shapes, err);
}

bd_status bd_shapes_infer(const bd_plan *plan, const nd_array *inputs, bool reads_data, bd_shapes *out,
                          bd_error *err)
{
    *out = (bd_shapes){
        .plan = plan,
        .slots = calloc(plan->slot_count + 1, sizeof(bd_fact)),
        .steps = calloc(plan->step_count + 1, sizeof(bd_step_fact)),
        .busy_steps = calloc(bd_step_words(plan), sizeof(uint64_t)),
        .bytes = bd_step_words(plan) * sizeof(uint64_t) + plan->slot_count * sizeof(bd_fact) +
                 plan->step_count * sizeof(bd_step_fact),
    };
    bd_status status = infer_steps(out, inputs, reads_data, err);
    if (status != BD_OK)
        bd_shapes_release(out);
    return status;
}

void bd_shapes_release(bd_shapes *shapes)
{
    for (size_t slot = 0; shapes->slots && slot < shapes->plan->slot_count; slot++) {
        nd_buffer_release(shapes->slots[slot].buffer);
        free(shapes->slots[slot].layout);
    }
    free(shapes->slots);
    free(shapes->steps);
    free(shapes->busy_steps);
}
