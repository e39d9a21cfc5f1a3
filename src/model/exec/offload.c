/* A batch's way to a device and back: one upload for each input, the steps, one download for each output,
 * and a single wait. */
#include <string.h>

#include "core/ops/index.h"
#include "model/exec/batch.h"

typedef struct batch {
    bd_plan *plan;
    const nd_allowance *allowance;
    const nd_stack *inputs;
    size_t first, count; /* which of their members */
    nd_stack *outputs;
    bd_error *const *errors;  /* of those members */
    const nd_caller *callers; /* of all members, or NULL */
} batch;

/* Makes the stack, on the host, that a value's members will arrive in. *source is where they lie on the
 * device, or NULL unless they do so back to back. */
static bd_status lay_out(const bd_run *run, const bd_value *value, nd_stack *out, size_t *bytes,
                         const char **source, bd_error *err)
{
    bool is_whole = true;
    for (size_t m = 0; m < run->count; m++) {
        nd_array part = bd_run_is_alive(run, m) ? bd_run_operand(run, m, value) : (nd_array){.shape = {1}};
        if (nd_count(&part) == 0)
            continue;
        *source = *bytes ? *source : part.data;
        is_whole &= nd_is_on_device(part.data) && (uintptr_t)part.data == (uintptr_t)*source + *bytes;
        *bytes += nd_array_bytes(&part);
    }
    *source = is_whole ? *source : NULL;
    BD_TRY(nd_stack_new(value->dtype, run->count, out, err));
    BD_TRY(nd_buffer_new(*bytes, &out->buffer, err));
    char *place = nd_buffer_data(out->buffer);
    for (size_t m = 0; m < run->count; m++) {
        nd_shape shape = bd_run_is_alive(run, m) ? bd_run_operand(run, m, value).shape : *ND_SHAPE(0);
        out->members[m] = (nd_member){place, shape};
        place += (size_t)nd_shape_count(&shape) * nd_dtype_size(value->dtype);
    }
    return BD_OK;
}

static bd_status fetch_output(const bd_run *run, const bd_value *value, nd_stack *out, nd_context *ctx)
{
    size_t bytes = 0;
    const char *source = NULL;
    BD_TRY(lay_out(run, value, out, &bytes, &source, ctx->err));
    char *host = nd_buffer_data(out->buffer);
    if (source || bytes == 0)
        return nd_download(host, source, bytes, ctx);

    ND_AUTO joined = {0};
    BD_TRY(nd_empty(ND_U8, ND_SHAPE((int64_t)bytes), ND_C, &joined, ctx));
    bd_status status = BD_OK;
    nd_lanes lanes = nd_lanes_open(ctx->stream);
    for (size_t m = 0; m < run->count && status == BD_OK; m++) {
        nd_lanes_next(&lanes);
        if (bd_run_is_alive(run, m))
            status =
                bd_run_copy(run, m, value, (char *)joined.data + ((char *)out->members[m].data - host), ctx);
    }
    nd_lanes_close(&lanes);
    BD_TRY(status);
    return nd_download(host, joined.data, bytes, ctx);
}

static bd_status queue_steps(const batch *b, const nd_stack *inputs, nd_fault *faults, nd_context *ctx)
{
    ND_AUTO flags = {0};
    size_t flag_bytes = b->plan->may_fault ? b->count * sizeof(nd_fault) : 0;
    if (flag_bytes)
        BD_TRY(nd_zeros(ND_I64, ND_SHAPE((int64_t)(flag_bytes / sizeof(int64_t))), ND_C, &flags, ctx));
    bd_run run;
    BD_TRY(bd_run_init(&run, b->plan, b->count, ctx));
    run.faults = flags.data;
    bd_run_stacks(&run, inputs, b->allowance, b->callers ? b->callers + b->first : NULL, b->errors);

    const bd_graph *graph = b->plan->graph;
    bd_status status = BD_OK;
    for (size_t i = 0; i < graph->output_count && status == BD_OK; i++)
        status = fetch_output(&run, graph->outputs[i], &b->outputs[i], ctx);
    bd_run_release(&run);
    BD_TRY(status);
    return nd_download(faults, flags.data, flag_bytes, ctx);
}

static bd_status queue_batch(const batch *b, nd_stack *uploaded, nd_fault *faults, nd_context *ctx)
{
    size_t done = 0;
    bd_status status = BD_OK;
    while (status == BD_OK && done < b->plan->graph->input_count) {
        nd_stack part = {b->inputs[done].dtype, b->count, b->inputs[done].members + b->first};
        status = nd_stack_upload(&part, &uploaded[done], ctx);
        done += status == BD_OK;
    }
    if (status == BD_OK)
        status = queue_steps(b, uploaded, faults, ctx);
    while (done > 0)
        nd_stack_release(&uploaded[--done]);
    return status;
}

/* What fails here fails the whole batch. */
static bd_status run_on_device(const batch *b, nd_stack *uploaded, nd_fault *faults, bd_error *err)
{
    nd_stream *stream;
    BD_TRY(nd_stream_open(b->plan->device, &stream, err));
    nd_stream_use_mirrors(stream, &b->plan->mirrors);
    bd_status status = queue_batch(b, uploaded, faults, &(nd_context){err, stream});
    BD_TRY(nd_stream_close(stream, err));
    BD_TRY(status);
    for (size_t m = 0; m < b->count; m++) {
        if (b->errors[m]->status == BD_NO_MEMORY) {
            *err = *b->errors[m];
            return BD_NO_MEMORY;
        }
        if (faults[m].site && nd_fault_describe(&faults[m], b->errors[m]) != BD_OK)
            bd_step_failed(&b->plan->steps[faults[m].site - 1], b->errors[m]);
    }
    for (size_t i = 0; i < b->plan->graph->output_count; i++)
        bd_unify_nans(b->plan->graph->outputs[i], &b->outputs[i]);
    return BD_OK;
}

static bd_status run_whole(const batch *b, bd_error *err)
{
    for (size_t m = 0; m < b->count; m++)
        b->errors[m]->status = BD_OK;
    for (size_t i = 0; i < b->plan->graph->output_count; i++)
        nd_stack_release(&b->outputs[i]);
    nd_buffer *table;
    size_t fault_bytes = b->count * sizeof(nd_fault);
    BD_TRY(nd_buffer_new(fault_bytes + b->plan->graph->input_count * sizeof(nd_stack), &table, err));
    nd_fault *faults = memset(nd_buffer_data(table), 0, fault_bytes);
    bd_status status = run_on_device(b, (nd_stack *)(faults + b->count), faults, err);
    nd_buffer_release(table);
    return status;
}

/* Joins output `index` of two halves. */
static bd_status join_halves(const batch *b, const batch halves[2], size_t index, bd_error *err)
{
    BD_AUTO_FREE nd_array *parts = calloc(b->count, sizeof(nd_array) + sizeof(nd_array *));
    if (!parts)
        return bd_no_memory(err);
    const nd_array **pointers = (const nd_array **)(parts + b->count);
    for (size_t m = 0; m < b->count; m++) {
        const batch *half = &halves[m >= halves[0].count];
        nd_member part = b->errors[m]->status == BD_OK
                             ? half->outputs[index].members[b->first + m - half->first]
                             : (nd_member){parts, *ND_SHAPE(0)};
        parts[m] = nd_borrow(part.data, b->plan->graph->outputs[index]->dtype, &part.shape);
        pointers[m] = &parts[m];
    }
    return nd_stack_join(pointers, b->count, &b->outputs[index], ND_HOST(err));
}

static void run_batch(const batch *b);

static bd_status run_halves(const batch *b, bd_error *err)
{
    size_t outputs = b->plan->graph->output_count, split = b->count / 2;
    BD_AUTO_FREE nd_stack *stacks = calloc(2 * outputs + 1, sizeof *stacks);
    if (!stacks)
        return bd_no_memory(err);
    const batch halves[2] = {
        {b->plan, b->allowance, b->inputs, b->first, split, stacks, b->errors, b->callers},
        {b->plan, b->allowance, b->inputs, b->first + split, b->count - split, stacks + outputs,
         b->errors + split, b->callers},
    };
    run_batch(&halves[0]);
    run_batch(&halves[1]);
    bd_status status = BD_OK;
    for (size_t i = 0; i < outputs; i++) {
        nd_stack_release(&b->outputs[i]);
        if (status == BD_OK)
            status = join_halves(b, halves, i, err);
        nd_stack_release(&halves[0].outputs[i]);
        nd_stack_release(&halves[1].outputs[i]);
    }
    return status;
}

static void run_batch(const batch *b)
{
    bd_error err;
    bd_status status = run_whole(b, &err);
    /* Our allocator empties the cache by itself, but the driver needs memory too, for streams and kernels. */
    if (status == BD_NO_MEMORY && nd_device_read_stats(b->plan->device).cached_bytes > 0) {
        nd_allocator_trim();
        status = run_whole(b, &err);
    }
    if (status == BD_NO_MEMORY && b->count > 1)
        status = run_halves(b, &err);
    for (size_t m = 0; m < b->count && status != BD_OK; m++)
        *b->errors[m] = err;
}

void bd_plan_run_offloaded(bd_plan *plan, const nd_stack *inputs, size_t count, const nd_allowance *allowance,
                           const nd_caller *callers, nd_stack *outputs, bd_error *const *errors)
{
    for (size_t i = 0; i < plan->graph->output_count; i++)
        outputs[i] = (nd_stack){0};
    run_batch(&(batch){plan, allowance, inputs, 0, count, outputs, errors, callers});
}
