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

VEC_INLINE vec gather(const float *x, ivec offsets)
{
    vec values = {0};
#pragma GCC unroll 16
    for (int lane = 0; lane < VEC_LANES; lane++)
        values[lane] = x[offsets[lane]];
    return values;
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
        for (int64_t channel = 0; channel < image->channels; channel++) {
            const float *x = (const float *)image->data + channel * image->channel_step;
            vec sum = {0};
#pragma GCC unroll 4
            for (int corner = 0; corner < 4; corner++) {
                int row = corner / 2, column = corner % 2;
                vec term = rows.weights[row] * columns.weights[column] *
                           gather(x, rows.offsets[row] + columns.offsets[column]);
                sum += (vec)((ivec)term & rows.counts[row] & columns.counts[column]);
            }
            vec_store_up_to(out + channel * out_step + first, count, sum);
        }
    }
}

const nd_vision_kernels KERNEL(nd_vision_current) = {find_overlap, blend, sample_plane};
