/* TensorScatter, which writes new tokens into a cache of keys or values. */
#include "model/ops/tensor/tensor.h"

typedef struct cache {
    int64_t axis;
    int is_circular;
} cache;

static bd_status cache_prepare(bd_node *node, bd_error *err)
{
    keep_axis(node, -2);
    BD_TRY(bd_attr_choice(node, "mode", (const char *[]){"linear", "circular", NULL},
                          &((cache *)node->state)->is_circular, err));
    BD_TRY(bd_expect_dtype(node, 2, BD_INDEX_TYPES, err));
    return bd_expect_alike(node, BD_INPUT(0) | BD_INPUT(1), err);
}

static bd_status cache_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    nd_shape update = in[0].shape;
    BD_TRY(check_axis(node, &in[0], &axis, err));
    if (axis == 0)
        return bd_fail(err, BD_INVALID, "axis may not be that of the batch");
    BD_TRY(bd_expect_rank(&in[1], "the update", update.rank, update.rank, err));
    update.dims[axis] = BD_MIN(update.dims[axis], in[1].shape.dims[axis]);
    BD_TRY(bd_expect_shape(&in[1], "the update", &update, err));
    BD_TRY(bd_expect_shape(bd_optional(node, in, 2), "write_indices", ND_SHAPE(update.dims[0]), err));
    return bd_infer_same(node, in, out, err);
}

static void cache_stacking(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED,
                           const nd_array *out BD_UNUSED, bd_stacking *stacking)
{
    *stacking = (bd_stacking){1, BD_ALL_INPUTS};
}

static bd_status cache_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    int axis = axis_in(node, &in[0]);
    int64_t room = in[0].shape.dims[axis], length = in[1].shape.dims[axis];
    BD_TRY(nd_copy(&in[0], &out[0], ctx));
    for (int64_t row = 0; row < in[0].shape.dims[0]; row++) {
        int64_t start = bd_node_input(node, 2) ? bd_int_at(&in[2], row) : 0;
        if (start < 0 || (start > room - length && !((const cache *)node->state)->is_circular))
            return bd_fail(ctx->err, BD_INVALID,
                           "%" PRId64 " tokens at index %" PRId64 " do not fit in a cache of %" PRId64,
                           length, start, room);
        nd_array update = nd_borrow_range(&in[1], 0, row, 1, 1),
                 target = nd_borrow_range(&out[0], 0, row, 1, 1);
        start %= room;
        for (int64_t done = 0, count; done < length; done += count, start = 0) {
            count = BD_MIN(length - done, room - start);
            nd_array from = nd_borrow_range(&update, axis, done, count, 1),
                     to = nd_borrow_range(&target, axis, start, count, 1);
            BD_TRY(nd_copy(&from, &to, ctx));
        }
    }
    return BD_OK;
}

static const bd_operator operators[] = {
    {.name = "TensorScatter",
     .since_opset = 24,
     .inputs = {2, 3},
     .dtypes = ND_ANY_TYPE,
     .attributes = "axis:i mode:s",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(cache),
     .prepare = cache_prepare,
     .infer = cache_infer,
     .stacking = cache_stacking,
     .run = cache_run},
};
BD_OPERATOR_FAMILY(bd_cache_family, operators);
