#include "core/nn/vision/kernels.h"
#include "core/simd/simd.h"

static int64_t find_overlap(float *const *boxes, int64_t count, const float *box, float threshold)
{
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        vec height = vec_min(vec_set(box[ND_BOTTOM]), vec_load_up_to(boxes[ND_BOTTOM] + i, count - i)) -
                     vec_max(vec_set(box[ND_TOP]), vec_load_up_to(boxes[ND_TOP] + i, count - i));
        vec width = vec_min(vec_set(box[ND_RIGHT]), vec_load_up_to(boxes[ND_RIGHT] + i, count - i)) -
                    vec_max(vec_set(box[ND_LEFT]), vec_load_up_to(boxes[ND_LEFT] + i, count - i));
        ivec meets = (height > 0) & (width > 0);
        if (!vec_any(meets))
            continue;
        vec shared = height * width;
        vec joined = box[ND_AREA] + vec_load_up_to(boxes[ND_AREA] + i, count - i) - shared;
        if (vec_any(meets & (joined > 0) & (shared / joined > threshold)))
            return i;
    }
    return count;
}

/* With no fused products, so that the bits are those of the plain loop. */
VEC_INLINE void blend_vectors(const nd_blend *b, int64_t channel, int vectors, int64_t left)
{
    const float *x = (const float *)b->image.data + channel;
    float *out = (float *)b->out + channel * b->out_step;
    const nd_tap *tap = b->taps;
    for (int point = 0; point < b->points; point++) {
        vec sums[4] = {0};
        for (; tap < b->ends[point]; tap++)
#pragma GCC unroll 4
            for (int64_t v = 0; v < vectors; v++)
                sums[v] += tap->narrow_weight * vec_load_up_to(x + tap->offset + v * VEC_LANES, left);
        float lanes[4 * VEC_LANES];
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            vec_store(lanes + v * VEC_LANES, sums[v]);
        for (int64_t lane = 0; lane < BD_MIN(left, (int64_t)vectors * VEC_LANES); lane++)
            out[lane * b->out_step + point] = lanes[lane];
    }
}

static void blend(const nd_blend *b)
{
    const int64_t wide = (int64_t)4 * VEC_LANES;
    int64_t channel = 0;
    for (; b->image.channels - channel >= wide; channel += wide)
        blend_vectors(b, channel, 4, wide);
    for (; channel < b->image.channels; channel += VEC_LANES)
        blend_vectors(b, channel, 1, b->image.channels - channel);
}

const nd_vision_kernels KERNEL(nd_vision_current) = {find_overlap, blend};
