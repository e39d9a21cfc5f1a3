#include "core/nn/vision/kernels.h"
#include "core/simd/simd.h"

enum {
    BLOCK_POINTS = 64
};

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
VEC_INLINE void blend_vectors(const nd_blend *b, int64_t channel, int64_t vectors, int64_t left)
{
    const float *x = (const float *)b->image.data + channel;
    const nd_tap *tap = b->taps;
    float block[BLOCK_POINTS * 4 * VEC_LANES];
    for (int first = 0; first < b->points; first += BLOCK_POINTS) {
        int count = BD_MIN(b->points - first, BLOCK_POINTS);
        for (int point = 0; point < count; point++) {
            vec sums[4] = {0};
            for (; tap < b->ends[first + point]; tap++)
#pragma GCC unroll 4
                for (int64_t v = 0; v < vectors; v++)
                    sums[v] += tap->narrow_weight * vec_load_up_to(x + tap->offset + v * VEC_LANES, left);
#pragma GCC unroll 4
            for (int64_t v = 0; v < vectors; v++)
                vec_store(block + (point * vectors + v) * VEC_LANES, sums[v]);
        }
        nd_blend_store(b, block, vectors * VEC_LANES, (int64_t[]){channel, first},
                       ND_SHAPE(BD_MIN(left, vectors * VEC_LANES), count));
    }
}

static void blend(const nd_blend *b)
{
    const int64_t wide = (int64_t)4 * VEC_LANES;
    int64_t channel = 0;
    for (; b->image.channels - channel >= wide; channel += wide)
        blend_vectors(b, channel, 4, wide);
    for (; b->image.channels - channel >= wide / 2; channel += wide / 2)
        blend_vectors(b, channel, 2, wide / 2);
    for (; channel < b->image.channels; channel += VEC_LANES)
        blend_vectors(b, channel, 1, b->image.channels - channel);
}

/* The two pixels around each lane's place along one axis. */
typedef struct neighbours {
    ivec offsets[2], counts[2];
    vec weights[2];
} neighbours;

VEC_INLINE neighbours find_neighbours(vec given, const nd_sampling *how, int32_t extent, int32_t step)
{
    vec place = ((given + 1) * (float)(extent - how->aligns_corners) - (float)!how->aligns_corners) / 2;
    place = vec_select(place > -2, vec_min(place, vec_set((float)extent + 1)), vec_set(-2));
    vec low = vec_floor(place);
    neighbours n = {.weights = {low + 1 - place, place - low}};
    for (int i = 0; i < 2; i++) {
        ivec index = __builtin_convertvector(low, ivec) + i;
        n.counts[i] = how->padding == ND_SAMPLE_BORDER ? ivec_set(-1) : (index >= 0) & (index < extent);
        n.offsets[i] = ivec_select(index < extent, index & (index > 0), ivec_set(extent - 1)) * step;
    }
    return n;
}

static void sample_plane(const nd_image *image, const nd_sampling *how, const float *grid, int64_t points,
                         float *out, int64_t out_step)
{
    for (int64_t first = 0; first < points; first += VEC_LANES) {
        int64_t count = BD_MIN(points - first, VEC_LANES);
        float places[2][VEC_LANES] = {0};
        for (int64_t lane = 0; lane < count; lane++) {
            places[0][lane] = grid[2 * (first + lane) + 1];
            places[1][lane] = grid[2 * (first + lane)];
        }
        neighbours rows =
            find_neighbours(vec_load(places[0]), how, (int32_t)image->extents[0], (int32_t)image->steps[0]);
        neighbours columns =
            find_neighbours(vec_load(places[1]), how, (int32_t)image->extents[1], (int32_t)image->steps[1]);
        uint32_t offsets[4 * VEC_LANES];
        for (int64_t corner = 0; corner < 4; corner++)
            vec_store((float *)offsets + corner * VEC_LANES,
                      (vec)(rows.offsets[corner / 2] + columns.offsets[corner % 2]));
        for (int64_t channel = 0; channel < image->channels; channel++) {
            const float *x = (const float *)image->data + channel * image->channel_step;
            float pixels[4 * VEC_LANES];
#pragma GCC unroll 4
            for (int i = 0; i < 4 * VEC_LANES; i++)
                pixels[i] = x[offsets[i]];
            vec sum = {0};
#pragma GCC unroll 4
            for (int64_t corner = 0; corner < 4; corner++) {
                int64_t row = corner / 2, column = corner % 2;
                vec term =
                    rows.weights[row] * columns.weights[column] * vec_load(pixels + corner * VEC_LANES);
                sum += (vec)((ivec)term & rows.counts[row] & columns.counts[column]);
            }
            vec_store_up_to(out + channel * out_step + first, count, sum);
        }
    }
}

const nd_vision_kernels KERNEL(nd_vision_current) = {find_overlap, blend, sample_plane};
