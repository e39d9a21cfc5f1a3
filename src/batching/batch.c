#include "batching/batch.h"

#include <string.h>
#include <utlist.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/ops/create.h"

void bd_batch_add(bd_batch *batch, bd_request *request)
{
    DL_APPEND2(batch->members, request, entry.prev, entry.next);
    batch->count++;
}

static void release_stacks(bd_batch *batch)
{
    if (!batch->scratch)
        return;
    for (size_t i = 0; i < batch->runner->input_count; i++)
        nd_stack_release(&batch->inputs[i]);
    for (size_t i = 0; i < batch->runner->output_count; i++)
        nd_stack_release(&batch->outputs[i]);
    nd_buffer_release(batch->scratch);
    *batch = (bd_batch){.runner = batch->runner, .members = batch->members, .count = batch->count};
}

static bd_status stack_input(const bd_batch *batch, const nd_array *const *arrays, nd_stack *out,
                             bd_error *err)
{
    bool points = batch->runner->gathers;
    for (size_t i = 0; points && i < batch->count; i++)
        points = nd_is_dense(arrays[i], ND_C);
    if (!points)
        return nd_stack_join(arrays, batch->count, out, ND_HOST(err));
    BD_TRY(nd_stack_new(arrays[0]->dtype, batch->count, out, err));
    for (size_t i = 0; i < batch->count; i++)
        out->members[i] = (nd_member){arrays[i]->data, arrays[i]->shape};
    return BD_OK;
}

/* The tables share one block from the caching allocator, so a warm server asks the system for nothing. */
static bd_status stack_inputs(bd_batch *batch, bd_error *err)
{
    const bd_runner *runner = batch->runner;
    size_t stack_bytes = (runner->input_count + runner->output_count) * sizeof(nd_stack);
    BD_TRY(nd_buffer_new(stack_bytes + batch->count * (2 * sizeof(void *) + sizeof(nd_caller)),
                         &batch->scratch, err));
    batch->inputs = memset(nd_buffer_data(batch->scratch), 0, stack_bytes);
    batch->outputs = batch->inputs + runner->input_count;
    batch->errors = (bd_error **)(batch->outputs + runner->output_count);
    batch->callers = (nd_caller *)(batch->errors + batch->count);
    const nd_array **arrays = (const nd_array **)(batch->callers + batch->count);

    size_t index = 0;
    for (bd_request *member = batch->members; member; member = member->entry.next) {
        member->error.status = BD_OK;
        batch->errors[index] = &member->error;
        batch->callers[index] =
            (nd_caller){member->fanout ? member->fanout_failed : &member->entry.is_stopped, member->random};
        arrays[index++] = member->inputs;
    }
    for (size_t input = 0; input < runner->input_count; input++) {
        BD_TRY(stack_input(batch, arrays, &batch->inputs[input], err));
        for (size_t i = 0; i < batch->count; i++)
            arrays[i]++;
    }
    return BD_OK;
}

bd_status bd_batch_stack(bd_batch *batch)
{
    bd_error err;
    if (batch->scratch || stack_inputs(batch, &err) == BD_OK)
        return BD_OK;
    release_stacks(batch);
    for (bd_request *member = batch->members; member; member = member->entry.next)
        member->error = err;
    return err.status;
}

void bd_batch_run(bd_batch *batch)
{
    batch->runner->run(batch->runner->context, batch->inputs, batch->count, batch->callers, batch->outputs,
                       batch->errors);
}

static void drop_leading_one(nd_array *a)
{
    if (a->shape.rank == 0 || a->shape.dims[0] != 1)
        return;
    a->shape.rank--;
    for (int axis = 0; axis < a->shape.rank; axis++) {
        a->shape.dims[axis] = a->shape.dims[axis + 1];
        a->strides[axis] = a->strides[axis + 1];
    }
}

void bd_batch_tear(bd_batch *batch)
{
    size_t index = 0;
    for (bd_request *member = batch->members; member; member = member->entry.next) {
        for (size_t i = 0; i < batch->runner->output_count && member->error.status == BD_OK; i++) {
            member->outputs[i] = nd_stack_member(&batch->outputs[i], index);
            if (member->is_bare)
                drop_leading_one(&member->outputs[i]);
        }
        index++;
    }
    release_stacks(batch);
}

void bd_batch_notify(bd_batch *batch)
{
    release_stacks(batch); /* if it was never torn */
    batch->count = 0;
    for (bd_request *member = BD_TAKE(batch->members), *next; member; member = next) {
        next = member->entry.next;
        nd_yield();
        if (member->done)
            member->done(member);
    }
}
