#include "core/array/view.h"
#include "core/nn/vision/kernels.h"
#include "core/ops/move.h"

enum {
    WAITING_TAPS = 1024,
    LEAST_VECTOR_CHANNELS = 8,
};

bd_status nd_arrange_pixels(const nd_array *x, double reads, nd_array *out, nd_context *ctx)
{
    int rank = x->shape.rank;
    if (x->dtype != ND_F32 || x->strides[1] == 1 || x->shape.dims[1] < LEAST_VECTOR_CHANNELS ||
        reads < (double)nd_shape_span(&x->shape, 2, rank)) {
        *out = nd_retain(x);
        return BD_OK;
    }
    nd_array last = *x;
    for (int axis = 1; axis < rank - 1; axis++)
        last = nd_borrow_swapped(&last, axis, axis + 1);
    BD_TRY(nd_dup(&last, ND_C, out, ctx));
    for (int axis = rank - 1; axis > 1; axis--)
        *out = nd_borrow_swapped(out, axis, axis - 1);
    return BD_OK;
}

size_t nd_blend_bytes(int64_t point_taps)
{
    return sizeof(nd_blend) + (size_t)(WAITING_TAPS + point_taps) * sizeof(nd_tap);
}

void nd_blend_start(nd_blend *blend, const nd_image *image, void *out, int64_t out_step)
{
    blend->image = *image;
    blend->out = out;
    blend->out_step = out_step;
    blend->points = 0;
    blend->next = blend->taps;
    blend->limit = blend->taps + WAITING_TAPS;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE_BLEND(name, type, weight)                                                                     \
    static void name(const nd_blend *b)                                                                      \
    {                                                                                                        \
        for (int64_t channel = 0; channel < b->image.channels; channel++) {                                  \
            const type *x = (const type *)b->image.data + channel * b->image.channel_step;                   \
            type *out = (type *)b->out + channel * b->out_step;                                              \
            const nd_tap *tap = b->taps;                                                                     \
            for (int point = 0; point < b->points; point++) {                                                \
                type sum = 0;                                                                                \
                for (; tap < b->ends[point]; tap++)                                                          \
                    sum += tap->weight * x[tap->offset];                                                     \
                out[point] = sum;                                                                            \
            }                                                                                                \
        }                                                                                                    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
DEFINE_BLEND(blend_floats, float, narrow_weight)
DEFINE_BLEND(blend_doubles, double, weight)

void nd_blend_store(const nd_blend *blend, float *block, int64_t pitch, const int64_t *first,
                    const nd_shape *size)
{
    nd_array from = {.data = block, .dtype = ND_F32, .shape = *size, .strides = {1, pitch}};
    nd_array to = {.data = (float *)blend->out + first[0] * blend->out_step + first[1],
                   .dtype = ND_F32,
                   .shape = *size,
                   .strides = {blend->out_step, 1}};
    nd_move(&from, &to, NULL);
}

void nd_blend_flush(nd_blend *blend)
{
    if (blend->image.dtype == ND_F64)
        blend_doubles(blend);
    else if (blend->image.channel_step == 1 && blend->image.channels > 1)
        nd_vision_current()->blend(blend);
    else
        blend_floats(blend);
    blend->out = (char *)blend->out + (size_t)blend->points * nd_dtype_size(blend->image.dtype);
    blend->points = 0;
    blend->next = blend->taps;
}
