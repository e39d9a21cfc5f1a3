#include "core/nn/rnn/linear_attention.h"

#include <string.h>

#include "core/nn/rnn/state_kernels.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

typedef struct job {
    const nd_linear_attention *a;
    const nd_array *factors; /* without data if nothing decays */
    const nd_array *out;
    const atomic_bool *is_cancelled;
} job;

/* The part of x [batch, tokens, its heads * depth] that serves one of `heads`. */
static float *head_of(const nd_array *x, int64_t token, int64_t depth, int64_t head, int64_t heads)
{
    int64_t width = x->shape.dims[2];
    return (float *)x->data + token * width + head / (heads / (width / depth)) * depth;
}

static void attend_heads(void *context, int64_t begin, int64_t end)
{
    static const float one = 1;
    const job *j = context;
    const nd_linear_attention *a = j->a;
    const nd_state_kernels *kernels = nd_state_current();
    const int64_t *dims = a->state->shape.dims, heads = dims[1], size = dims[2] * dims[3];
    int64_t tokens = j->out->shape.dims[1], readers = j->out->shape.dims[2] / dims[3] / heads;
    bool decays_by_row = a->decay && a->decay->shape.dims[2] != heads;
    for (int64_t item = begin; item < end; item++) {
        int64_t head = item % heads, first = item / heads * tokens;
        nd_state_update u = {(float *)a->state->data + item * size, dims[2], dims[3],
                             .factor_step = decays_by_row};
        for (int64_t token = first; token < first + tokens && !(j->is_cancelled && *j->is_cancelled);
             token++) {
            u.key = head_of(a->keys, token, u.rows, head, heads);
            u.value = head_of(a->values, token, u.columns, head, heads);
            u.factors = a->decay ? head_of(j->factors, token, decays_by_row ? u.rows : 1, head, heads) : &one;
            u.rate = a->rates ? head_of(a->rates, token, 1, head, heads) : NULL;
            kernels->update(&u);
            for (int64_t reader = head * readers; reader < (head + 1) * readers; reader++)
                kernels->read(&u, head_of(a->queries, token, u.rows, reader, heads * readers), a->scale,
                              head_of(j->out, token, u.columns, reader, heads * readers));
            if (a->history)
                memcpy((float *)a->history->data + (token * heads + head) * size, u.state,
                       (size_t)size * sizeof(float));
        }
    }
}

static bd_status attend(const nd_linear_attention *a, const nd_array *out, nd_context *ctx)
{
    ND_AUTO factors = {0};
    if (a->decay) {
        BD_TRY(nd_empty(ND_F32, &a->decay->shape, ND_C, &factors, ctx));
        BD_TRY(nd_unary(ND_EXP, a->decay, &factors, ctx));
    }
    BD_TRY(a->past ? nd_copy(a->past, a->state, ctx) : nd_fill(a->state, 0, ctx));
    const nd_shape *shape = &a->state->shape;
    nd_parallel_for(nd_shape_span(shape, 0, 2), out->shape.dims[1] * (nd_shape_span(shape, 2, 4) / 4 + 64),
                    attend_heads, &(job){a, &factors, out, ctx->is_cancelled});
    return nd_check_cancelled(ctx);
}

bd_status nd_linear_attend(const nd_linear_attention *attention, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(attend(attention, out, ctx), ctx, "layers", "linear_attention",
                       .in = {attention->queries, attention->keys, attention->values}, .out = out);
}
