/* Takes a batch through the steps: what each member needs of a step, its memory, and its failures. */
#include "model/exec/run.h"

#include <inttypes.h>
#include <string.h>

#include "core/memory/meter.h"
#include "core/ops/random.h"
#include "core/profiler/record.h"

bd_status bd_run_init(bd_run *run, bd_plan *plan, size_t count, nd_context *ctx)
{
    size_t operand_count = BD_MAX(plan->max_operands, plan->graph->input_count);
    size_t cleared = plan->slot_count * (count * sizeof(bd_cell) + sizeof(nd_buffer *)) +
                     bd_step_words(plan) * sizeof(uint64_t);
    size_t bytes =
        cleared + count * (sizeof(bd_run_member) + sizeof(bd_call_group)) + operand_count * sizeof(nd_array);

    const nd_meter *meter = nd_meter_current();
    *run = (bd_run){.plan = plan, .stream = ctx->stream, .count = count};
    run->arena.keeps_nothing = ctx->stream || (meter && meter->is_frugal);
    BD_TRY(nd_buffer_new(bytes, &run->tables, ctx->err));
    run->cells = memset(nd_buffer_data(run->tables), 0, cleared);
    run->buffers = (nd_buffer **)(run->cells + plan->slot_count * count);
    run->busy_steps = (uint64_t *)(run->buffers + plan->slot_count);
    run->members = (bd_run_member *)(run->busy_steps + bd_step_words(plan));
    run->groups = (bd_call_group *)(run->members + count);
    run->operands = (nd_array *)(run->groups + count);
    return BD_OK;
}

static inline void free_cell(bd_run *run, bd_cell *cell, size_t m)
{
    run->members[m].held_bytes -= cell->bytes;
    run->held_bytes -= cell->bytes;
    if (cell->own)
        nd_buffer_release(cell->own);
    *cell = (bd_cell){0};
}

/* Those of the list that begins with `slot`. */
static void free_slots(bd_run *run, size_t slot)
{
    for (; slot != SIZE_MAX; slot = run->plan->slots[slot].next_freed) {
        bd_cell *cells = &run->cells[slot * run->count];
        for (size_t m = 0; m < run->count; m++)
            if (cells[m].shape)
                free_cell(run, &cells[m], m);
        if (run->buffers[slot])
            bd_arena_give(&run->arena, BD_TAKE(run->buffers[slot]));
    }
}

void bd_run_release(bd_run *run)
{
    free_slots(run, run->plan->first_kept);
    for (size_t m = 0; m < run->count; m++)
        if (run->members[m].holds_shapes)
            bd_shapes_unref(run->members[m].shapes);
    bd_arena_release(&run->arena);
    nd_buffer_release(run->dynamic_shapes);
    nd_buffer_release(run->tables);
}

bd_status bd_check_allowance(const nd_allowance *allowance, size_t bytes, double work, bd_error *err)
{
    if (work > allowance->work)
        return bd_fail(err, BD_TOO_LARGE,
                       "the request needs %.2g operations, and may take %.2g; send less at a time",
                       allowance->spent_work + work, allowance->spent_work + allowance->work);
    if (bytes <= allowance->bytes)
        return BD_OK;
    return bd_fail(
        err, BD_TOO_LARGE,
        "the request needs %zu bytes for intermediate values, and may use %zu; send less at a time", bytes,
        allowance->bytes);
}

static bd_status admit(bd_run *run, size_t m, const nd_array *inputs, bd_error *err)
{
    const bd_plan *plan = run->plan;
    bd_run_member *member = &run->members[m];
    if (m > 0 && member[-1].shapes && bd_shapes_match(member[-1].shapes, inputs)) {
        member->shapes = member[-1].shapes;
    } else {
        BD_TRY(bd_shape_cache_get(plan, inputs, &member->shapes, err));
        member->holds_shapes = true;
        for (size_t i = 0; i < bd_step_words(plan); i++)
            run->busy_steps[i] |= member->shapes->busy_steps[i];
    }
    const bd_cost *cost = &member->shapes->cost;
    BD_TRY(bd_check_allowance(&member->allowance, cost->value_bytes, cost->work, err));
    run->planned_bytes += cost->value_bytes;
    if (member->shapes->has_dynamic_step && !run->dynamic_shapes)
        BD_TRY(nd_buffer_new(plan->slot_count * run->count * sizeof(nd_shape), &run->dynamic_shapes, err));

    for (size_t i = 0; i < plan->graph->input_count; i++)
        run->cells[i * run->count + m] =
            (bd_cell){&member->shapes->slots[i].shape, nd_array_bytes(&inputs[i]), inputs[i].data,
                      nd_buffer_retain(inputs[i].buffer)};
    return BD_OK;
}

void bd_run_admit(bd_run *run, size_t member, const nd_array *inputs, const nd_allowance *allowance,
                  const atomic_bool *is_cancelled, bd_error *error)
{
    run->members[member] = (bd_run_member){.error = error,
                                           .allowance = *allowance,
                                           .is_cancelled = is_cancelled,
                                           .random_place = allowance->random.place};
    error->status = admit(run, member, inputs, error);
}

static inline void open_cell(bd_run *run, size_t m, bd_cell *cell, const nd_shape *shape, size_t bytes)
{
    cell->shape = shape;
    cell->bytes = bytes;
    run->members[m].held_bytes += bytes;
    run->held_bytes += bytes;
}

/* Gives a member's output cells their shapes: those of `found` if it ran or was inferred just now. */
static void open_outputs(bd_run *run, size_t m, const bd_node *node, const nd_array *found)
{
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            continue;
        size_t slot = bd_slot_of(run->plan, node->outputs[i]), index = slot * run->count + m;
        bd_cell *cell = &run->cells[index];
        const nd_shape *shape = &run->members[m].shapes->slots[slot].shape;
        if (found) {
            nd_shape *kept = (nd_shape *)nd_buffer_data(run->dynamic_shapes) + index;
            *kept = found[i].shape;
            shape = kept;
            cell->data = found[i].data;
            cell->own = found[i].buffer;
        }
        open_cell(run, m, cell, shape,
                  (size_t)nd_shape_count(shape) * nd_dtype_size(node->outputs[i]->dtype));
    }
}

nd_allowance bd_run_allowance_left(const bd_run_member *member)
{
    nd_allowance left = member->allowance;
    left.bytes -= member->held_bytes;
    bd_allowance_spend(&left, member->work);
    return left;
}

static bd_status compute_member(bd_run *run, size_t m, const bd_node *node, nd_array *out)
{
    bd_run_member *member = &run->members[m];
    nd_allowance left = bd_run_allowance_left(member);
    double work_before = left.work;
    bd_arena_release(&run->arena); /* it makes its own outputs, and would only hold the spares idle */
    bd_node_blank_outputs(node, out);
    nd_context ctx = bd_run_context(run, m);
    ctx.allowance = &left;
    bd_status status = node->op->compute(node, run->operands, out, &ctx);
    member->allowance.steps = left.steps;
    member->work += work_before - left.work; /* what its subgraphs took */
    member->resolved_now.work = status == BD_OK ? bd_node_traffic(node, run->operands, out) : 0;
    for (size_t i = 0; i < node->output_count; i++)
        if (status != BD_OK || !node->outputs[i])
            nd_release(&out[i]);
    return status;
}

/* For a member whose output cells are open. */
static inline bd_status take_part(bd_run_member *member, const bd_resolved *resolved)
{
    member->work += resolved->work;
    if (member->held_bytes > member->allowance.bytes || member->work > member->allowance.work)
        return bd_check_allowance(&member->allowance, member->held_bytes, member->work, member->error);
    member->resolved = resolved;
    return BD_OK;
}

bd_status bd_run_accept_results(bd_run *run, size_t member, const bd_node *node, const nd_array *results)
{
    open_outputs(run, member, node, results);
    return take_part(&run->members[member], &run->members[member].resolved_now);
}

/* Does a step whose results are strided views. Other members may need copies, so these are in no stack, and
 * the member takes no further part. */
static bd_status make_views(bd_run *run, size_t m, const bd_node *node)
{
    bd_run_member *member = &run->members[m];
    size_t slot = bd_slot_of(run->plan, node->inputs[0]);
    bd_cell source = bd_run_part(run, m, slot);
    open_outputs(run, m, node, NULL);
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            continue;
        const bd_layout *layout = member->shapes->slots[bd_slot_of(run->plan, node->outputs[i])].layout;
        bd_cell *cell = bd_run_cell(run, m, node->outputs[i]);
        cell->data = (char *)source.data + layout->offset * (int64_t)nd_dtype_size(node->inputs[0]->dtype);
        cell->strides = layout->strides;
        cell->own = nd_buffer_retain(source.own ? source.own : run->buffers[slot]);
    }
    return bd_check_allowance(&member->allowance, member->held_bytes, member->work, member->error);
}

/* Works out the member's part in a step. A `compute` operator has then run already, unless the member waits
 * for a branch. */
static bd_status enter_member(bd_run *run, size_t m, size_t index)
{
    bd_run_member *member = &run->members[m];
    const bd_node *node = run->plan->steps[index].node;
    const bd_step_fact *fact = &member->shapes->steps[index];
    const bd_resolved *resolved = &fact->resolved;
    nd_array *found = NULL;
    if (fact->kind == BD_STEP_CACHED)
        return BD_OK;
    BD_TRY(nd_check_cancelled(&(nd_context){member->error, .is_cancelled = member->is_cancelled}));
    if (fact->is_strided)
        return make_views(run, m, node);
    if (run->plan->steps[index].draw)
        member->allowance.random.place = nd_random_fork(member->random_place, run->plan->steps[index].draw);

    if (fact->kind == BD_STEP_DYNAMIC) {
        bd_run_operands(run, m, node, node->input_count, run->operands);
        found = run->operands + node->input_count;
        member->resolved_now = (bd_resolved){0};
        resolved = &member->resolved_now;
        if (node->op->branch && run->count > 1 && (member->branch = node->op->branch(node, run->operands)))
            return BD_OK;
        BD_TRY(node->op->compute
                   ? compute_member(run, m, node, found)
                   : bd_node_resolve(node, run->operands, found, &member->resolved_now, member->error));
        BD_TRY(bd_check_allowance(&member->allowance, resolved->out_bytes, 0, member->error));
    }
    open_outputs(run, m, node, found);
    return take_part(member, resolved);
}

/* The same, for a step with one output, in `slot`, that is not random. Its shapes mostly tell all. */
static inline bd_status enter_simple_step(bd_run *run, size_t m, size_t index, size_t slot)
{
    bd_run_member *member = &run->members[m];
    const bd_step_fact *fact = &member->shapes->steps[index];
    if (fact->kind == BD_STEP_CACHED)
        return BD_OK;
    if (fact->kind == BD_STEP_DYNAMIC || fact->is_strided ||
        (member->is_cancelled && atomic_load_explicit(member->is_cancelled, memory_order_relaxed)))
        return enter_member(run, m, index);
    open_cell(run, m, &run->cells[slot * run->count + m], &member->shapes->slots[slot].shape,
              fact->resolved.out_bytes);
    return take_part(member, &fact->resolved);
}

void bd_run_reject(bd_run *run, const bd_step *step, size_t m)
{
    bd_step_failed(step, run->members[m].error);
    for (size_t i = 0; i < step->node->output_count; i++)
        if (step->node->outputs[i])
            free_cell(run, bd_run_cell(run, m, step->node->outputs[i]), m);
}

static void share_input(bd_run *run, const bd_node *node)
{
    const bd_value *input = node->inputs[0];
    size_t slot = input->is_constant ? 0 : bd_slot_of(run->plan, input);
    nd_buffer *shared = input->is_constant ? NULL : run->buffers[slot];
    run->buffers[bd_slot_of(run->plan, node->outputs[0])] = nd_buffer_retain(shared);
    bd_cell *cells = bd_run_cells(run, node->outputs[0]);
    for (size_t m = 0; m < run->count; m++) {
        if (!run->members[m].resolved)
            continue;
        bd_cell source = input->is_constant ? (bd_cell){.data = input->constant.data, input->constant.buffer}
                                            : bd_run_part(run, m, slot);
        cells[m].data = source.data;
        if (source.own && source.own != shared)
            cells[m].own = nd_buffer_retain(source.own);
    }
}

/* Fails the members whose outputs hold what the panic mode objects to. */
static void scan_outputs(bd_run *run, const bd_step *step)
{
    const bd_node *node = step->node;
    for (size_t m = 0; m < run->count; m++) {
        for (size_t i = 0; i < node->output_count && bd_run_is_alive(run, m); i++) {
            if (!node->outputs[i] || node->outputs[i]->is_sequence)
                continue;
            nd_array output = bd_run_operand(run, m, node->outputs[i]);
            int64_t bad = nd_panic_count(&output, run->stream);
            if (bad > 0)
                bd_error_set(run->members[m].error, BD_PANIC,
                             "node \"%s\" (%s) produced %" PRId64 " %s value%s of %" PRId64, node->name,
                             step->label, bad, nd_panic_kind(), bad == 1 ? "" : "s", nd_count(&output));
        }
    }
}

/* A step moves strings as pointers, so its result may stand for far more text than its size says. */
static void count_text(bd_run *run, const bd_step *step, size_t m)
{
    bd_run_member *member = &run->members[m];
    for (size_t i = 0; i < bd_operand_count(step->node) && bd_run_is_alive(run, m); i++) {
        const bd_value *value = bd_slotted_operand(step->node, i);
        if (!value || value->is_sequence)
            continue;
        nd_array operand = bd_run_operand(run, m, value);
        size_t bytes = bd_text_bytes(&operand);
        member->work += (double)bytes;
        if (i >= step->node->input_count &&
            bd_check_allowance(&member->allowance, bytes, member->work, member->error) != BD_OK)
            bd_step_failed(step, member->error);
    }
}

typedef struct step_totals {
    uint64_t members, calls;
    double flops;
} step_totals;

static step_totals run_step(bd_run *run, size_t index)
{
    const bd_step *step = &run->plan->steps[index];
    bool is_simple = step->node->output_count == 1 && step->node->outputs[0] && !step->draw;
    size_t slot = is_simple ? bd_slot_of(run->plan, step->node->outputs[0]) : 0;
    step_totals totals = {0};
    uint64_t waiting = 0, views = 0;
    for (size_t m = 0; m < run->count; m++) {
        bd_run_member *member = &run->members[m];
        member->resolved = NULL;
        if (!bd_run_is_alive(run, m))
            continue;
        member->error->status =
            is_simple ? enter_simple_step(run, m, index, slot) : enter_member(run, m, index);
        if (!bd_run_is_alive(run, m)) {
            bd_run_reject(run, step, m);
        } else if (member->resolved) {
            totals.members++;
            totals.flops += member->resolved->flops;
            views += member->resolved->is_view;
        } else if (member->branch) {
            waiting++;
        }
    }

    if (waiting > 0)
        totals = (step_totals){waiting, bd_run_branches(run, step)};
    else if (totals.members == 0 || step->node->op->compute)
        totals.calls = totals.members;
    else if ((step->node->op->flags & BD_OP_RESHAPES) || (views == totals.members && !run->stream))
        share_input(run, step->node);
    else
        totals.calls = bd_run_calls(run, step);
    for (size_t m = 0; step->has_text && m < run->count; m++)
        if (run->members[m].resolved)
            count_text(run, step, m);
    return totals;
}

static void run_profiled_step(bd_run *run, size_t index)
{
    const bd_step *step = &run->plan->steps[index];
    nd_site site = {.model = run->plan->model_name, .node = step->node->name, .op = step->label};
    nd_site_enter(&site);
    step_totals totals = run_step(run, index);
    if (nd_profiler_panics())
        scan_outputs(run, step);
    nd_site_leave(&site, run->step_stream, totals.flops, totals.members, totals.calls);
}

/* The first from `index` on that matters to any member, or the number of steps. */
static size_t next_busy_step(const bd_run *run, size_t index)
{
    for (; index < run->plan->step_count; index = (index | 63) + 1) {
        uint64_t later = run->busy_steps[index / 64] >> index % 64;
        if (later)
            return index + (size_t)__builtin_ctzll(later);
    }
    return run->plan->step_count;
}

void bd_run_steps(bd_run *run)
{
    const bd_plan *plan = run->plan;
    if (nd_profiler_is_on()) /* which scans cached values too */
        memset(run->busy_steps, 0xff, bd_step_words(plan) * sizeof(uint64_t));
    for (size_t s = next_busy_step(run, 0); s < plan->step_count; s = next_busy_step(run, s + 1)) {
        const bd_step *step = &plan->steps[s];
        nd_yield();
        run->step_stream = step->place == BD_ON_HOST ? NULL : run->stream;
        if (nd_profiler_is_on() && !(step->node->op->flags & BD_OP_RESHAPES))
            run_profiled_step(run, s);
        else
            run_step(run, s);
        free_slots(run, step->first_freed);
    }
}
