#include "core/profiler/record.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/util.h"
#include "core/device/device.h"
#include "core/profiler/penalty.h"
#include "core/profiler/tally.h"

_Atomic nd_profiler_mode nd_profiler_current_mode;

const char *const nd_profiler_mode_names[ND_PROFILER_MODE_COUNT] = {
    "disabled", "operations", "methods", "all", "nan_panic", "inf_panic", "any_panic",
};

/* Goes up at each reset or change of mode, so that no pair of ops spans one. */
static _Atomic uint64_t epoch = 1;

static _Thread_local nd_site *current_site;
static _Thread_local int depth; /* of ops within ops */
static _Thread_local struct {
    uint64_t epoch;
    const char *name;
    uintptr_t output;
} previous;
static _Thread_local uint64_t suspended_ns;

/* Stands still, for the work that has yielded, while other work runs. */
static uint64_t own_clock_ns(void)
{
    return bd_now_ns() - suspended_ns;
}

nd_profiler_pause nd_profiler_suspend(void)
{
    nd_profiler_pause pause = {BD_TAKE(current_site), depth, own_clock_ns()};
    depth = 0;
    previous.epoch = 0;
    return pause;
}

void nd_profiler_resume(const nd_profiler_pause *pause)
{
    current_site = pause->site;
    depth = pause->depth;
    previous.epoch = 0;
    suspended_ns = bd_now_ns() - pause->clock_ns;
}

void nd_profiler_set_mode(nd_profiler_mode mode)
{
    nd_profiler_current_mode = mode;
    epoch++;
}

void nd_profiler_reset(void)
{
    epoch++;
    nd_tally_clear();
}

static bool mode_includes(nd_profiler_mode part)
{
    nd_profiler_mode mode = nd_profiler_get_mode();
    return mode == part || mode == ND_PROFILER_ALL;
}

typedef struct scan {
    bool finds_nan, finds_infinity;
    int64_t count;
} scan;

static void scan_axis(const nd_array *a, int axis, int64_t offset, scan *found)
{
    int64_t extent = axis < a->shape.rank ? a->shape.dims[axis] : 1;
    for (int64_t i = 0; i < extent; i++, offset += a->strides[axis]) {
        if (axis + 1 < a->shape.rank) {
            scan_axis(a, axis + 1, offset, found);
            continue;
        }
        bool is_nan, is_infinite;
        if (ND_TYPE(a->dtype) & ND_FLOATS) {
            double x =
                a->dtype == ND_F32 ? ((const float *)a->data)[offset] : ((const double *)a->data)[offset];
            is_nan = isnan(x);
            is_infinite = isinf(x);
        } else {
            unsigned magnitude = ((const uint16_t *)a->data)[offset] & 0x7fffU;
            unsigned infinity = a->dtype == ND_F16 ? 0x7c00U : 0x7f80U;
            is_nan = magnitude > infinity;
            is_infinite = magnitude == infinity;
        }
        found->count += (is_nan && found->finds_nan) || (is_infinite && found->finds_infinity);
    }
}

int64_t nd_panic_count(const nd_array *a, nd_stream *stream)
{
    nd_profiler_mode mode = nd_profiler_get_mode();
    bool holds_floats = ND_TYPE(a->dtype) & (ND_FLOATS | ND_TYPE(ND_F16) | ND_TYPE(ND_BF16));
    if (mode < ND_PROFILER_NAN_PANIC || !holds_floats || nd_count(a) == 0)
        return 0;
    scan found = {mode != ND_PROFILER_INF_PANIC, mode != ND_PROFILER_NAN_PANIC};
    ND_AUTO copy = {0};
    bd_error left_for_the_wait;
    if (!nd_is_on_device(a->data))
        scan_axis(a, 0, 0, &found);
    else if (nd_device_read(a, &copy, &(nd_context){&left_for_the_wait, stream}) == BD_OK)
        scan_axis(&copy, 0, 0, &found);
    return found.count;
}

const char *nd_panic_kind(void)
{
    nd_profiler_mode mode = nd_profiler_get_mode();
    return mode == ND_PROFILER_NAN_PANIC   ? "NaN"
           : mode == ND_PROFILER_INF_PANIC ? "infinite"
                                           : "NaN or infinite";
}

/* So that the ops so far can be timed. */
static void wait_for_device(nd_stream *stream)
{
    bd_error left_for_the_wait;
    if (stream)
        nd_stream_sync(stream, &left_for_the_wait);
}

void nd_site_enter(nd_site *site)
{
    site->outer = current_site;
    site->inner_ns = 0;
    site->started_ns = own_clock_ns();
    current_site = site;
}

void nd_site_leave(nd_site *site, nd_stream *stream, double flops, uint64_t members, uint64_t calls)
{
    wait_for_device(stream);
    uint64_t elapsed = own_clock_ns() - site->started_ns;
    current_site = site->outer;
    if (current_site)
        current_site->inner_ns += elapsed;
    if (mode_includes(ND_PROFILER_METHODS))
        nd_tally_add(ND_BY_SITE, &(nd_tally){.labels = {site->model, site->node, site->op},
                                             .calls = calls,
                                             .ns = elapsed - site->inner_ns,
                                             .runs = 1,
                                             .members = members,
                                             .flops = (uint64_t)flops});
}

/* Lists the inputs and then the output, and returns how many there are. */
static size_t list_operands(const nd_invocation *op, const nd_array **operands)
{
    size_t count = 0;
    for (size_t i = 0; i < BD_COUNT(op->in); i++)
        if (op->in[i])
            operands[count++] = op->in[i];
    if (op->out)
        operands[count++] = op->out;
    return count;
}

static nd_penalties penalties_of(const nd_invocation *op, const nd_array *const *operands, size_t count)
{
    nd_penalties causes = nd_operand_penalties(operands, count);
    for (size_t i = 0; i < op->list_count; i++)
        causes |= nd_operand_penalties((const nd_array *[]){&op->list[i], op->out ? op->out : op->list}, 2);
    nd_array layout;
    int64_t tad_count;
    bd_error ignored;
    if (op->axes && nd_tad_layout(op->in[0], op->axes, &layout, &tad_count, &ignored) == BD_OK &&
        layout.shape.rank < op->in[0]->shape.rank)
        causes |= nd_tad_penalties(&layout);
    return causes;
}

static void record_pair(const nd_invocation *op)
{
    uintptr_t output = op->out ? (uintptr_t)op->out->data : 0;
    bool in_place = false;
    for (size_t i = 0; i < BD_COUNT(op->in); i++)
        in_place |= op->in[i] && (uintptr_t)op->in[i]->data == output && output == previous.output;
    uint64_t now = epoch;
    if (previous.epoch == now)
        nd_tally_add(ND_BY_PAIR,
                     &(nd_tally){.labels = {previous.name, op->name}, .calls = 1, .in_place = in_place});
    previous.epoch = now;
    previous.name = op->name;
    previous.output = output;
}

static void record(const nd_invocation *op, uint64_t ns)
{
    nd_tally_add(ND_BY_FAMILY, &(nd_tally){.labels = {op->family}, .calls = 1, .ns = ns});
    nd_tally_add(ND_BY_OP, &(nd_tally){.labels = {op->family, op->name},
                                       .calls = 1,
                                       .ns = ns,
                                       .slow_calls = ns > ND_SLOW_NS,
                                       .longest_ns = ns});
    record_pair(op);

    const nd_array *operands[BD_COUNT(op->in) + 1];
    size_t count = list_operands(op, operands);
    if (op->is_product) {
        nd_order_string orders = nd_order_text(operands, count);
        nd_tally_add(ND_BY_ORDER, &(nd_tally){.labels = {orders.text}, .calls = 1, .ns = ns});
    }
    nd_penalties causes = penalties_of(op, operands, count);
    const nd_site *site = current_site ? current_site : &(nd_site){0};
    for (nd_penalty cause = 0; cause < ND_PENALTY_COUNT; cause++)
        if (causes & ND_PENALTY(cause))
            nd_tally_add(ND_BY_PENALTY,
                         &(nd_tally){.labels = {nd_penalty_names[cause], site->model, site->node, op->name},
                                     .calls = 1,
                                     .ns = ns});
}

uint64_t nd_invocation_begin(void)
{
    return depth++ == 0 ? own_clock_ns() : 1;
}

bd_status nd_invocation_end(const nd_invocation *invocation, uint64_t started_ns, bd_status status,
                            nd_context *ctx)
{
    if (--depth > 0 || !invocation || status != BD_OK)
        return status;
    if (mode_includes(ND_PROFILER_OPERATIONS)) {
        wait_for_device(ctx ? ctx->stream : NULL);
        record(invocation, own_clock_ns() - started_ns);
    }
    int64_t bad = ctx && invocation->out && !current_site ? nd_panic_count(invocation->out, ctx->stream) : 0;
    if (bad)
        return bd_fail(ctx->err, BD_PANIC, "%s produced %" PRId64 " %s value%s", invocation->name, bad,
                       nd_panic_kind(), bad == 1 ? "" : "s");
    return BD_OK;
}
