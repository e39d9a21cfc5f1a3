#include "model/ops/nn/bert_cache.h"

#include "core/ops/copy.h"
#include "model/ops/nn/shapes.h"

int64_t bd_cache_length(const bd_node *node, bd_cache_layout layout, const nd_array *in)
{
    return bd_node_input(node, layout.past_input) ? in[layout.past_input].shape.dims[2 + layout.is_stacked]
                                                  : 0;
}

static nd_shape stored_shape(bd_cache_layout layout, const nd_array *like, int64_t length)
{
    const int64_t *dims = like->shape.dims;
    return layout.is_stacked ? *ND_SHAPE(2, dims[0], dims[1], length, dims[3])
                             : *ND_SHAPE(dims[0], dims[1], length, dims[3]);
}

bd_status bd_cache_infer(const bd_node *node, bd_cache_layout layout, const nd_array *in,
                         nd_attention_member *member, nd_array *out, bd_error *err)
{
    bool has_past = bd_node_input(node, layout.past_input);
    if (has_past)
        BD_TRY(bd_expect_rank(&in[layout.past_input], "the past", 4 + layout.is_stacked,
                              4 + layout.is_stacked, err));
    if (!layout.is_stacked && !has_past != !bd_node_input(node, layout.past_input + 1))
        return bd_fail(err, BD_INVALID, "past_key and past_value must be given together");
    if (layout.is_stacked && (has_past || bd_node_output(node, 1)) &&
        !nd_shape_equal(&member->k.shape, &member->v.shape))
        return bd_fail(err, BD_INVALID, "a past or a present needs keys and values of one width");
    int64_t length = bd_cache_length(node, layout, in);
    for (size_t which = 0; which < 2; which++) {
        nd_array *new = which ? &member->v : &member->k;
        size_t offset = layout.is_stacked ? 0 : which;
        nd_shape shape = stored_shape(layout, new, length);
        BD_TRY(bd_expect_shape(bd_optional(node, in, layout.past_input + offset), "the past", &shape, err));
        if (!bd_checked_add(new->shape.dims[2], length, &new->shape.dims[2]))
            return bd_fail(err, BD_TOO_LARGE, "the past is too long");
        if (bd_node_output(node, 1 + offset))
            out[1 + offset].shape = stored_shape(layout, new, new->shape.dims[2]);
    }
    return BD_OK;
}

/* Borrows the keys or the values from the operands that start at `first`. */
static nd_array part_of(bd_cache_layout layout, const nd_array *first, size_t which)
{
    if (!layout.is_stacked)
        return nd_borrow_as(&first[which], &first[which].shape);
    const int64_t *dims = first->shape.dims;
    nd_array half = nd_borrow_range(first, 0, (int64_t)which, 1, 1);
    return nd_borrow_as(&half, ND_SHAPE(dims[1], dims[2], dims[3], dims[4]));
}

bd_status bd_cache_join(const bd_node *node, bd_cache_layout layout, const nd_array *in, size_t which,
                        nd_attention_member *member, const nd_array *out, nd_array *room, nd_context *ctx)
{
    nd_array *new = which ? &member->v : &member->k;
    int64_t length = bd_cache_length(node, layout, in), added = new->shape.dims[2];
    bool is_wanted = bd_node_output(node, layout.is_stacked ? 1 : 1 + which);
    if (!is_wanted && length == 0)
        return BD_OK;
    nd_shape shape = stored_shape((bd_cache_layout){0}, new, length + added);
    if (!is_wanted)
        BD_TRY(nd_empty(ND_F32, &shape, ND_C, room, ctx));
    nd_array all = is_wanted ? part_of(layout, &out[1], which) : nd_borrow_as(room, &shape);
    if (nd_count(&all) > 0 && length > 0) {
        nd_array past = part_of(layout, &in[layout.past_input], which);
        nd_array head = nd_borrow_range(&all, 2, 0, length, 1);
        BD_TRY(nd_copy(&past, &head, ctx));
    }
    if (nd_count(new) > 0) {
        nd_array tail = nd_borrow_range(&all, 2, length, added, 1);
        BD_TRY(nd_copy(new, &tail, ctx));
    }
    *new = all;
    return BD_OK;
}
