#include "model/exec/placement.h"

typedef struct slot_needs {
    bool is_from_shapes; /* constants and the request's shapes decide it */
    bool is_read_on_host;
} slot_needs;

/* The plan of a fused node's stages, which run where it does. */
static bd_plan *stages_of(const bd_node *node)
{
    const bd_attribute *stages = bd_attr(node, "stages");
    return stages ? stages->plan : NULL;
}

/* A layer's weights are on the device alone, so the host cannot stand in for it. */
static bool is_layer(const bd_node *node)
{
    const bd_plan *stages = stages_of(node);
    return stages ? is_layer(stages->steps[0].node) : node->op->pack && node->op->device;
}

static bool is_from_shapes(const bd_plan *plan, const slot_needs *slots, const bd_node *node)
{
    bool holds = !is_layer(node) && !(node->op->flags & BD_OP_RANDOM);
    for (size_t i = 0; i < node->input_count && !(node->op->flags & BD_OP_READS_SHAPE); i++) {
        const bd_value *value = bd_slotted_operand(node, i);
        holds &= !value || slots[bd_slot_of(plan, value)].is_from_shapes;
    }
    return holds;
}

static bool device_has(const bd_step *step)
{
    const bd_operator *op = step->node->op;
    return (op->device || (op->flags & BD_OP_RESHAPES)) && !step->has_text;
}

static uint32_t host_inputs(const bd_node *node)
{
    return node->op->shape_inputs | node->op->host_inputs;
}

static bd_status place_steps(const bd_plan *plan, bd_step *steps, uint32_t *inputs_on_host, bd_error *err);

/* The inputs of a device's step that it or its stages read on the host. */
static bd_status find_host_inputs(const bd_node *node, bool marks, uint32_t *inputs, bd_error *err)
{
    bd_plan *stages = stages_of(node);
    uint32_t inner = 0;
    if (stages)
        BD_TRY(place_steps(stages, marks ? stages->steps : NULL, &inner, err));
    *inputs = host_inputs(node);
    for (size_t i = 0, given = 0; stages && i < node->input_count; i++)
        if (node->inputs[i] && bd_input_in(inner, given++))
            *inputs |= BD_INPUT(i);
    return BD_OK;
}

static bd_step_place choose_place(const bd_plan *plan, const slot_needs *slots, const bd_step *step)
{
    if (!is_from_shapes(plan, slots, step->node))
        return BD_ON_DEVICE;
    bool stays = !device_has(step);
    for (size_t i = 0; i < step->node->output_count; i++)
        stays |= step->node->outputs[i] && slots[bd_slot_of(plan, step->node->outputs[i])].is_read_on_host;
    return stays ? BD_ON_HOST : BD_ON_EITHER;
}

/* Call it for the later steps first. `marked` is NULL to check only, or else the step, which gets its place.
 */
static bd_status place_step(const bd_plan *plan, slot_needs *slots, const bd_step *step, bd_step *marked,
                            bool is_stage, bd_error *err)
{
    const bd_node *node = step->node;
    bd_step_place place = choose_place(plan, slots, step);
    uint32_t on_host = node->op->flags & BD_OP_READS_SHAPE ? 0 : BD_ALL_INPUTS;
    if (place != BD_ON_HOST)
        BD_TRY(find_host_inputs(node, marked, &on_host, err));
    if (marked)
        marked->place = place;
    for (size_t i = 0; i < node->input_count; i++) {
        const bd_value *value = bd_slotted_operand(node, i);
        slot_needs *slot = value ? &slots[bd_slot_of(plan, value)] : NULL;
        if (slot && slot->is_from_shapes && marked)
            marked->in_place &= ~BD_INPUT(BD_MIN(i, 31)); /* it may lie on the host */
        if (!slot || !bd_input_in(on_host, i))
            continue;
        if (!slot->is_from_shapes && (value->producer || !is_stage))
            return bd_fail(err, BD_UNSUPPORTED,
                           "on a GPU its input \"%s\" must follow from the request's shapes, not its values",
                           value->name);
        slot->is_read_on_host = true;
    }
    return BD_OK;
}

/* `steps` is NULL to check only. For stages, *inputs_on_host gets the inputs that the host must have. */
static bd_status place_steps(const bd_plan *plan, bd_step *steps, uint32_t *inputs_on_host, bd_error *err)
{
    BD_AUTO_FREE slot_needs *slots = calloc(plan->slot_count + 1, sizeof *slots);
    if (!slots)
        return bd_no_memory(err);
    for (const bd_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        bool from_shapes = is_from_shapes(plan, slots, step->node);
        if (!from_shapes && !device_has(step)) {
            bd_error_set(err, BD_UNSUPPORTED,
                         step->has_text ? "a GPU holds no strings" : "it has no GPU form");
            return bd_step_failed(step, err);
        }
        for (size_t i = 0; i < step->node->output_count; i++)
            if (step->node->outputs[i])
                slots[bd_slot_of(plan, step->node->outputs[i])].is_from_shapes = from_shapes;
    }
    for (size_t s = plan->step_count; s-- > 0;)
        if (place_step(plan, slots, &plan->steps[s], steps ? &steps[s] : NULL, inputs_on_host, err) != BD_OK)
            return bd_step_failed(&plan->steps[s], err);
    for (size_t i = 0; inputs_on_host && i < plan->graph->input_count; i++)
        *inputs_on_host |= slots[i].is_read_on_host ? BD_INPUT(i) : 0;
    return BD_OK;
}

static bd_status check_ports(bd_value *const *values, size_t count, bd_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (values[i]->dtype == ND_STRING)
            return bd_fail(err, BD_UNSUPPORTED, "\"%s\" is text, and a GPU holds no strings",
                           values[i]->name);
    return BD_OK;
}

bd_status bd_plan_check_device(const bd_plan *plan, bd_error *err)
{
    BD_TRY(place_steps(plan, NULL, NULL, err));
    BD_TRY(check_ports(plan->graph->inputs, plan->graph->input_count, err));
    return check_ports(plan->graph->outputs, plan->graph->output_count, err);
}

/* A table that only a device's look-up reads, as an embedding is, leaves the host. */
static bd_status move_table(bd_value *table, nd_context *ctx)
{
    nd_array moved;
    BD_TRY(nd_dup(&table->constant, ND_C, &moved, ctx));
    nd_release(&table->constant);
    table->constant = moved;
    return nd_stream_wait(ctx->stream, ctx->err);
}

static bd_status upload_constants(bd_plan *main_plan, const bd_plan *plan, nd_context *ctx)
{
    for (const bd_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const bd_node *node = step->node;
        if (step->place == BD_ON_HOST)
            continue;
        bool indexes = node->op->device == BD_DEVICE_INDEXES;
        main_plan->may_fault |= indexes;
        for (size_t i = 0; i < node->input_count; i++) {
            const nd_array *constant = bd_node_constant(node, i);
            if (!constant || nd_count(constant) < 2 || bd_input_in(host_inputs(node), i))
                continue;
            bool moves = indexes && step->place == BD_ON_DEVICE && node->inputs[i]->uses == 1;
            BD_TRY(moves ? move_table(node->inputs[i], ctx)
                         : nd_mirrors_add(&main_plan->mirrors, constant, ctx));
        }
        if (stages_of(node))
            BD_TRY(upload_constants(main_plan, stages_of(node), ctx));
    }
    return BD_OK;
}

bd_status bd_plan_offload(bd_plan *plan, nd_context *ctx)
{
    BD_TRY(bd_plan_check_device(plan, ctx->err));
    BD_TRY(place_steps(plan, plan->steps, NULL, ctx->err));
    plan->device = nd_stream_device(ctx->stream);
    return upload_constants(plan, plan, ctx);
}
