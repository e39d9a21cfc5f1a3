#include "core/ops/index.h"
#include "core/profiler/record.h"

enum {
    TILE = 16 /* neighbours summed side by side, so that the compiler can use vectors */
};

/* Sums `width` neighbouring outputs, each over its taps in order. */
#define DEFINE_BLEND(name, T)                                                                                \
    static inline __attribute__((always_inline)) void name(void *to, const void *from, int64_t stride,       \
                                                           const int64_t *sources, const void *weights,      \
                                                           int64_t taps, int width)                          \
    {                                                                                                        \
        T sums[TILE];                                                                                        \
        for (int i = 0; i < width; i++)                                                                      \
            sums[i] = 0;                                                                                     \
        for (int64_t tap = 0; tap < taps; tap++)                                                             \
            for (int i = 0; ((const T *)weights)[tap] != 0 && i < width; i++)                                \
                sums[i] += ((const T *)weights)[tap] * ((const T *)from)[sources[tap] * stride + i];         \
        for (int i = 0; i < width; i++)                                                                      \
            ((T *)to)[i] = sums[i]; /* NOLINT(bugprone-macro-parentheses) */                                 \
    }
DEFINE_BLEND(blend_f32, float)
DEFINE_BLEND(blend_f64, double)

typedef void blender(void *to, const void *from, int64_t stride, const int64_t *sources, const void *weights,
                     int64_t taps, int width);

static inline __attribute__((always_inline)) bd_status
resample_with(blender *blend, size_t size, const nd_array *x, int axis, int64_t first,
              const nd_array *sources, const nd_array *weights, const nd_array *out)
{
    int64_t outer = nd_count(out) ? nd_shape_span(&x->shape, 0, axis) : 0;
    int64_t inner = nd_shape_span(&x->shape, axis + 1, x->shape.rank);
    int64_t taps = weights->shape.dims[1];
    for (int64_t block = 0; block < outer; block++) {
        const char *from = (const char *)x->data + block * x->shape.dims[axis] * inner * size;
        char *to = (char *)out->data + (block * out->shape.dims[axis] + first) * inner * size;
        for (int64_t index = 0; index < weights->shape.dims[0]; index++, to += inner * size) {
            const int64_t *own_sources = (const int64_t *)sources->data + index * taps;
            const char *own_weights = (const char *)weights->data + index * taps * size;
            int64_t i = 0;
            for (; inner - i >= TILE; i += TILE)
                blend(to + i * size, from + i * size, inner, own_sources, own_weights, taps, TILE);
            for (; i < inner; i++)
                blend(to + i * size, from + i * size, inner, own_sources, own_weights, taps, 1);
        }
    }
    return BD_OK;
}

bd_status nd_resample(const nd_array *x, int axis, int64_t first, const nd_array *sources,
                      const nd_array *weights, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(x->dtype == ND_F32
                           ? resample_with(blend_f32, sizeof(float), x, axis, first, sources, weights, out)
                           : resample_with(blend_f64, sizeof(double), x, axis, first, sources, weights, out),
                       err, "index", "resample", .in = {x}, .out = out);
}
