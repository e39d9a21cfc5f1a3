#include "model/graph/evaluate.h"

#include <string.h>

#include "core/profiler/record.h"

enum {
    FLOPS_PER_BYTE = 2,   /* what a core computes in the time that it takes to move a byte */
    FLOPS_PER_CALL = 512, /* and to go through a step that does nothing */
};

void bd_node_blank_outputs(const bd_node *node, nd_array *out)
{
    for (size_t i = 0; i < node->output_count; i++)
        out[i] = (nd_array){.dtype = node->outputs[i] ? node->outputs[i]->dtype : ND_BOOL};
}

/* Whether the first `leading` axes of `shape`, once it is padded to `rank`, are those of `rows`. */
static bool leads_with(const nd_shape *shape, int rank, const nd_shape *rows, int leading)
{
    int padding = BD_MAX(rank - shape->rank, 0);
    if (padding + shape->rank < leading)
        return false;
    for (int axis = 0; axis < leading; axis++)
        if ((axis < padding ? 1 : shape->dims[axis - padding]) != rows->dims[axis])
            return false;
    return true;
}

static bool stacking_holds(const bd_node *node, const nd_array *in, const nd_array *out,
                           const bd_stacking *stacking)
{
    const nd_shape *rows = &out[0].shape;
    if (stacking->leading <= 0 || !node->outputs[0] || stacking->leading > rows->rank)
        return false;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && bd_input_in(stacking->row_inputs, i) &&
            !leads_with(&in[i].shape, stacking->broadcasts ? rows->rank : 0, rows, stacking->leading))
            return false;
    for (size_t i = 1; i < node->output_count; i++)
        if (node->outputs[i] && !leads_with(&out[i].shape, 0, rows, stacking->leading))
            return false;
    return true;
}

/* How much of an input a step goes through. Counted operations already cover a step's weights. */
static size_t bytes_read(const bd_node *node, size_t index, const nd_array *in, const nd_array *out)
{
    const bd_operator *op = node->op;
    const bd_value *value = node->inputs[index];
    if (!value || (op->flags & BD_OP_READS_SHAPE) || (value->is_constant && op->flops))
        return 0;
    size_t bytes = nd_array_bytes(&in[index]);
    return index == 0 && (op->flags & BD_OP_PICKS) ? BD_MIN(bytes, nd_array_bytes(out)) : bytes;
}

double bd_node_traffic(const bd_node *node, const nd_array *in, const nd_array *out)
{
    if (node->op->flags & BD_OP_RESHAPES)
        return 0;
    /* A subgraph answers for what it does with the values that pass through its node. */
    for (size_t i = 0; node->op->compute && i < node->attribute_count; i++)
        if (node->attributes[i].graph)
            return 0;

    double bytes = 0;
    for (size_t i = 0; i < node->input_count; i++)
        bytes += (double)bytes_read(node, i, in, out);
    for (size_t i = 0; i < node->output_count; i++)
        bytes += node->outputs[i] ? (double)nd_array_bytes(&out[i]) : 0;
    return FLOPS_PER_CALL + FLOPS_PER_BYTE * bytes;
}

bd_status bd_node_resolve(const bd_node *node, const nd_array *in, nd_array *out, bd_resolved *resolved,
                          bd_error *err)
{
    const bd_operator *op = node->op;
    bd_node_blank_outputs(node, out);
    BD_TRY(op->infer(node, in, out, err));

    *resolved = (bd_resolved){.stacking.row_inputs = BD_INPUT(0)};
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i]) {
            out[i] = (nd_array){0};
            continue;
        }
        size_t bytes;
        BD_TRY(nd_shape_bytes(&out[i].shape, out[i].dtype, &bytes, err));
        if (!bd_checked_add(resolved->out_bytes, bytes, &resolved->out_bytes))
            return bd_fail(err, BD_INVALID, "the size of the outputs overflows");
        out[i] = nd_borrow(NULL, out[i].dtype, &out[i].shape);
    }
    if ((op->flags & BD_OP_RESHAPES) && nd_count(&out[0]) != nd_count(&in[0]))
        return bd_fail(err, BD_INVALID, "shape %s cannot become %s", nd_shape_text(&in[0].shape).text,
                       nd_shape_text(&out[0].shape).text);

    if (op->stacking)
        op->stacking(node, in, out, &resolved->stacking);
    if (!stacking_holds(node, in, out, &resolved->stacking))
        resolved->stacking.leading = 0;
    resolved->is_view = op->keeps_order && nd_count(out) == nd_count(in) && op->keeps_order(node, in, out);
    double scratch = op->scratch && resolved->out_bytes ? op->scratch(node, in, out) : 0;
    resolved->scratch_bytes = (size_t)BD_MIN(scratch, 0x1p62);
    resolved->flops = op->flops ? op->flops(node, in, out) : 0;
    resolved->work = resolved->flops + bd_node_traffic(node, in, out);
    return BD_OK;
}

bool bd_can_run_ahead_of_time(const bd_node *node)
{
    if (node->op->flags & BD_OP_RANDOM)
        return false;
    for (size_t i = 0; i < node->attribute_count; i++) {
        const bd_attribute *attribute = &node->attributes[i];
        if (attribute->graph && (!attribute->plan || attribute->is_random))
            return false;
    }
    /* Sequences share storage as they grow, so they belong to one run. */
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && node->outputs[i]->is_sequence)
            return false;
    return true;
}

static bd_status spend_work(nd_allowance *allowance, double work)
{
    if (work > allowance->work)
        return BD_TOO_LARGE;
    allowance->work -= work;
    return BD_OK;
}

/* BD_TOO_LARGE, with no message, if the allowance does not cover it. */
static bd_status evaluate(const bd_node *node, const nd_array *in, nd_array *out, nd_allowance *allowance,
                          bd_error *err)
{
    if (node->op->compute) {
        BD_TRY(spend_work(allowance, bd_node_traffic(node, in, out)));
        return node->op->compute(node, in, out, &(nd_context){err, .allowance = allowance});
    }

    bd_resolved resolved;
    BD_TRY(bd_node_resolve(node, in, out, &resolved, err));
    if ((node->op->flags & BD_OP_RESHAPES) && in[0].buffer) {
        out[0].data = in[0].data;
        out[0].buffer = nd_buffer_retain(in[0].buffer);
        return BD_OK;
    }
    if (resolved.out_bytes > allowance->bytes)
        return BD_TOO_LARGE;
    BD_TRY(spend_work(allowance, resolved.work));
    for (size_t i = 0; i < node->output_count; i++) {
        nd_shape shape = out[i].shape;
        if (node->outputs[i])
            BD_TRY(nd_empty(out[i].dtype, &shape, ND_C, &out[i], ND_HOST(err)));
    }
    if (resolved.out_bytes == 0)
        return BD_OK;
    if (node->op->flags & BD_OP_RESHAPES) {
        memcpy(out[0].data, in[0].data, resolved.out_bytes);
        return BD_OK;
    }
    return node->op->run(node, in, out, ND_HOST(err));
}

static bool has_too_much_text(const bd_node *node, const nd_array *out, const nd_allowance *allowance)
{
    size_t bytes = 0;
    for (size_t i = 0; i < node->output_count; i++)
        bytes += bd_text_bytes(&out[i]);
    return bytes > allowance->bytes;
}

bd_status bd_node_evaluate(const bd_node *node, const nd_array *in, nd_array *out, nd_allowance *allowance,
                           bool *folded, bd_error *err)
{
    *folded = false;
    bd_node_blank_outputs(node, out);
    if (!bd_can_run_ahead_of_time(node))
        return BD_OK;

    /* No request is running, so this is no invocation, and a run scans the values for a panic mode. */
    bd_status status = ND_UNPROFILED(evaluate(node, in, out, allowance, err));

    *folded = status == BD_OK && !has_too_much_text(node, out, allowance);
    for (size_t i = 0; i < node->output_count && !*folded; i++)
        nd_release(&out[i]);
    return status == BD_TOO_LARGE || status == BD_PANIC ? BD_OK : status;
}
