#include "core/nn/attention/attention.h"

#include "base/util.h"
#include "core/nn/attention/kernels.h"
#include "core/profiler/record.h"

nd_shape nd_attention_scores_shape(const nd_attention_member *member)
{
    nd_shape scores = member->q.shape;
    scores.dims[3] = member->k.shape.dims[2];
    return scores;
}

static bool operands_agree(const nd_attention_member *member)
{
    const int64_t *q = member->q.shape.dims;
    const int64_t *k = member->k.shape.dims;
    return q[0] == k[0] && q[1] > 0 && k[1] > 0 && q[1] % k[1] == 0 && q[3] == k[3] &&
           nd_shape_equal(&member->v.shape, ND_SHAPE(k[0], k[1], k[2], member->v.shape.dims[3]));
}

bd_status nd_attention_check(const nd_attention_member *member, bd_error *err)
{
    if (operands_agree(member))
        return BD_OK;
    return bd_fail(err, BD_INVALID,
                   "as [batch, heads, positions, depth], queries %s, keys %s and values %s do not agree",
                   nd_shape_text(&member->q.shape).text, nd_shape_text(&member->k.shape).text,
                   nd_shape_text(&member->v.shape).text);
}

bool nd_attention_suits_kernel(const nd_attention_member *member)
{
    const int64_t *q = member->q.shape.dims;
    return member->q.dtype == ND_F32 && operands_agree(member) && nd_count(&member->k) > 0 &&
           member->q.strides[3] == 1 && member->out.strides[3] == 1 &&
           nd_shape_equal(&member->out.shape, ND_SHAPE(q[0], q[1], q[2], member->v.shape.dims[3]));
}

void nd_attention_keep_keys(nd_attention_member *member, int64_t count)
{
    member->k.shape.dims[2] = member->v.shape.dims[2] = BD_MIN(count, member->k.shape.dims[2]);
}

static bool needs_general_form(const nd_attention_member *m, const nd_attention_options *options)
{
    if (options->zeroed != ND_ZERO_MASKED_ROWS || options->averages_masked_rows || m->hidden.data ||
        m->relative)
        return false;
    return m->q.dtype != ND_F32 || m->q.strides[3] != 1 || m->out.strides[3] != 1 || nd_count(&m->k) == 0 ||
           nd_count(&m->out) == 0;
}

static bd_status run_fused(const nd_attention_member *members, size_t count,
                           const nd_attention_options *options, nd_context *ctx)
{
    return ND_PROFILED(nd_attention_fused(members, count, options, ctx), ctx, "nn", "attention",
                       .in = {&members->q, &members->k, &members->v}, .out = &members->out);
}

bd_status nd_attention(const nd_attention_member *members, size_t count, const nd_attention_options *options,
                       nd_context *ctx)
{
    size_t begin = 0;
    for (size_t i = 0; i < count; i++) {
        if (!needs_general_form(&members[i], options))
            continue;
        if (begin < i)
            BD_TRY(run_fused(members + begin, i - begin, options, ctx));
        BD_TRY(nd_attention_general(&members[i], options, ctx));
        begin = i + 1;
    }
    return begin < count ? run_fused(members + begin, count - begin, options, ctx) : BD_OK;
}

nd_array nd_split_heads(const nd_array *a, int64_t heads)
{
    int64_t depth = a->shape.dims[2] / heads;
    return (nd_array){.data = a->data,
                      .dtype = a->dtype,
                      .shape = {4, {a->shape.dims[0], heads, a->shape.dims[1], depth}},
                      .strides = {a->strides[0], depth, a->strides[1], 1}};
}
