/* src/model/exec/plan.h: a finished graph, ready to run. Safe from any thread: only its cache changes after
 * load. */
#pragma once

#include "core/device/device.h"
#include "model/graph/operator.h"

typedef struct bd_shape_cache bd_shape_cache;

/* Every live value that is not a constant has a slot. The graph's inputs come first. */
typedef struct bd_slot {
    const bd_value *value;
    size_t last_step;   /* freed after this step; SIZE_MAX keeps it to the end of the run */
    size_t last_viewed; /* the same for its buffer, which reshapes of it keep alive */
    bool is_output;
    size_t next_freed; /* the next slot with the same last_step; SIZE_MAX ends the list */
} bd_slot;

typedef enum bd_step_place {
    BD_ON_HOST,
    BD_ON_EITHER, /* it follows from shapes: the host caches small results, and the device makes others */
    BD_ON_DEVICE,
} bd_step_place;

typedef struct bd_step {
    const bd_node *node;
    char *label;       /* its operator, or those fused into it */
    uint32_t in_place; /* inputs that die here and that output 0 may overwrite */
    bool has_text;     /* an operand holds strings */
    uint32_t draw;     /* its number among the plan's random steps, from 1; 0 for any other */
    bd_step_place place;
    size_t first_freed; /* heads the list of the slots whose last step it is */
} bd_step;

struct bd_plan {
    const bd_graph *graph;
    const char *model_name;
    bd_step *steps;
    bd_slot *slots;
    size_t step_count, slot_count;
    size_t first_kept;     /* heads the list of the slots that last to the end */
    size_t *slot_of;       /* by value id */
    size_t max_operands;   /* the most inputs and outputs that one step has */
    uint32_t random_steps; /* those that are a BD_OP_RANDOM, or hold one at any depth */
    bd_shape_cache *cache;

    nd_device *device; /* NULL on the CPU, and in a subgraph */
    nd_mirrors mirrors;
    bool may_fault; /* the device may find a bad index */
};

/* Packs the nodes' weights and plans their subgraphs, so rewrite the graph first. The graph and the name must
 * outlive the plan. */
BD_MUST_USE bd_status bd_plan_new(bd_graph *graph, const char *model_name, bd_plan **out, bd_error *err);

/* Accepts NULL. */
void bd_plan_free(bd_plan *plan);

static inline size_t bd_slot_of(const bd_plan *plan, const bd_value *value)
{
    return plan->slot_of[value->id];
}

/* A node's operands are its inputs and then its outputs. */
static inline size_t bd_operand_count(const bd_node *node)
{
    return node->input_count + node->output_count;
}

static inline const bd_value *bd_operand(const bd_node *node, size_t index)
{
    return index < node->input_count ? node->inputs[index] : node->outputs[index - node->input_count];
}

/* NULL unless the operand has a slot. */
static inline const bd_value *bd_slotted_operand(const bd_node *node, size_t index)
{
    const bd_value *value = bd_operand(node, index);
    return value && !value->is_constant ? value : NULL;
}

/* Adds the step's name to *err and returns its status. */
bd_status bd_step_failed(const bd_step *step, bd_error *err);
