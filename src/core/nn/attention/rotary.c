#include "base/util.h"
#include "core/array/view.h"
#include "core/nn/attention/kernels.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

typedef struct rotation {
    const nd_array *x, *cosines, *sines, *out;
} rotation;

static bd_status rotate_any(const rotation *r, bool interleaved, nd_context *ctx)
{
    int last = r->x->shape.rank - 1;
    int64_t count = r->cosines->shape.dims[r->cosines->shape.rank - 1];
    int64_t step = interleaved ? 2 : 1;
    int64_t starts[2] = {0, interleaved ? 1 : count};
    nd_array first = nd_borrow_range(r->x, last, starts[0], count, step);
    nd_array second = nd_borrow_range(r->x, last, starts[1], count, step);
    ND_AUTO from_first = {0};
    ND_AUTO from_second = {0};
    BD_TRY(nd_empty(first.dtype, &first.shape, ND_C, &from_first, ctx));
    BD_TRY(nd_empty(first.dtype, &first.shape, ND_C, &from_second, ctx));
    BD_TRY(nd_binary(ND_MUL, &first, r->sines, &from_first, ctx));
    BD_TRY(nd_binary(ND_MUL, &second, r->sines, &from_second, ctx));
    BD_TRY(nd_copy(r->x, r->out, ctx));
    for (int half = 0; half < 2; half++) {
        nd_array own = nd_borrow_range(r->out, last, starts[half], count, step);
        BD_TRY(nd_binary(ND_MUL, &own, r->cosines, &own, ctx));
        BD_TRY(nd_binary(half ? ND_ADD : ND_SUB, &own, half ? &from_first : &from_second, &own, ctx));
    }
    return BD_OK;
}

/* Float32 [batch, heads, positions, depth], turned whole, by angles that all heads share. */
static bool suits_kernel(const rotation *r)
{
    const nd_array *all[] = {r->x, r->cosines, r->sines, r->out};
    for (size_t i = 0; i < BD_COUNT(all); i++)
        if (all[i]->dtype != ND_F32 || all[i]->shape.rank != 4 || all[i]->strides[3] != 1)
            return false;
    const int64_t *x = r->x->shape.dims;
    nd_shape angles = *ND_SHAPE(r->cosines->shape.dims[0] == 1 ? 1 : x[0], 1, x[2], x[3] / 2);
    return x[3] % 2 == 0 && nd_shape_equal(&r->cosines->shape, &angles) &&
           nd_shape_equal(&r->sines->shape, &angles) && nd_shape_equal(&r->out->shape, &r->x->shape);
}

static float *first_head(const nd_array *a, int64_t example, int64_t position)
{
    return (float *)a->data + (a->shape.dims[0] > 1 ? example * a->strides[0] : 0) + position * a->strides[2];
}

static void rotate_tokens(void *context, int64_t begin, int64_t end)
{
    const rotation *r = context;
    const int64_t *dims = r->x->shape.dims;
    const nd_score_kernels *kernels = nd_score_current();
    for (int64_t token = begin; token < end; token++) {
        int64_t example = token / dims[2], position = token % dims[2];
        const float *x = first_head(r->x, example, position);
        const float *cosines = first_head(r->cosines, example, position);
        const float *sines = first_head(r->sines, example, position);
        float *out = first_head(r->out, example, position);
        for (int64_t head = 0; head < dims[1]; head++)
            kernels->rotate(x + head * r->x->strides[1], cosines, sines, dims[3] / 2,
                            out + head * r->out->strides[1]);
    }
}

static bd_status rotate(rotation *r, bool interleaved, nd_context *ctx)
{
    if (interleaved || ctx->stream || !suits_kernel(r))
        return rotate_any(r, interleaved, ctx);
    const int64_t *dims = r->x->shape.dims;
    nd_parallel_for(dims[0] * dims[2], dims[1] * dims[3] / 2, rotate_tokens, r);
    return BD_OK;
}

bd_status nd_rotate_pairs(const nd_array *x, const nd_array *cosines, const nd_array *sines, bool interleaved,
                          const nd_array *out, nd_context *ctx)
{
    rotation r = {x, cosines, sines, out};
    return ND_PROFILED(rotate(&r, interleaved, ctx), ctx, "layers", "rotate_pairs", .in = {x}, .out = out);
}
