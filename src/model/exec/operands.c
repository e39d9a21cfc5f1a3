/* A member's part of a value, as an operator takes it. */
#include <string.h>

#include "model/exec/run.h"

/* Field by field, as nd_borrow would first clear the whole array, which takes longer than all the rest. */
static inline void find_operand(const bd_run *run, size_t member, const bd_value *value, nd_array *out)
{
    static const nd_array none;
    if (!value || value->is_constant) {
        *out = *(value ? &value->constant : &none);
        return;
    }
    size_t slot = bd_slot_of(run->plan, value);
    bd_cell part = bd_run_part(run, member, slot);
    out->data = part.data;
    out->buffer = part.own ? part.own : run->buffers[slot];
    out->dtype = value->dtype;
    out->order = ND_C;
    out->is_tad = false;
    out->shape = *part.shape;
    memset(out->strides, 0, sizeof out->strides);
    int64_t stride = 1;
    for (int axis = part.shape->rank - 1; axis >= 0; axis--) {
        out->strides[axis] = stride;
        stride *= part.shape->dims[axis];
    }
    if (part.strides)
        memcpy(out->strides, part.strides, sizeof out->strides);
}

nd_array bd_run_operand(const bd_run *run, size_t member, const bd_value *value)
{
    nd_array operand;
    find_operand(run, member, value, &operand);
    return operand;
}

void bd_run_operands(const bd_run *run, size_t member, const bd_node *node, size_t count, nd_array *operands)
{
    for (size_t i = 0; i < count; i++)
        find_operand(run, member, bd_operand(node, i), &operands[i]);
}
