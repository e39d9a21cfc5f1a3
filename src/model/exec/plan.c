/* Turns a finished graph into steps and slots, and works out when each value dies. */
#include <stdio.h>
#include <utlist.h>

#include "model/exec/batch.h"

enum {
    MAX_LABEL_PARTS = 4,
};

/* A subgraph sees few shapes, or, in a loop that grows a value, never the same one twice. */
static const size_t MODEL_CACHE_BYTES = (size_t)16 << 20, SUBGRAPH_CACHE_BYTES = (size_t)1 << 20;

static bd_status plan_graph(bd_graph *graph, const char *model_name, size_t cache_bytes, bd_plan **out,
                            bd_error *err);

BD_DEFINE_AUTO(bd_plan)

static const bd_graph *stages_of(const bd_node *node)
{
    const bd_attribute *stages = bd_attr(node, "stages");
    return stages ? stages->graph : NULL;
}

/* Writes the operators that were fused into the node, or its own name if they are many. */
static void write_label(FILE *text, const bd_node *node)
{
    const bd_graph *stages = stages_of(node);
    size_t parts = node->origin_count;
    const bd_node *stage;
    if (stages)
        DL_COUNT(stages->nodes, stage, parts);

    /* The stages of a formula are unrelated to each other, so no one name would say what they are. */
    bool is_formula = stages && node->op->elementwise == BD_BROADCASTS_ALL;
    if (parts == 0 || (parts > MAX_LABEL_PARTS && !is_formula)) {
        fputs(node->op->name, text);
    } else if (stages) {
        for (stage = stages->nodes; stage; stage = stage->next) {
            write_label(text, stage);
            fputs(!stage->next ? "" : is_formula ? "|" : "+", text);
        }
    } else {
        for (size_t i = 0; i < parts; i++)
            fprintf(text, "%s%s", i ? "+" : "", node->origins[i].op);
    }
}

static char *make_label(const bd_node *node)
{
    BD_AUTO_FREE char *label = NULL;
    size_t size;
    FILE *text = open_memstream(&label, &size);
    if (!text)
        return NULL;
    write_label(text, node);
    return fclose(text) == 0 ? BD_TAKE(label) : NULL;
}

static bd_status finish_node(bd_plan *plan, bd_step *step, bd_node *node, bd_error *err)
{
    bool is_random = node->op->flags & BD_OP_RANDOM;
    for (size_t i = 0; i < node->attribute_count; i++) {
        bd_attribute *attribute = &node->attributes[i];
        if (!attribute->graph)
            continue;
        BD_TRY(plan_graph(attribute->graph, plan->model_name, SUBGRAPH_CACHE_BYTES, &attribute->plan, err));
        attribute->call = bd_plan_call;
        attribute->is_random = attribute->plan->random_steps > 0;
        is_random |= attribute->is_random;
    }
    step->draw = is_random ? ++plan->random_steps : 0;
    return node->op->pack ? node->op->pack(node, &plan->graph->target, err) : BD_OK;
}

static void add_slot(bd_plan *plan, const bd_value *value, size_t last_step)
{
    plan->slot_of[value->id] = plan->slot_count;
    plan->slots[plan->slot_count++] = (bd_slot){.value = value, .last_step = last_step};
}

static bd_status assign_slots(bd_plan *plan, bd_error *err)
{
    const bd_graph *graph = plan->graph;
    for (size_t i = 0; i < graph->input_count; i++)
        add_slot(plan, graph->inputs[i], SIZE_MAX);

    for (size_t s = 0; s < plan->step_count; s++) {
        const bd_node *node = plan->steps[s].node;
        for (size_t i = 0; i < node->input_count; i++) {
            const bd_value *value = bd_slotted_operand(node, i);
            if (!value)
                continue;
            bd_slot *slot = &plan->slots[bd_slot_of(plan, value)];
            /* A pass that broke the order would otherwise give wrong answers. */
            if (slot->value != value)
                return bd_fail(err, BD_INTERNAL, "node \"%s\" was planned before its input \"%s\"",
                               node->name, value->name);
            if (slot->last_step != SIZE_MAX)
                slot->last_step = s;
        }
        /* Strings pass from value to value as pointers, so whatever may hold their bytes stays. */
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                add_slot(plan, node->outputs[i], node->outputs[i]->dtype == ND_STRING ? SIZE_MAX : s);
    }

    for (size_t i = 0; i < graph->output_count; i++) {
        if (graph->outputs[i]->is_constant)
            continue;
        bd_slot *slot = &plan->slots[bd_slot_of(plan, graph->outputs[i])];
        slot->last_step = SIZE_MAX;
        slot->is_output = true;
    }
    for (size_t i = plan->slot_count; i-- > graph->input_count;) {
        bd_slot *slot = &plan->slots[i];
        slot->last_viewed = BD_MAX(slot->last_viewed, slot->last_step);
        const bd_node *node = slot->value->producer;
        if ((node->op->flags & BD_OP_RESHAPES) && bd_slotted_operand(node, 0)) {
            bd_slot *source = &plan->slots[bd_slot_of(plan, node->inputs[0])];
            source->last_viewed = BD_MAX(source->last_viewed, slot->last_viewed);
        }
    }
    return BD_OK;
}

static void list_freed_slots(bd_plan *plan)
{
    plan->first_kept = SIZE_MAX;
    for (size_t s = 0; s < plan->step_count; s++)
        plan->steps[s].first_freed = SIZE_MAX;
    for (size_t i = plan->slot_count; i-- > 0;) {
        bd_slot *slot = &plan->slots[i];
        size_t *first =
            slot->last_step == SIZE_MAX ? &plan->first_kept : &plan->steps[slot->last_step].first_freed;
        slot->next_freed = *first;
        *first = i;
    }
}

/* In y = f(x) + x the second x may be overwritten, but the first may not, so neither is. */
static bool may_overwrite(const bd_plan *plan, size_t step, size_t input)
{
    const bd_node *node = plan->steps[step].node;
    const bd_value *value = bd_slotted_operand(node, input);
    if (!value || !node->outputs[0] || value->dtype != node->outputs[0]->dtype ||
        plan->slots[bd_slot_of(plan, value)].last_step != step)
        return false;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] == value && !bd_input_in(node->op->in_place, i))
            return false;
    return true;
}

static bd_status add_steps(bd_plan *plan, bd_graph *graph, bd_error *err)
{
    for (bd_node *node = graph->nodes; node; node = node->next) {
        bd_step *step = &plan->steps[plan->step_count++];
        step->node = node;
        step->label = make_label(node);
        if (!step->label)
            return bd_no_memory(err);
        if (finish_node(plan, step, node, err) != BD_OK)
            return bd_step_failed(step, err);
        for (size_t i = 0; i < bd_operand_count(node); i++)
            step->has_text |= bd_operand(node, i) && bd_operand(node, i)->dtype == ND_STRING;
        plan->max_operands = BD_MAX(plan->max_operands, bd_operand_count(node));
    }
    return BD_OK;
}

static bd_status plan_graph(bd_graph *graph, const char *model_name, size_t cache_bytes, bd_plan **out,
                            bd_error *err)
{
    const bd_node *node;
    size_t node_count;
    DL_COUNT(graph->nodes, node, node_count);

    BD_AUTO(bd_plan) plan = calloc(1, sizeof *plan);
    if (!plan)
        return bd_no_memory(err);
    plan->graph = graph;
    plan->model_name = model_name;
    plan->steps = calloc(node_count + 1, sizeof *plan->steps);
    plan->slots = calloc(graph->value_count + 1, sizeof *plan->slots);
    plan->slot_of = calloc(graph->value_count + 1, sizeof *plan->slot_of);
    plan->cache = bd_shape_cache_new(cache_bytes);
    if (!plan->steps || !plan->slots || !plan->slot_of || !plan->cache)
        return bd_no_memory(err);

    BD_TRY(add_steps(plan, graph, err));
    BD_TRY(assign_slots(plan, err));
    for (size_t s = 0; s < plan->step_count; s++)
        for (size_t i = 0; i < BD_MIN(plan->steps[s].node->input_count, 31); i++)
            if (may_overwrite(plan, s, i))
                plan->steps[s].in_place |= BD_INPUT(i);
    list_freed_slots(plan);
    *out = BD_TAKE(plan);
    return BD_OK;
}

bd_status bd_plan_new(bd_graph *graph, const char *model_name, bd_plan **out, bd_error *err)
{
    return plan_graph(graph, model_name, MODEL_CACHE_BYTES, out, err);
}

void bd_plan_free(bd_plan *plan)
{
    if (!plan)
        return;
    bd_shape_cache_free(plan->cache);
    nd_mirrors_release(&plan->mirrors);
    for (size_t s = 0; s < plan->step_count; s++) {
        const bd_node *node = plan->steps[s].node;
        for (size_t i = 0; i < node->attribute_count; i++)
            bd_plan_free(BD_TAKE(node->attributes[i].plan));
        free(plan->steps[s].label);
    }
    free(plan->steps);
    free(plan->slots);
    free(plan->slot_of);
    free(plan);
}

bd_status bd_step_failed(const bd_step *step, bd_error *err)
{
    /* A panic already names the node that caused it, which may lie inside this one. */
    if (err->status == BD_PANIC)
        return BD_PANIC;
    return bd_error_prefix(err, "node \"%s\" (%s)", step->node->name, step->label);
}
