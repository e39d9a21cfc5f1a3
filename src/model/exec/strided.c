/* Going backwards tells which values nobody needs dense. Going forwards then works out their strides, and may
 * find more that must be dense after all, whereupon both are done again. */
#include "model/exec/strided.h"

#include <string.h>

enum {
    MAX_ROUNDS = 4
};

typedef struct slot_state {
    bool must_be_dense, is_strided;
    bd_layout layout;
} slot_state;

typedef struct search {
    bd_shapes *shapes;
    slot_state *slots;
    nd_array *operands;
} search;

static slot_state *state_of(const search *s, const bd_value *value)
{
    return value && !value->is_constant ? &s->slots[bd_slot_of(s->shapes->plan, value)] : NULL;
}

static bool is_inferred(const search *s, size_t index)
{
    bd_step_kind kind = s->shapes->steps[index].kind;
    return kind != BD_STEP_CACHED && kind != BD_STEP_DYNAMIC &&
           s->shapes->steps[index].resolved.out_bytes > 0;
}

static bool may_be_view(const search *s, size_t index)
{
    const bd_node *node = s->shapes->plan->steps[index].node;
    bool may = (node->op->view || (node->op->flags & BD_OP_RESHAPES)) && is_inferred(s, index) &&
               state_of(s, node->inputs[0]) && node->inputs[0]->dtype != ND_STRING;
    for (size_t i = 0; may && i < node->output_count; i++)
        may = !node->outputs[i] || !state_of(s, node->outputs[i])->must_be_dense;
    return may;
}

static void find_dense_values(const search *s)
{
    const bd_plan *plan = s->shapes->plan;
    for (size_t index = plan->step_count; index-- > 0;) {
        const bd_node *node = plan->steps[index].node;
        if (node->op->flags & BD_OP_READS_SHAPE)
            continue;
        uint32_t strided = is_inferred(s, index) ? node->op->strided_inputs : 0;
        if (may_be_view(s, index))
            strided = BD_INPUT(0);
        for (size_t i = 0; i < node->input_count; i++)
            if (state_of(s, node->inputs[i]) && !bd_input_in(strided, i))
                state_of(s, node->inputs[i])->must_be_dense = true;
    }
}

static void load_operands(const search *s, const bd_node *node)
{
    for (size_t i = 0; i < bd_operand_count(node); i++) {
        const bd_value *value = bd_operand(node, i);
        const slot_state *state = state_of(s, value);
        if (!state) {
            s->operands[i] = value ? value->constant : (nd_array){0};
            continue;
        }
        const bd_fact *fact = &s->shapes->slots[state - s->slots];
        s->operands[i] = nd_borrow(fact->data, value->dtype, &fact->shape);
        if (state->is_strided)
            memcpy(s->operands[i].strides, state->layout.strides, sizeof state->layout.strides);
    }
}

/* False if an axis of the new shape would span two of the array's that do not follow each other in memory. */
static bool reshape(const nd_array *from, const nd_shape *shape, bd_layout *layout)
{
    int source = from->shape.rank;
    int64_t stride = 1, left = 1; /* of the run of the array's axes that is being shared out */
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        while (left % shape->dims[axis]) {
            int64_t extent = from->shape.dims[--source];
            if (left == 1)
                stride = from->strides[source];
            else if (extent > 1 && from->strides[source] != stride * left)
                return false;
            left *= extent;
        }
        layout->strides[axis] = stride;
        stride *= shape->dims[axis];
        left /= shape->dims[axis];
    }
    return true;
}

static bool lay_out_results(const search *s, const bd_node *node)
{
    const nd_array *in = s->operands, *out = in + node->input_count;
    for (size_t i = 0; i < node->output_count; i++) {
        slot_state *state = state_of(s, node->outputs[i]);
        if (!state)
            continue;
        state->layout = (bd_layout){0};
        if (nd_count(&out[i]) == 0 || !(node->op->view ? node->op->view(node, in, out, i, &state->layout)
                                                       : reshape(in, &out->shape, &state->layout)))
            return false;
    }
    return true;
}

/* False if it found more values that must be dense. */
static bool find_layouts(const search *s)
{
    const bd_plan *plan = s->shapes->plan;
    bool is_settled = true;
    for (size_t index = 0; index < plan->step_count; index++) {
        const bd_node *node = plan->steps[index].node;
        bool is_view = may_be_view(s, index) && (node->op->view || state_of(s, node->inputs[0])->is_strided);
        bool is_reader = node->op->strided_inputs && is_inferred(s, index);
        if (is_view || is_reader)
            load_operands(s, node);
        bool fails = is_view ? !lay_out_results(s, node)
                             : is_reader && !node->op->takes_strides(node, s->operands,
                                                                     s->operands + node->input_count);
        for (size_t i = 0; i < bd_operand_count(node); i++) {
            slot_state *state = state_of(s, bd_operand(node, i));
            if (state && i >= node->input_count) {
                state->is_strided = is_view && !fails;
            } else if (state && fails && state->is_strided) {
                state->must_be_dense = true;
                is_settled = false;
            }
        }
    }
    return is_settled;
}

static bd_status keep_layouts(const search *s, bd_error *err)
{
    bd_shapes *shapes = s->shapes;
    for (size_t index = 0; index < shapes->plan->step_count; index++) {
        const bd_node *node = shapes->plan->steps[index].node;
        for (size_t i = 0; i < node->output_count; i++) {
            const slot_state *state = state_of(s, node->outputs[i]);
            if (!state || !state->is_strided)
                continue;
            bd_layout *layout = shapes->slots[state - s->slots].layout = malloc(sizeof *layout);
            if (!layout)
                return bd_no_memory(err);
            *layout = state->layout;
            shapes->bytes += sizeof *layout;
            shapes->steps[index].kind = BD_STEP_VIEW;
            shapes->steps[index].is_strided = true;
        }
    }
    return BD_OK;
}

bd_status bd_find_strided_views(bd_shapes *shapes, nd_array *operands, bd_error *err)
{
    const bd_plan *plan = shapes->plan;
    bool has_reader = false;
    for (size_t index = 0; index < plan->step_count; index++)
        has_reader |= plan->steps[index].node->op->strided_inputs != 0;
    if (!has_reader || plan->graph->target.stream)
        return BD_OK;
    BD_AUTO_FREE slot_state *slots = calloc(plan->slot_count + 1, sizeof *slots);
    if (!slots)
        return bd_no_memory(err);
    for (size_t i = 0; i < plan->slot_count; i++)
        slots[i].must_be_dense = plan->slots[i].is_output;
    search s = {shapes, slots, operands};
    for (int round = 0; round < MAX_ROUNDS; round++) {
        find_dense_values(&s);
        if (find_layouts(&s))
            return keep_layouts(&s, err);
    }
    return BD_OK;
}
