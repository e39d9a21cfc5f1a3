/* Operators that read or write where their second input points. */
#include "core/ops/index.h"
#include "model/ops/tensor/tensor.h"

typedef struct indexing {
    int64_t axis; /* or GatherND's batch_dims */
    int reduction;
} indexing;

static bd_status indexing_prepare(bd_node *node, bd_error *err)
{
    static const char *const reductions[] = {"none", "add", "mul", "max", "min", NULL};
    indexing *state = node->state;
    keep_axis(node, bd_attr_int(node, "batch_dims", 0));
    BD_TRY(bd_attr_choice(node, "reduction", reductions, &state->reduction, err));
    if (state->reduction)
        BD_TRY(bd_expect_dtype(node, 0, ND_NUMBERS, err));
    BD_TRY(bd_expect_alike(node, BD_INPUT(0) | BD_INPUT(2), err));
    return bd_expect_dtype(node, 1, BD_INDEX_TYPES, err);
}

/* Adds from's axes [first, end) to a shape whose rank so far is *rank. */
static void append_axes(nd_shape *shape, int *rank, const nd_array *from, int first, int end)
{
    for (int axis = first; axis < end; axis++)
        shape->dims[(*rank)++] = from->shape.dims[axis];
}

static bd_status gather_prepare(bd_node *node, bd_error *err)
{
    if (node->inputs[0]->rank >= 0 && node->inputs[1]->rank >= 0)
        set_known_rank(node, node->inputs[0]->rank + node->inputs[1]->rank - 1);
    return indexing_prepare(node, err);
}

static bd_status gather_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    BD_TRY(check_axis(node, &in[0], &axis, err));
    BD_TRY(bd_set_rank(&out[0].shape, in[0].shape.rank + in[1].shape.rank - 1, err));
    int rank = 0;
    append_axes(&out[0].shape, &rank, &in[0], 0, axis);
    append_axes(&out[0].shape, &rank, &in[1], 0, in[1].shape.rank);
    append_axes(&out[0].shape, &rank, &in[0], axis + 1, in[0].shape.rank);
    return BD_OK;
}

/* On axis 0 the indices lead the output, as in an embedding; on any other the data does. */
static void gather_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                            bd_stacking *stacking)
{
    stacking->leading = axis_in(node, &in[0]);
    if (stacking->leading == 0)
        *stacking = (bd_stacking){.leading = in[1].shape.rank, .row_inputs = BD_INPUT(1)};
}

/* For one index that is known ahead. */
static bool gather_view(const bd_node *node, const nd_array *in, const nd_array *out, size_t output BD_UNUSED,
                        bd_layout *layout)
{
    if (in[1].shape.rank > 0 || !in[1].data)
        return false;
    int picked = axis_in(node, in);
    int64_t index = bd_int_at(&in[1], 0), extent = in->shape.dims[picked];
    if (index < -extent || index >= extent)
        return false;
    layout->offset = (index < 0 ? index + extent : index) * in->strides[picked];
    for (int axis = 0; axis < out->shape.rank; axis++)
        layout->strides[axis] = in->strides[axis + (axis >= picked)];
    return true;
}

static bd_status gather_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_take(&in[0], axis_in(node, &in[0]), &in[1], &out[0], ctx);
}

static bd_status elements_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    int rank = in[0].shape.rank;
    BD_TRY(check_axis(node, &in[0], &axis, err));
    BD_TRY(bd_expect_rank(&in[1], "indices", rank, rank, err));
    for (int other = 0; other < rank; other++)
        if (other != axis && in[1].shape.dims[other] > in[0].shape.dims[other])
            return bd_fail(err, BD_INVALID, "indices of shape %s reach past data of shape %s on axis %d",
                           nd_shape_text(&in[1].shape).text, nd_shape_text(&in[0].shape).text, other);
    out[0].shape = in[1].shape;
    return BD_OK;
}

static void elements_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                              bd_stacking *stacking)
{
    stacking->leading = equal_prefix(&in[0], &in[1], axis_in(node, &in[0]));
    stacking->row_inputs = BD_ALL_INPUTS;
}

static bd_status elements_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_take_along(&in[0], axis_in(node, &in[0]), &in[1], &out[0], ctx);
}

static bd_status blocks_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[1], "indices", 1, ND_MAX_RANK, err));
    int64_t shared = ((const indexing *)node->state)->axis;
    int last = in[1].shape.rank - 1;
    int64_t depth = in[1].shape.dims[last];
    if (shared < 0 || shared > last || depth > in[0].shape.rank - shared ||
        equal_prefix(&in[0], &in[1], (int)shared) != shared)
        return bd_fail(err, BD_INVALID,
                       "indices of shape %s do not fit data of shape %s with %" PRId64 " batch axes",
                       nd_shape_text(&in[1].shape).text, nd_shape_text(&in[0].shape).text, shared);
    BD_TRY(bd_set_rank(&out[0].shape, last + in[0].shape.rank - shared - depth, err));
    int rank = 0;
    append_axes(&out[0].shape, &rank, &in[1], 0, last);
    append_axes(&out[0].shape, &rank, &in[0], (int)(shared + depth), in[0].shape.rank);
    return BD_OK;
}

static void blocks_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                            bd_stacking *stacking)
{
    int shared = axis_in(node, &in[0]);
    stacking->leading = shared ? shared : in[1].shape.rank - 1;
    stacking->row_inputs = shared ? BD_ALL_INPUTS : BD_INPUT(1);
}

static bd_status blocks_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_take_at(&in[0], axis_in(node, &in[0]), &in[1], &out[0], ctx);
}

enum {
    SCATTER_ELEMENTS,
    SCATTER_BLOCKS
};

/* The updates have the shape of what the same indices would gather. */
static bd_status scatter_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY((node->op->variant == SCATTER_BLOCKS ? blocks_infer : elements_infer)(node, in, out, err));
    BD_TRY(bd_expect_shape(&in[2], "updates", &out[0].shape, err));
    return bd_infer_same(node, in, out, err);
}

static bd_status scatter_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    static const nd_binary_op ops[] = {ND_ADD, ND_MUL, ND_MAX, ND_MIN};
    int reduction = ((const indexing *)node->state)->reduction;
    const nd_binary_op *combine = reduction ? &ops[reduction - 1] : NULL;
    BD_TRY(nd_copy(&in[0], &out[0], ctx));
    if (node->op->variant == SCATTER_BLOCKS)
        return nd_put_at(&out[0], &in[1], &in[2], combine, ctx);
    return nd_put_along(&out[0], axis_in(node, &in[0]), &in[1], &in[2], combine, ctx);
}

#define INDEXING(onnx_name, since, attribute_list)                                                           \
    .name = (onnx_name), .since_opset = (since), .dtypes = ND_ANY_TYPE, .attributes = (attribute_list),      \
    .state_size = sizeof(indexing)
#define GATHER_ND(since, attribute_list)                                                                     \
    INDEXING("GatherND", since, attribute_list),                                                             \
        .inputs = {2, 2}, .flags = BD_OP_PICKS, .prepare = indexing_prepare, .infer = blocks_infer,          \
        .stacking = blocks_stacking, .device = BD_DEVICE_INDEXES, .run = blocks_run

#define SCATTER(...)                                                                                         \
    INDEXING(__VA_ARGS__), .inputs = {3, 3}, .flags = BD_OP_KEEPS_RANK, .prepare = indexing_prepare,         \
                           .infer = scatter_infer, .run = scatter_run

static const bd_operator operators[] = {
    {INDEXING("Gather", 1, "axis:i"), .inputs = {2, 2}, .flags = BD_OP_PICKS, .prepare = gather_prepare,
     .infer = gather_infer, .stacking = gather_stacking, .view = gather_view, .device = BD_DEVICE_INDEXES,
     .run = gather_run},
    {INDEXING("GatherElements", 11, "axis:i"), .inputs = {2, 2}, .flags = BD_OP_KEEPS_RANK | BD_OP_PICKS,
     .prepare = indexing_prepare, .infer = elements_infer, .stacking = elements_stacking,
     .device = BD_DEVICE_INDEXES, .run = elements_run},
    {GATHER_ND(11, "batch_dims:i")},
    {GATHER_ND(1, NULL), .domain = BD_MICROSOFT_DOMAIN},
    {SCATTER("Scatter", 9, "axis:i"), .stacking = elements_stacking},
    {SCATTER("ScatterElements", 11, "axis:i reduction:s"), .note = "no `mean` reduction",
     .stacking = elements_stacking},
    {SCATTER("ScatterND", 11, "reduction:s"), .note = "no `mean` reduction", .variant = SCATTER_BLOCKS},
};

BD_OPERATOR_FAMILY(bd_gather_family, operators);
