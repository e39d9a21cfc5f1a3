/* Pools. The passes turn those of channels-last images into the internal operators at the end. */
#include "model/ops/nn/pool.h"

#include "core/nn/pool/pool.h"
#include "core/ops/reduce.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/nn/window.h"

enum {
    POOL_MAX,
    POOL_AVERAGE,
    POOL_NORM,
};

typedef struct pool_state {
    bd_window window;
    bool counts_padding;
    bool drops_axes;
    nd_order index_order;
    int64_t p;
} pool_state;

static bd_status prepare_global(bd_node *node, bd_error *err)
{
    pool_state *state = node->state;
    state->p = bd_attr_int(node, "p", 2);
    state->drops_axes = !bd_attr_int(node, "keepdims", 1);
    if (state->p < 1)
        return bd_fail(err, BD_INVALID, "attribute 'p' is %" PRId64 "; expected at least 1", state->p);
    return BD_OK;
}

static bd_status prepare_pool(bd_node *node, bd_error *err)
{
    pool_state *state = node->state;
    BD_TRY(prepare_global(node, err));
    BD_TRY(bd_window_read(node, NULL, &state->window, err));
    state->counts_padding = bd_attr_int(node, "count_include_pad", 0);
    state->index_order = bd_attr_int(node, "storage_order", 0) ? ND_F : ND_C;
    for (int axis = 0; state->counts_padding && state->window.ceil_mode && axis < state->window.sliding.axes;
         axis++)
        /* ONNX's test cases and onnxruntime disagree on the divisor. */
        if (state->window.sliding.dilation[axis] > 1)
            return bd_fail(err, BD_UNSUPPORTED,
                           "dilations with both ceil_mode and count_include_pad are not supported");
    node->outputs[0]->rank = state->window.sliding.axes + 2;
    if (bd_node_output(node, 1))
        node->outputs[1]->dtype = ND_I64;
    return BD_OK;
}

static bd_status infer_pool(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const pool_state *state = node->state;
    BD_TRY(bd_window_slide(&state->window, &in[0].shape, 2, &(nd_sliding){0}, &out[0].shape, err));
    if (bd_optional_output(node, out, 1))
        out[1].shape = out[0].shape;
    return BD_OK;
}

static double pool_flops(const bd_node *node, const nd_array *in BD_UNUSED, const nd_array *out)
{
    const pool_state *state = node->state;
    return (double)nd_count(&out[0]) * (double)nd_sliding_taps(&state->window.sliding);
}

/* The indices of maxima count from the start of the whole input. */
static void stack_pool(const bd_node *node, const nd_array *in BD_UNUSED, const nd_array *out BD_UNUSED,
                       bd_stacking *stacking)
{
    stacking->leading = !bd_node_output(node, 1);
}

static bd_status run_pool(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const pool_state *state = node->state;
    nd_sliding sliding;
    BD_TRY(bd_window_slide(&state->window, &in[0].shape, 2, &sliding, &(nd_shape){0}, ctx->err));
    if (node->op->variant == POOL_MAX)
        return nd_max_pool(in, &sliding, out, bd_optional_output(node, out, 1), state->index_order, ctx);
    if (node->op->variant == POOL_AVERAGE)
        return nd_average_pool(in, &sliding, state->counts_padding, out, ctx);
    return nd_lp_pool(in, &sliding, (double)state->p, out, ctx);
}

static bd_status infer_global(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 3, ND_MAX_RANK, err));
    out[0].shape = (nd_shape){in[0].shape.rank, {in[0].shape.dims[0], in[0].shape.dims[1], 1, 1, 1, 1, 1, 1}};
    return BD_OK;
}

static nd_reduce_op reduction(const bd_node *node)
{
    return node->op->variant == POOL_MAX ? ND_REDUCE_MAX : ND_REDUCE_MEAN;
}

static bd_status run_global(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const pool_state *state = node->state;
    int64_t length = nd_shape_span(&in[0].shape, 2, in[0].shape.rank);
    nd_array rows = nd_borrow_as(&in[0], ND_SHAPE(nd_count(&out[0]), length));
    nd_array results = nd_borrow_as(&out[0], ND_SHAPE(nd_count(&out[0]), 1));
    if (node->op->variant == POOL_NORM)
        return nd_lp_pool(&rows, &(nd_sliding){1, {length}, {1}, {1}}, (double)state->p, &results, ctx);
    return nd_reduce(reduction(node), &rows, ND_AXIS(1), &results, ctx);
}

static bd_status prepare_lrn(bd_node *node, bd_error *err)
{
    nd_response_norm *norm = node->state;
    *norm = (nd_response_norm){bd_attr_int(node, "size", 0), bd_attr_float(node, "alpha", 1e-4F),
                               bd_attr_float(node, "beta", 0.75F), bd_attr_float(node, "bias", 1)};
    if (norm->size < 1 || norm->size > UINT16_MAX)
        return bd_fail(err, BD_INVALID, "attribute 'size' is %" PRId64 "; expected 1 to %d", norm->size,
                       UINT16_MAX);
    return BD_OK;
}

static bd_status infer_lrn(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 2, ND_MAX_RANK, err));
    return bd_infer_same(node, in, out, err);
}

static double lrn_flops(const bd_node *node, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return (double)nd_count(&out[0]) * (double)((const nd_response_norm *)node->state)->size;
}

static bd_status run_lrn(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_local_response_norm(&in[0], node->state, &out[0], ctx);
}

static nd_pool_kind kernel_kind(const bd_node *node)
{
    if (node->op->variant == POOL_MAX)
        return ND_POOL_MAX;
    return ((const pool_state *)node->state)->counts_padding ? ND_POOL_AVERAGE_PADDED : ND_POOL_AVERAGE;
}

static bd_status infer_last(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const pool_state *state = node->state;
    return bd_window_slide(&state->window, &in[0].shape, 1, &(nd_sliding){0}, &out[0].shape, err);
}

bd_status bd_pool_link(const bd_node *node, const nd_shape *image, nd_link *link, bd_error *err)
{
    const pool_state *state = node->state;
    nd_sliding sliding;
    *link = (nd_link){.pooling = kernel_kind(node)};
    BD_TRY(bd_window_slide(&state->window, image, 1, &sliding, &link->out_shape, err));
    bd_window_as_2d(&sliding, &link->window, &link->pads);
    return BD_OK;
}

static bd_status run_last(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const pool_state *state = node->state;
    if (state->window.sliding.axes == 3) {
        nd_sliding sliding;
        BD_TRY(bd_window_slide(&state->window, &in[0].shape, 1, &sliding, &(nd_shape){0}, ctx->err));
        return nd_pool3d(kernel_kind(node), in, &sliding, out, ctx);
    }
    nd_link pool;
    BD_TRY(bd_pool_link(node, &in[0].shape, &pool, ctx->err));
    nd_array images = bd_image_as_2d(&in[0]);
    nd_array results = bd_image_as_2d(&out[0]);
    return nd_pool2d(pool.pooling, &images, &pool.window, &pool.pads, &results, ctx);
}

static double last_scratch(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out)
{
    return in->shape.rank == 5 ? nd_pool3d_scratch(in, out) : 0;
}

bool bd_is_sliding_pool(const bd_node *node)
{
    return node && node->op->run == run_last;
}

static bd_status infer_last_global(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 3, 5, err));
    int rank = ((const pool_state *)node->state)->drops_axes ? 2 : in[0].shape.rank;
    out[0].shape = (nd_shape){rank, {in[0].shape.dims[0], 1, 1, 1}};
    out[0].shape.dims[rank - 1] = in[0].shape.dims[in[0].shape.rank - 1];
    return BD_OK;
}

static bd_status run_last_global(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array images = bd_image_as_2d(&in[0]);
    nd_array results = nd_borrow_as(&out[0], ND_SHAPE(images.shape.dims[0], images.shape.dims[3]));
    if (nd_count(&images) == 0)
        return nd_reduce(reduction(node), &images, ND_AXIS(1) | ND_AXIS(2), &results, ctx);
    return nd_global_pool2d(kernel_kind(node), &images, &out[0], ctx);
}

#define POOL_ATTRIBUTES BD_WINDOW_ATTRIBUTES " ceil_mode:i kernel_shape:I!"
#define MAX_ATTRIBUTES POOL_ATTRIBUTES " storage_order:i"
#define AVERAGE_ATTRIBUTES POOL_ATTRIBUTES " count_include_pad:i"
#define POOL_FIELDS                                                                                          \
    .inputs = {1, 1}, .note = "at most 3 spatial axes", .state_size = sizeof(pool_state),                    \
    .prepare = prepare_pool, .infer = infer_pool, .stacking = stack_pool, .flops = pool_flops,               \
    .device = BD_DEVICE_LANES, .run = run_pool
#define GLOBAL_FIELDS                                                                                        \
    .inputs = {1, 1}, .dtypes = ND_FLOATS, .flags = BD_OP_KEEPS_RANK, .state_size = sizeof(pool_state),      \
    .prepare = prepare_global, .infer = infer_global, .stacking = bd_stack_examples,                         \
    .device = BD_DEVICE_LANES, .run = run_global
#define INTERNAL_FIELDS                                                                                      \
    .domain = BD_INTERNAL_DOMAIN, .inputs = {1, 1}, .state_size = sizeof(pool_state),                        \
    .stacking = bd_stack_examples
#define LAST_FIELDS                                                                                          \
    INTERNAL_FIELDS, .prepare = prepare_pool, .infer = infer_last, .flops = pool_flops,                      \
                     .scratch = last_scratch, .device = BD_DEVICE_STACKS, .run = run_last
#define LAST_GLOBAL_FIELDS                                                                                   \
    INTERNAL_FIELDS, .dtypes = ND_TYPE(ND_F32), .attributes = "keepdims:i", .prepare = prepare_global,       \
                     .infer = infer_last_global, .device = BD_DEVICE_STACKS, .run = run_last_global

static const bd_operator operators[] = {
    {.name = "MaxPool",
     POOL_FIELDS,
     .outputs = {1, 2},
     .dtypes = ND_FLOATS | ND_TYPE(ND_I8) | ND_TYPE(ND_U8),
     .attributes = MAX_ATTRIBUTES,
     .variant = POOL_MAX},
    {.name = "AveragePool",
     POOL_FIELDS,
     .dtypes = ND_FLOATS,
     .attributes = AVERAGE_ATTRIBUTES,
     .variant = POOL_AVERAGE},
    {.name = "LpPool",
     POOL_FIELDS,
     .dtypes = ND_FLOATS,
     .attributes = POOL_ATTRIBUTES " p:i",
     .variant = POOL_NORM},
    {.name = "GlobalMaxPool", GLOBAL_FIELDS, .variant = POOL_MAX},
    {.name = "GlobalAveragePool", GLOBAL_FIELDS, .variant = POOL_AVERAGE},
    {.name = "GlobalLpPool", GLOBAL_FIELDS, .attributes = "p:i", .variant = POOL_NORM},
    {.name = "LRN",
     .inputs = {1, 1},
     .dtypes = ND_FLOATS,
     .attributes = "alpha:f beta:f bias:f size:i!",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(nd_response_norm),
     .prepare = prepare_lrn,
     .infer = infer_lrn,
     .stacking = bd_stack_examples,
     .flops = lrn_flops,
     .device = BD_DEVICE_LANES,
     .run = run_lrn},
    {.name = "ChannelsLastMaxPool",
     LAST_FIELDS,
     .dtypes = ND_TYPE(ND_F32) | ND_TYPE(ND_U8),
     .attributes = MAX_ATTRIBUTES,
     .variant = POOL_MAX},
    {.name = "ChannelsLastAveragePool",
     LAST_FIELDS,
     .dtypes = ND_TYPE(ND_F32),
     .attributes = AVERAGE_ATTRIBUTES,
     .variant = POOL_AVERAGE},
    {.name = "ChannelsLastGlobalMaxPool", LAST_GLOBAL_FIELDS, .variant = POOL_MAX},
    {.name = "ChannelsLastGlobalAveragePool", LAST_GLOBAL_FIELDS, .variant = POOL_AVERAGE},
};
BD_OPERATOR_FAMILY(bd_pool_family, operators);
