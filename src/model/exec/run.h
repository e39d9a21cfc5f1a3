/* src/model/exec/run.h: one batch on its way through a plan. It belongs to the thread that runs it. */
#pragma once

#include "model/exec/arena.h"
#include "model/exec/cache.h"

/* One member's part of one slot, unless its shapes hold the elements already. */
typedef struct bd_cell {
    const nd_shape *shape; /* NULL until it is computed, and once it is freed */
    size_t bytes;
    void *data;
    nd_buffer *own;         /* a reference, if it does not lie in the slot's buffer */
    const int64_t *strides; /* NULL if it is dense */
} bd_cell;

typedef struct bd_run_member {
    const bd_shapes *shapes;
    bool holds_shapes; /* false if it borrows them from the member before */
    bd_error *error;   /* its status says whether the member is still running */
    nd_allowance allowance;
    const atomic_bool *is_cancelled;
    uint64_t random_place; /* as it was admitted; each random step forks its own from this */
    size_t held_bytes;
    double work; /* done so far */

    /* For the current step. */
    const bd_resolved *resolved; /* NULL if the member takes no part */
    bd_resolved resolved_now;    /* for a dynamic step */
    size_t next;                 /* in its group; SIZE_MAX ends it */
    bd_plan *branch;             /* while it waits for the others that take it */
} bd_run_member;

/* Members that share a call. */
typedef struct bd_call_group {
    size_t first, last, count;
} bd_call_group;

typedef struct bd_run {
    bd_plan *plan;
    nd_stream *stream;      /* NULL on the CPU */
    nd_stream *step_stream; /* the same, but NULL while the current step is the host's */
    size_t count;
    bd_run_member *members;
    bd_cell *cells;       /* [slot][member] */
    nd_buffer **buffers;  /* [slot]: the stack of that value */
    uint64_t *busy_steps; /* those of any member */
    bd_call_group *groups;
    nd_array *operands;        /* room for one call */
    nd_buffer *tables;         /* holds all the above */
    nd_buffer *dynamic_shapes; /* [slot][member], if any shape depends on the data */
    size_t held_bytes;         /* by all members */
    size_t planned_bytes;      /* the sum of their estimated peaks */
    bd_arena arena;
    nd_fault *faults; /* on the device, one for each member; NULL if there are none */
} bd_run;

/* On BD_OK the caller admits each member in turn, runs the steps and releases *run. */
BD_MUST_USE bd_status bd_run_init(bd_run *run, bd_plan *plan, size_t count, nd_context *ctx);
void bd_run_release(bd_run *run);

/* Gives the next member its inputs, which stay the caller's. Sets error->status. */
void bd_run_admit(bd_run *run, size_t member, const nd_array *inputs, const nd_allowance *allowance,
                  const atomic_bool *is_cancelled, bd_error *error);

/* Runs every step. A member that fails or is cancelled drops out alone, with its error set. */
void bd_run_steps(bd_run *run);

/* A member's part of a value, borrowed; all zeros for NULL. */
nd_array bd_run_operand(const bd_run *run, size_t member, const bd_value *value);

/* The first `count` of a member's operands. */
void bd_run_operands(const bd_run *run, size_t member, const bd_node *node, size_t count, nd_array *operands);

/* Copies a member's part of a value, on the device. In calls.c. */
BD_MUST_USE bd_status bd_run_copy(const bd_run *run, size_t member, const bd_value *value, void *to,
                                  nd_context *ctx);

static inline bool bd_run_is_alive(const bd_run *run, size_t member)
{
    return run->members[member].error->status == BD_OK;
}

/* For a call of the current step that serves this member alone. */
static inline nd_context bd_run_context(const bd_run *run, size_t m)
{
    bd_run_member *member = &run->members[m];
    return (nd_context){member->error, run->step_stream, &member->allowance, member->is_cancelled};
}

/* One for each member. */
static inline bd_cell *bd_run_cells(const bd_run *run, const bd_value *value)
{
    return &run->cells[bd_slot_of(run->plan, value) * run->count];
}

static inline bd_cell *bd_run_cell(const bd_run *run, size_t member, const bd_value *value)
{
    return bd_run_cells(run, value) + member;
}

/* A member's part of a value that has a slot, from its cell or else from its shapes. The buffer is borrowed,
 * and NULL if it is the slot's. */
static inline bd_cell bd_run_part(const bd_run *run, size_t member, size_t slot)
{
    const bd_cell *cell = &run->cells[slot * run->count + member];
    if (cell->shape)
        return *cell;
    const bd_fact *fact = &run->members[member].shapes->slots[slot];
    size_t bytes = (size_t)nd_shape_count(&fact->shape) * nd_dtype_size(run->plan->slots[slot].value->dtype);
    return (bd_cell){&fact->shape, bytes, fact->data, fact->buffer};
}

/* Places the outputs of the members that take part in the step, whose cells have their shapes, and
 * calls the operator as few times as it can. Returns the number of calls. In calls.c. */
uint64_t bd_run_calls(bd_run *run, const bd_step *step);

/* Runs the branches that members wait for, each once, and returns their number. In branch.c. */
uint64_t bd_run_branches(bd_run *run, const bd_step *step);

/* What a member has left for a step that makes its own outputs. */
nd_allowance bd_run_allowance_left(const bd_run_member *member);

/* Takes over such outputs, on failure too. The member then takes part in the step. */
BD_MUST_USE bd_status bd_run_accept_results(bd_run *run, size_t member, const bd_node *node,
                                            const nd_array *results);

/* For a member that could not enter the step. The room that it asked for goes back to the others. */
void bd_run_reject(bd_run *run, const bd_step *step, size_t member);

static inline void bd_allowance_spend(nd_allowance *allowance, double work)
{
    allowance->spent_work += work;
    allowance->work = BD_MAX(allowance->work - work, 0);
}

/* BD_TOO_LARGE if one request may not hold `bytes` at once, or take `work` in all. */
BD_MUST_USE bd_status bd_check_allowance(const nd_allowance *allowance, size_t bytes, double work,
                                         bd_error *err);
