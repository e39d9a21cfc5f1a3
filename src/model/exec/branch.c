/* The members that take one branch of an If go through it as a batch of their own. */
#include "model/exec/batch.h"

/* An input that lies in the outer stack stays a stack, so that the branch's steps need not join it again. */
static void admit(bd_run *inner, size_t index, const bd_run *outer, size_t m, const bd_node *node)
{
    const bd_run_member *member = &outer->members[m];
    for (size_t i = 1; i < node->input_count; i++) {
        nd_array input = bd_run_operand(outer, m, node->inputs[i]);
        if (input.buffer == inner->buffers[i - 1])
            input.buffer = NULL;
        inner->operands[i - 1] = input;
    }
    nd_allowance left = bd_run_allowance_left(member);
    bd_run_enter_subgraph(inner, index, inner->operands, &left, member->is_cancelled, member->error);
}

/* Likewise for a result, unless another branch has already given the outer value its stack. */
static void adopt_stacks(bd_run *outer, const bd_run *inner, const bd_node *node)
{
    for (size_t i = 0; i < node->output_count; i++) {
        const bd_value *result = inner->plan->graph->outputs[i];
        if (!bd_is_computed(result) || result->is_sequence || result->dtype == ND_STRING)
            continue;
        nd_buffer **stack = &outer->buffers[bd_slot_of(outer->plan, node->outputs[i])];
        if (!*stack)
            *stack = nd_buffer_retain(inner->buffers[bd_slot_of(inner->plan, result)]);
    }
}

static bd_status take_results(bd_run *outer, size_t m, bd_run *inner, size_t index, const bd_node *node)
{
    bd_run_member *member = &outer->members[m];
    nd_array *results = outer->operands;
    BD_TRY(member->error->status);
    BD_TRY(bd_run_keep_outputs(inner, index, results, ND_HOST(member->error)));
    member->allowance.steps = inner->members[index].allowance.steps;
    member->work += inner->members[index].work;
    for (size_t i = 0; i < node->output_count; i++)
        if (results[i].buffer == outer->buffers[bd_slot_of(outer->plan, node->outputs[i])])
            nd_buffer_release(BD_TAKE(results[i].buffer));
    return bd_run_accept_results(outer, m, node, results);
}

static void leave_branch(bd_run *run, const bd_step *step, size_t m, bd_status status)
{
    run->members[m].branch = NULL;
    run->members[m].error->status = status;
    if (status != BD_OK)
        bd_run_reject(run, step, m);
}

/* `first` is the first member that waits for that branch. */
static void run_branch(bd_run *run, const bd_step *step, size_t first)
{
    const bd_node *node = step->node;
    bd_plan *plan = run->members[first].branch;
    size_t count = 0;
    for (size_t m = first; m < run->count; m++)
        count += run->members[m].branch == plan;

    bd_run inner;
    if (bd_run_init(&inner, plan, count, ND_HOST(run->members[first].error)) != BD_OK) {
        leave_branch(run, step, first, run->members[first].error->status); /* the others try without it */
        return;
    }
    for (size_t i = 1; i < node->input_count; i++)
        if (bd_slotted_operand(node, i))
            inner.buffers[i - 1] = nd_buffer_retain(run->buffers[bd_slot_of(run->plan, node->inputs[i])]);
    for (size_t m = first, index = 0; m < run->count; m++)
        if (run->members[m].branch == plan)
            admit(&inner, index++, run, m, node);
    bd_run_steps(&inner);
    adopt_stacks(run, &inner, node);
    for (size_t m = first, index = 0; m < run->count; m++)
        if (run->members[m].branch == plan)
            leave_branch(run, step, m, take_results(run, m, &inner, index++, node));
    bd_run_release(&inner);
}

uint64_t bd_run_branches(bd_run *run, const bd_step *step)
{
    uint64_t calls = 0;
    bd_arena_release(&run->arena); /* a branch has its own, and would only hold the spares idle */
    for (size_t m = 0; m < run->count; m++) {
        if (run->members[m].branch) {
            run_branch(run, step, m);
            calls++;
        }
    }
    return calls;
}
