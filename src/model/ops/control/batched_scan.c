/* Opset 8's Scan is a plain one for each sequence. What a short sequence yields is padded with zeros. */
#include "core/ops/copy.h"
#include "model/ops/common.h"
#include "model/ops/control/list.h"
#include "model/ops/control/scan.h"

static bd_node without_lengths(const bd_node *node)
{
    bd_node plain = *node;
    plain.inputs++;
    plain.input_count--;
    return plain;
}

bd_status bd_batched_scan_prepare(bd_node *node, bd_error *err)
{
    size_t own = node->input_count - node->capture_count;
    if (own < 2)
        return bd_fail(err, BD_INVALID, "has nothing to scan");
    for (size_t i = 0; i < own; i++)
        if (node->inputs[i] ? node->inputs[i]->is_sequence : i > 0)
            return bd_fail(err, BD_INVALID, "input %zu must be a tensor", i);
    bd_node plain = without_lengths(node);
    BD_TRY(bd_scan_prepare(&plain, err));
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]->dtype == ND_STRING)
            return bd_fail(err, BD_UNSUPPORTED, "results of type BYTES are not supported before opset 9");
    return BD_OK;
}

typedef struct batch {
    bd_node plain;
    size_t carried;
    int64_t count, longest;
    nd_array *arguments, *results; /* of one sequence; the arguments borrow */
    size_t held_bytes;
} batch;

static bd_status cut_sequence(batch *b, const nd_array *in, int64_t index, int64_t length, bd_error *err)
{
    for (size_t i = 0; i < b->plain.input_count; i++) {
        b->arguments[i] = in[i];
        if (i >= b->plain.input_count - b->plain.capture_count)
            continue;
        bool is_scanned = i >= b->carried;
        BD_TRY(bd_expect_rank(&in[i], b->plain.inputs[i]->name, 1 + is_scanned, ND_MAX_RANK, err));
        nd_shape whole = in[i].shape, one = {whole.rank - 1};
        whole.dims[0] = b->count;
        whole.dims[1] = is_scanned ? b->longest : whole.dims[1];
        BD_TRY(bd_expect_shape(&in[i], b->plain.inputs[i]->name, &whole, err));
        for (int axis = 0; axis < one.rank; axis++)
            one.dims[axis] = is_scanned && axis == 0 ? length : whole.dims[axis + 1];
        b->arguments[i] = nd_borrow(nd_borrow_range(&in[i], 0, index, 1, 1).data, in[i].dtype, &one);
    }
    return BD_OK;
}

static bd_status store_results(batch *b, int64_t index, nd_array *out, nd_context *ctx)
{
    for (size_t i = 0; i < b->plain.output_count; i++) {
        nd_shape shape = {0};
        BD_TRY(bd_set_rank(&shape, b->results[i].shape.rank + 1, ctx->err));
        nd_array result = nd_borrow_unsqueezed(&b->results[i], 0);
        shape = result.shape;
        shape.dims[0] = b->count;
        shape.dims[1] = i >= b->carried ? b->longest : shape.dims[1];
        if (index == 0) {
            size_t bytes;
            BD_TRY(nd_shape_bytes(&shape, result.dtype, &bytes, ctx->err));
            BD_TRY(bd_allowance_hold(ctx->allowance, &b->held_bytes, bytes, ctx->err));
            BD_TRY(nd_zeros(result.dtype, &shape, ND_C, &out[i], ctx));
        }
        BD_TRY(bd_expect_shape(&out[i], b->plain.outputs[i]->name, &shape, ctx->err));
        nd_array place = nd_borrow_range(&out[i], 0, index, 1, 1);
        place.shape = result.shape;
        BD_TRY(nd_copy(&result, &place, ctx));
    }
    return BD_OK;
}

bd_status bd_batched_scan_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    size_t first = node->input_count - node->capture_count - (size_t)bd_attr_int(node, "num_scan_inputs", 0);
    BD_TRY(bd_expect_rank(&in[first], "a scanned input", 2, ND_MAX_RANK, ctx->err));
    BD_AUTO_FREE nd_array *operands = calloc(node->input_count + node->output_count, sizeof *operands);
    if (!operands)
        return bd_no_memory(ctx->err);
    batch b = {without_lengths(node),   first - 1, in[first].shape.dims[0],
               in[first].shape.dims[1], operands,  operands + node->input_count};
    if (b.count == 0)
        return bd_fail(ctx->err, BD_INVALID, "the batch is empty, so the shapes of its results are unknown");
    BD_TRY(bd_expect_shape(bd_optional(node, in, 0), "sequence_lens", ND_SHAPE(b.count), ctx->err));
    for (int64_t index = 0; index < b.count; index++) {
        int64_t length = node->inputs[0] ? bd_int_at(&in[0], index) : b.longest;
        if (length < 1 || length > b.longest)
            return bd_fail(ctx->err, BD_INVALID, "a sequence has length %" PRId64 "; expected 1 to %" PRId64,
                           length, b.longest);
        BD_TRY(cut_sequence(&b, in + 1, index, length, ctx->err));
        bd_status status = bd_scan_compute(&b.plain, b.arguments, b.results, ctx);
        if (status == BD_OK)
            status = store_results(&b, index, out, ctx);
        for (size_t i = 0; i < node->output_count; i++)
            nd_release(&b.results[i]);
        BD_TRY(status);
    }
    return BD_OK;
}
