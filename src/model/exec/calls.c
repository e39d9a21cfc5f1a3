/* Sorts a step's members into groups that can share a call, lays their outputs out group by group, and makes
 * the calls. */
#include <string.h>

#include "core/ops/copy.h"
#include "core/profiler/record.h"
#include "model/exec/run.h"

enum {
    MAX_COMPARED_BYTES = 256, /* parameters at different addresses count as the same up to this size */
};

#define FOR_MEMBERS(m, run, group)                                                                           \
    for (size_t m = (group)->first; (m) != SIZE_MAX; (m) = (run)->members[m].next)

static bool has_rows(const bd_node *node, const bd_stacking *stacking, size_t index)
{
    return bd_operand(node, index) &&
           (index >= node->input_count || bd_input_in(stacking->row_inputs, index));
}

/* How many axes of extent 1 a row input gets in front, beside an output of that rank. */
static int padding_of(const nd_shape *shape, int out_rank, const bd_stacking *stacking)
{
    return stacking->broadcasts ? BD_MAX(out_rank - shape->rank, 0) : 0;
}

/* Puts `rows` in place of an operand's leading axes. */
static void stack_operand(nd_array *operand, int out_rank, const bd_stacking *stacking, int64_t rows)
{
    nd_shape *shape = &operand->shape;
    int padding = padding_of(shape, out_rank, stacking);
    int64_t stride = 1;
    shape->rank += padding;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t extent = axis < stacking->leading || axis < padding ? 1 : shape->dims[axis - padding];
        shape->dims[axis] = axis == 0 ? rows : extent;
        operand->strides[axis] = stride;
        stride *= extent;
    }
    operand->buffer = NULL;
}

static bool same_rows(const nd_shape *a, const nd_shape *b, int out_rank, const bd_stacking *stacking)
{
    bool is_same = a->rank == b->rank;
    for (int axis = BD_MAX(stacking->leading - padding_of(a, out_rank, stacking), 0); axis < a->rank; axis++)
        is_same = is_same && a->dims[axis] == b->dims[axis];
    return is_same;
}

static bool same_elements(const bd_cell *a, const bd_cell *b)
{
    return nd_shape_equal(a->shape, b->shape) &&
           (a->bytes == 0 || a->data == b->data ||
            (a->bytes <= MAX_COMPARED_BYTES && !nd_is_on_device(a->data) && !nd_is_on_device(b->data) &&
             memcmp(a->data, b->data, a->bytes) == 0));
}

/* Whether any of the inputs that are not rows may differ between members. */
static bool has_parameters(const bd_node *node, const bd_stacking *stacking)
{
    for (size_t i = 0; i < node->input_count; i++)
        if (bd_slotted_operand(node, i) && !has_rows(node, stacking, i))
            return true;
    return false;
}

static bool can_share_call(const bd_run *run, const bd_node *node, size_t a, size_t b)
{
    const bd_resolved *left = run->members[a].resolved, *right = run->members[b].resolved;
    const bd_stacking *stacking = &left->stacking;
    const bd_cell *outputs = bd_run_cells(run, node->outputs[0]);
    if (stacking->leading != right->stacking.leading || stacking->row_inputs != right->stacking.row_inputs ||
        stacking->broadcasts != right->stacking.broadcasts)
        return false;

    for (size_t i = 0; i < bd_operand_count(node); i++) {
        const bd_value *value = bd_slotted_operand(node, i);
        bool rows = has_rows(node, stacking, i);
        if (!value || (rows && left == right))
            continue;
        size_t slot = bd_slot_of(run->plan, value);
        bd_cell x = bd_run_part(run, a, slot), y = bd_run_part(run, b, slot);
        int out_rank = i < node->input_count ? outputs[a].shape->rank : 0;
        if (rows ? !same_rows(x.shape, y.shape, out_rank, stacking) : !same_elements(&x, &y))
            return false;
    }
    return true;
}

/* Groups keep the order of arrival, so what one step has stacked is contiguous for the next. */
static size_t form_groups(bd_run *run, const bd_node *node, bool may_stack)
{
    size_t count = 0;
    const bd_resolved *settled = NULL; /* a member that has this joins the last group, whatever its data */
    for (size_t m = 0; m < run->count; m++) {
        bd_run_member *member = &run->members[m];
        if (!member->resolved || member->resolved->out_bytes == 0)
            continue;
        member->next = SIZE_MAX;
        size_t g = may_stack && member->resolved->stacking.leading > 0 ? count : 0;
        if (member->resolved != settled) {
            while (g > 0 && !can_share_call(run, node, run->groups[g - 1].last, m))
                g--;
            bool is_shared = m + 1 < run->count && member[1].resolved == member->resolved;
            settled =
                is_shared && (g == 0 || g == count) && !has_parameters(node, &member->resolved->stacking)
                    ? member->resolved
                    : NULL;
        }
        if (g == 0) {
            run->groups[count++] = (bd_call_group){m, m, 1};
            continue;
        }
        bd_call_group *group = &run->groups[g - 1];
        run->members[group->last].next = m;
        group->last = m;
        group->count++;
    }
    return count;
}

/* Whether output 0 can take the input's place: no one else holds it, and it lies as the output would. */
static bool can_take_over(const bd_run *run, const bd_node *node, size_t group_count, const bd_value *input)
{
    const nd_buffer *buffer = run->buffers[bd_slot_of(run->plan, input)];
    if (!buffer || !nd_buffer_is_unique(buffer))
        return false;
    const char *expected = nd_buffer_data(buffer);
    const bd_cell *cells = bd_run_cells(run, input), *outputs = bd_run_cells(run, node->outputs[0]);
    for (size_t g = 0; g < group_count; g++) {
        FOR_MEMBERS (m, run, &run->groups[g]) {
            if (cells[m].data != expected || !nd_shape_equal(cells[m].shape, outputs[m].shape))
                return false;
            expected += cells[m].bytes;
        }
    }
    return true;
}

static bd_status take_from_arena(bd_run *run, size_t bytes, nd_buffer **out, nd_context *ctx)
{
    size_t room = run->planned_bytes - BD_MIN(run->held_bytes, run->planned_bytes);
    return bd_arena_take(&run->arena, bytes, room, out, ctx);
}

static bd_status find_room(bd_run *run, const bd_step *step, size_t group_count, size_t output,
                           nd_buffer **room, nd_context *ctx)
{
    const bd_node *node = step->node;
    const bd_value *value = node->outputs[output];
    for (uint32_t inputs = output == 0 && group_count > 0 ? step->in_place : 0; inputs;
         inputs &= inputs - 1) {
        const bd_value *input = node->inputs[__builtin_ctz(inputs)];
        if (can_take_over(run, node, group_count, input)) {
            *room = nd_buffer_retain(run->buffers[bd_slot_of(run->plan, input)]);
            return BD_OK;
        }
    }

    size_t bytes = 0;
    const bd_cell *cells = bd_run_cells(run, value);
    for (size_t m = 0; m < run->count; m++)
        bytes += run->members[m].resolved ? cells[m].bytes : 0;
    /* A result outlives the run, and should not keep a larger buffer from the next one. */
    if (run->plan->slots[bd_slot_of(run->plan, value)].is_output)
        return nd_buffer_place(bytes, room, ctx);
    return take_from_arena(run, bytes, room, ctx);
}

static bd_status place_output(bd_run *run, const bd_step *step, size_t group_count, size_t output,
                              nd_context *ctx)
{
    const bd_value *value = step->node->outputs[output];
    nd_buffer **room = &run->buffers[bd_slot_of(run->plan, value)];
    BD_TRY(find_room(run, step, group_count, output, room, ctx));

    char *place = nd_buffer_data(*room);
    bd_cell *cells = bd_run_cells(run, value);
    for (size_t m = 0; m < run->count; m++)
        if (run->members[m].resolved) /* and stays there if it is in no group, as its outputs are empty */
            cells[m].data = place;
    for (size_t g = 0; g < group_count; g++) {
        FOR_MEMBERS (m, run, &run->groups[g]) {
            cells[m].data = place;
            place += cells[m].bytes;
        }
    }
    return BD_OK;
}

static bool is_contiguous(const bd_run *run, const bd_call_group *group, const bd_value *value)
{
    if (value->is_constant)
        return false;
    const bd_cell *cells = bd_run_cells(run, value);
    const char *expected = cells[group->first].data;
    FOR_MEMBERS (m, run, group) {
        if (!cells[m].shape || cells[m].own || cells[m].data != expected)
            return false;
        expected += cells[m].bytes;
    }
    return true;
}

bd_status bd_run_copy(const bd_run *run, size_t member, const bd_value *value, void *to, nd_context *ctx)
{
    nd_array part = bd_run_operand(run, member, value), copy = nd_borrow(to, part.dtype, &part.shape);
    /* It is no op of the model's, to count or to panic over. */
    return ND_UNPROFILED(nd_copy(&part, &copy, ctx));
}

__attribute__((noinline)) static bd_status join_on_device(const bd_run *run, const bd_call_group *group,
                                                          const bd_value *value, char *place, nd_context *ctx)
{
    bd_status status = BD_OK;
    nd_lanes lanes = nd_lanes_open(ctx->stream);
    FOR_MEMBERS (m, run, group) {
        nd_array part = bd_run_operand(run, m, value);
        nd_lanes_next(&lanes);
        status = status == BD_OK ? bd_run_copy(run, m, value, place, ctx) : status;
        place += nd_array_bytes(&part);
    }
    nd_lanes_close(&lanes);
    return status;
}

/* Makes *stacked, which has the group's shape and the first member's data, cover the whole group.
 * It gets a buffer of its own only if the members had to be copied together. */
static bd_status join_members(bd_run *run, const bd_call_group *group, const bd_value *value,
                              nd_array *stacked, nd_context *ctx)
{
    if (nd_array_bytes(stacked) == 0 || is_contiguous(run, group, value))
        return BD_OK;
    BD_TRY(take_from_arena(run, nd_array_bytes(stacked), &stacked->buffer, ctx));
    char *place = stacked->data = nd_buffer_data(stacked->buffer);
    if (ctx->stream)
        return join_on_device(run, group, value, place, ctx);
    FOR_MEMBERS (m, run, group) {
        nd_array part = bd_run_operand(run, m, value);
        place = mempcpy(place, part.data, nd_array_bytes(&part));
    }
    return BD_OK;
}

static bd_status call_stacked(bd_run *run, const bd_node *node, const bd_call_group *group, nd_context *ctx)
{
    const bd_stacking *stacking = &run->members[group->first].resolved->stacking;
    int64_t rows = 0;
    const bd_cell *outputs = bd_run_cells(run, node->outputs[0]);
    FOR_MEMBERS (m, run, group)
        rows += nd_shape_span(outputs[m].shape, 0, stacking->leading);

    nd_array *operands = run->operands;
    bd_run_operands(run, group->first, node, bd_operand_count(node), operands);
    int out_rank = operands[node->input_count].shape.rank;
    bd_status status = BD_OK;
    for (size_t i = 0; i < bd_operand_count(node); i++) {
        if (!has_rows(node, stacking, i))
            continue;
        stack_operand(&operands[i], i < node->input_count ? out_rank : 0, stacking, rows);
        if (status == BD_OK && i < node->input_count)
            status = join_members(run, group, bd_operand(node, i), &operands[i], ctx);
    }

    if (status == BD_OK)
        status = node->op->run(node, operands, operands + node->input_count, ctx);
    for (size_t i = 0; i < node->input_count; i++)
        if (has_rows(node, stacking, i) && operands[i].buffer)
            bd_arena_give(&run->arena, operands[i].buffer);
    return status;
}

static bd_status call_ragged(bd_run *run, const bd_node *node, size_t group_count, nd_context *ctx)
{
    nd_buffer *table;
    BD_TRY(nd_buffer_new(run->count * (sizeof(bd_member_call) + bd_operand_count(node) * sizeof(nd_array)),
                         &table, ctx->err));
    bd_member_call *calls = nd_buffer_data(table);
    nd_array *operands = (nd_array *)(calls + run->count);
    size_t count = 0;
    for (size_t g = 0; g < group_count; g++) {
        FOR_MEMBERS (m, run, &run->groups[g]) {
            bd_run_operands(run, m, node, bd_operand_count(node), operands);
            calls[count++] = (bd_member_call){operands, operands + node->input_count};
            operands += bd_operand_count(node);
        }
    }
    bd_status status = node->op->run_ragged(node, calls, count, ctx);
    nd_buffer_release(table);
    return status;
}

static void call_alone(bd_run *run, const bd_step *step, size_t m)
{
    const bd_node *node = step->node;
    nd_context ctx = bd_run_context(run, m);
    bd_run_operands(run, m, node, bd_operand_count(node), run->operands);
    ctx.err->status = node->op->run(node, run->operands, run->operands + node->input_count, &ctx);
    if (ctx.err->status != BD_OK)
        bd_step_failed(step, ctx.err);
}

/* Only a member's own call can fail it: if the shared one fails, each tries alone. */
static uint64_t call_group(bd_run *run, const bd_step *step, const bd_call_group *group)
{
    bd_error ignored;
    if (group->count > 1 &&
        call_stacked(run, step->node, group, &(nd_context){&ignored, run->step_stream}) == BD_OK)
        return 1;
    FOR_MEMBERS (m, run, group)
        call_alone(run, step, m);
    return group->count + (group->count > 1);
}

/* When there is no room for a stack, there may still be for some of its members. */
static void place_and_call_alone(bd_run *run, const bd_step *step, size_t m)
{
    const bd_node *node = step->node;
    bd_error *err = run->members[m].error;
    for (size_t i = 0; i < node->output_count && err->status == BD_OK; i++) {
        if (!node->outputs[i])
            continue;
        bd_cell *cell = bd_run_cell(run, m, node->outputs[i]);
        err->status = nd_buffer_new(cell->bytes, &cell->own, err);
        cell->data = cell->own ? nd_buffer_data(cell->own) : NULL;
    }
    if (err->status != BD_OK)
        bd_step_failed(step, err);
    else if (run->members[m].resolved->out_bytes > 0)
        call_alone(run, step, m);
}

static uint64_t call_without_stack(bd_run *run, const bd_step *step)
{
    for (size_t i = 0; i < step->node->output_count; i++)
        if (step->node->outputs[i])
            nd_buffer_release(BD_TAKE(run->buffers[bd_slot_of(run->plan, step->node->outputs[i])]));
    bd_arena_release(&run->arena);

    uint64_t calls = 0;
    for (size_t m = 0; m < run->count; m++) {
        if (run->members[m].resolved) {
            place_and_call_alone(run, step, m);
            calls++;
        }
    }
    return calls;
}

/* Whether a group's rows lie as one call takes them. */
static bool needs_no_join(const bd_run *run, const bd_node *node, const bd_call_group *group)
{
    for (size_t i = 0; i < node->input_count; i++)
        if (has_rows(node, &run->members[group->first].resolved->stacking, i) &&
            !is_contiguous(run, group, node->inputs[i]))
            return false;
    return true;
}

/* Each group is a lane, so the step's launches do not grow with the number of groups. */
__attribute__((noinline)) static uint64_t call_on_device(bd_run *run, const bd_step *step, bool may_stack)
{
    const bd_node *node = step->node;
    bd_device_use use = node->op->device;
    size_t group_count = form_groups(run, node, may_stack && use != BD_DEVICE_INDEXES);
    if (use == BD_DEVICE_LANES && group_count > 0 &&
        (group_count > 1 || !needs_no_join(run, node, run->groups)))
        group_count = form_groups(run, node, false);

    bd_error err;
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i] ||
            place_output(run, step, group_count, i, &(nd_context){&err, run->stream}) == BD_OK)
            continue;
        for (size_t m = 0; m < run->count; m++)
            if (run->members[m].resolved)
                *run->members[m].error = err;
        return 0;
    }

    uint64_t calls = 0;
    nd_lanes lanes = nd_lanes_open(run->stream);
    for (const bd_call_group *group = run->groups; group < run->groups + group_count; group++) {
        nd_lanes_next(&lanes);
        if (use == BD_DEVICE_INDEXES && run->faults)
            nd_stream_report_faults(run->stream, &run->faults[group->first],
                                    (int32_t)(step - run->plan->steps) + 1);
        calls += call_group(run, step, group);
    }
    nd_stream_report_faults(run->stream, NULL, 0);
    nd_lanes_close(&lanes);
    return calls;
}

/* Flattened, since sharing its parts with the device would cost a small model on the CPU 2% in calls. */
__attribute__((flatten)) uint64_t bd_run_calls(bd_run *run, const bd_step *step)
{
    const bd_node *node = step->node;
    const bd_operator *op = node->op;
    /* In a panic mode a fused step checks its own stages, and so must know whose values they are. */
    bool may_stack = !(nd_profiler_panics() && op->domain && strcmp(op->domain, BD_INTERNAL_DOMAIN) == 0);
    if (run->step_stream)
        return call_on_device(run, step, may_stack);
    size_t group_count = form_groups(run, node, may_stack);

    bd_error ignored;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && place_output(run, step, group_count, i, ND_HOST(&ignored)) != BD_OK)
            return call_without_stack(run, step);

    if (group_count > 1 && may_stack && op->run_ragged &&
        call_ragged(run, node, group_count, ND_HOST(&ignored)) == BD_OK)
        return 1;
    uint64_t calls = 0;
    for (size_t g = 0; g < group_count; g++)
        calls += call_group(run, step, &run->groups[g]);
    return calls;
}
