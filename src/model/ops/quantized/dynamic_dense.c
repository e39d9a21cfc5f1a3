/* DynamicDense quantises each member by its own range, multiplies by integer weights, and scales back. */
#include "core/array/view.h"
#include "core/nn/matmul/matmul.h"
#include "core/nn/quantize/quantize.h"
#include "model/ops/nn/layer.h"

static bool follows(const nd_array *next, const nd_array *previous)
{
    return next->data == (const float *)previous->data + nd_count(previous);
}

/* How many of the first calls lie back to back in memory, and so make one matrix. */
static size_t count_adjacent(const bd_member_call *calls, size_t count, const bd_tail *tail)
{
    size_t n = 1;
    while (n < count && follows(calls[n].in, calls[n - 1].in) && follows(calls[n].out, calls[n - 1].out) &&
           (!tail->has_residual ||
            follows(&calls[n].in[BD_FUSED_RESIDUAL], &calls[n - 1].in[BD_FUSED_RESIDUAL])))
        n++;
    return n;
}

static bd_status multiply_adjacent(const bd_layer *layer, const bd_member_call *calls, size_t count,
                                   const bd_tail *tail, nd_context *ctx)
{
    int64_t depth = layer->weights.dims[0];
    int64_t rows = 0;
    for (size_t i = 0; i < count; i++)
        rows += nd_count(calls[i].in) / depth;
    if (rows == 0)
        return BD_OK;
    ND_AUTO table = {0};
    BD_TRY(nd_empty(ND_U8, ND_SHAPE(rows, sizeof(nd_quantization)), ND_C, &table, ctx));
    nd_quantization *row = table.data;
    for (size_t i = 0; i < count; i++) {
        nd_quantization chosen;
        BD_TRY(nd_quantization_choose(calls[i].in, &chosen, ctx->err));
        for (int64_t left = nd_count(calls[i].in) / depth; left > 0; left--)
            *row++ = chosen;
    }
    nd_array x = nd_borrow_as(calls->in, ND_SHAPE(rows, depth));
    nd_array out = nd_borrow_as(calls->out, ND_SHAPE(rows, bd_layer_channels(layer)));
    nd_epilogue epilogue = bd_tail_epilogue(tail, calls);
    nd_array residual = nd_borrow_as(epilogue.residual ? epilogue.residual : &out, &out.shape);
    epilogue.residual = epilogue.residual ? &residual : NULL;
    return nd_matmul_int8(nd_buffer_data(layer->packed), &x, table.data, (size_t)rows, &epilogue, &out, ctx);
}

static bd_status apply_weights(const bd_node *node, const bd_member_call *calls, size_t count,
                               const bd_tail *tail, nd_context *ctx)
{
    for (size_t done = 0, taken; done < count; done += taken) {
        taken = count_adjacent(calls + done, count - done, tail);
        BD_TRY(multiply_adjacent(bd_as_layer(node), calls + done, taken, tail, ctx));
    }
    return BD_OK;
}

static bd_status prepare_dynamic_dense(bd_node *node, bd_error *err BD_UNUSED)
{
    return bd_layer_prepare_rows(node, apply_weights);
}

static const bd_operator operators[] = {
    {.name = "DynamicDense",
     BD_LAYER_FIELDS,
     .state_size = sizeof(bd_layer),
     .prepare = prepare_dynamic_dense,
     .infer = bd_layer_infer_rows,
     .run_ragged = bd_layer_run_ragged},
};
BD_OPERATOR_FAMILY(bd_dynamic_dense_family, operators);
