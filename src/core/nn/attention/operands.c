/* What the fused form asks of its operands, and how they go to a device. */
#include "core/array/layout.h"
#include "core/device/device.h"
#include "core/nn/attention/kernels.h"
#include "core/nn/common/checks.h"

static bool heads_suit(const nd_array *q, const nd_array *shared)
{
    const int64_t *dims = shared->shape.dims;
    return dims[0] == q->shape.dims[0] && (dims[1] ? q->shape.dims[1] % dims[1] : q->shape.dims[1]) == 0;
}

static bool last_axis_is_dense(const nd_array *a)
{
    return a->strides[3] == 1 || a->shape.dims[3] <= 1;
}

static bd_status check_mask(const nd_array *mask, nd_dtype dtype, const nd_shape *scores, bd_error *err)
{
    if (!mask->data)
        return BD_OK;
    BD_TRY(nd_check_broadcast(mask, "the mask", scores, err));
    return nd_check_view("the mask", mask, ND_TYPE(dtype), mask->shape.rank, err);
}

bd_status nd_attention_check_fused(const nd_attention_member *m, bd_error *err)
{
    BD_TRY(nd_check_view("the queries", &m->q, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_view("the keys", &m->k, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_view("the values", &m->v, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_view("the output", &m->out, ND_TYPE(ND_F32), 4, err));
    const int64_t *q = m->q.shape.dims;
    const int64_t *v = m->v.shape.dims;
    if (!heads_suit(&m->q, &m->k) || !heads_suit(&m->q, &m->v) || m->k.shape.dims[3] != q[3] ||
        m->k.shape.dims[2] != v[2] || !nd_shape_equal(&m->out.shape, ND_SHAPE(q[0], q[1], q[2], v[3])))
        return bd_fail(err, BD_INVALID, "queries %s, keys %s and values %s cannot give %s",
                       nd_shape_text(&m->q.shape).text, nd_shape_text(&m->k.shape).text,
                       nd_shape_text(&m->v.shape).text, nd_shape_text(&m->out.shape).text);
    if (!last_axis_is_dense(&m->q) || !last_axis_is_dense(&m->out))
        return bd_fail(err, BD_INVALID, "the last axis of the queries and of the output must be dense");
    nd_shape scores = *ND_SHAPE(q[0], q[1], q[2], v[2]);
    for (int i = 0; i < ND_ATTENTION_MASKS; i++)
        BD_TRY(check_mask(&m->masks[i], ND_F32, &scores, err));
    BD_TRY(check_mask(&m->hidden, ND_BOOL, &scores, err));
    return nd_check_dense("the list of key counts", m->key_counts.data ? &m->key_counts : NULL,
                          ND_TYPE(ND_I64), q[0], err);
}

static nd_array spread_mask(const nd_array *mask, const nd_attention_member *m)
{
    nd_shape scores = nd_attention_scores_shape(m);
    return mask->data ? nd_spread(mask, &scores) : (nd_array){0};
}

static bd_status submit_attention(const nd_attention_member *m, const nd_attention_options *options,
                                  nd_context *ctx)
{
    if (m->relative)
        return bd_fail(ctx->err, BD_UNSUPPORTED, "attention with relative positions has no GPU form");
    nd_job attention = {ND_JOB_ATTENTION,
                        (int)options->zeroed,
                        options->scale,
                        options->fill,
                        .attention = {m->window, options->softcap, options->averages_masked_rows},
                        .operands = {m->out, m->q, m->k, m->v, spread_mask(&m->masks[0], m),
                                     spread_mask(&m->masks[1], m), spread_mask(&m->hidden, m),
                                     m->key_counts}};
    return nd_submit(&attention, ctx);
}

bd_status nd_attention_submit(const nd_attention_member *members, size_t count,
                              const nd_attention_options *options, nd_context *ctx)
{
    bd_status status = BD_OK;
    nd_lanes lanes = nd_lanes_open(ctx->stream);
    for (size_t i = 0; i < count && status == BD_OK; i++) {
        nd_lanes_next(&lanes);
        status = submit_attention(&members[i], options, ctx);
    }
    nd_lanes_close(&lanes);
    return status;
}
