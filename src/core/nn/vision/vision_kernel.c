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
            for (; tap < b->ends[first + point]; tap++) {
#pragma GCC unroll 4
                for (int64_t v = 0; v < vectors; v++)
                    sums[v] += tap->narrow_weight * vec_load_up_to(x + tap->offset + v * VEC_LANES, left);
            }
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

/* Two floats for each lane, as they lie side by side in memory. */
typedef uint64_t pairs __attribute__((vector_size(2 * sizeof(vec))));

VEC_INLINE void split_pairs(const void *from, vec *halves)
{
    pairs both;
    memcpy(&both, from, sizeof both);
    halves[0] = (vec) __builtin_convertvector(both, uvec);
    halves[1] = (vec) __builtin_convertvector(both >> 32, uvec);
}

/* Along one axis, two pixels in a row that lie in the image, and whether each is next to the lane's place. */
typedef struct neighbours {
    ivec first, counts[2];
    vec weights[2];
} neighbours;

VEC_INLINE neighbours find_neighbours(vec given, const nd_sampling *how, int64_t extent)
{
    float last = (float)extent - 1, margin = how->padding == ND_SAMPLE_BORDER ? 0 : 2;
    vec place = ((given + 1) * (float)(extent - how->aligns_corners) - (float)!how->aligns_corners) / 2;
    place = vec_select(place > -margin, vec_min(place, vec_set(last + margin)), vec_set(-margin));
    vec first = vec_floor(vec_clamp(place, vec_set(0), vec_set(last - 1))), beyond = place - first;
    return (neighbours){__builtin_convertvector(first, ivec),
                        {(beyond >= -1) & (beyond < 1), (beyond >= 0) & (beyond < 2)},
                        {1 - vec_abs(beyond), 1 - vec_abs(beyond - 1)}};
}

static void sample_plane(const nd_image *image, const nd_sampling *how, const float *grid, int64_t points,
                         float *out, int64_t out_step)
{
    for (int64_t first = 0; first < points; first += VEC_LANES) {
        int64_t count = BD_MIN(points - first, VEC_LANES);
        uint64_t tail[VEC_LANES] = {0};
        if (count < VEC_LANES)
            memcpy(tail, grid + 2 * first, (size_t)count * sizeof *tail);
        vec places[2];
        split_pairs(count < VEC_LANES ? (const void *)tail : grid + 2 * first, places);
        neighbours rows = find_neighbours(places[1], how, image->extents[0]);
        neighbours columns = find_neighbours(places[0], how, image->extents[1]);
        uvec offsets = (uvec)(rows.first * (int32_t)image->steps[0] + columns.first);
        for (int64_t channel = 0; channel < image->channels; channel++) {
            vec sum = {0};
#pragma GCC unroll 2
            for (int row = 0; row < 2; row++) {
                const float *x =
                    (const float *)image->data + channel * image->channel_step + row * image->steps[0];
                uint64_t read[VEC_LANES];
#pragma GCC unroll 16
                for (int lane = 0; lane < VEC_LANES; lane++)
                    memcpy(&read[lane], x + offsets[lane], sizeof *read);
                vec pixels[2];
                split_pairs(read, pixels);
#pragma GCC unroll 2
                for (int column = 0; column < 2; column++)
                    sum += (vec)((ivec)(rows.weights[row] * columns.weights[column] * pixels[column]) &
                                 rows.counts[row] & columns.counts[column]);
            }
            vec_store_up_to(out + channel * out_step + first, count, sum);
        }
    }
}

const nd_vision_kernels KERNEL(nd_vision_current) = {find_overlap, blend, sample_plane};
