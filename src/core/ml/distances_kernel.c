#include <math.h>

#include "base/util.h"
#include "core/ml/distances.h"
#include "core/simd/simd.h"

enum {
    ROWS = 4,
    VECTORS = VEC_REGISTERS >= 32 ? 4 : 2, /* of points, in a tile */
    TILE_BYTES = VECTORS * sizeof(vec),
};

/* The kernel holds doubles in a `vec` too, and these three read it as they must. */
typedef double wide_vec __attribute__((vector_size(sizeof(vec))));

VEC_INLINE vec spread(const char *element, bool is_wide)
{
    return is_wide ? (vec)(*(const double *)element - (wide_vec){0}) : vec_broadcast(element);
}

VEC_INLINE vec add_square(vec sum, vec a, vec b, bool is_wide)
{
    if (!is_wide)
        return vec_fma(a - b, a - b, sum);
    wide_vec difference = (wide_vec)a - (wide_vec)b;
#ifdef __FP_FAST_FMA
    wide_vec total = (wide_vec)sum;
#pragma GCC unroll 8
    for (int lane = 0; lane < VEC_LANES / 2; lane++)
        total[lane] = fma(difference[lane], difference[lane], total[lane]);
    return (vec)total;
#else
    return (vec)((wide_vec)sum + difference * difference);
#endif
}

VEC_INLINE vec root(vec sum, bool is_wide)
{
    if (!is_wide)
        return vec_sqrt(sum);
    wide_vec roots = (wide_vec)sum;
#pragma GCC unroll 8
    for (int lane = 0; lane < VEC_LANES / 2; lane++)
        roots[lane] = sqrt(roots[lane]);
    return (vec)roots;
}

/* `place` is where the tile begins in a row of the result, in bytes. */
VEC_INLINE void measure_tile(const nd_distance_job *job, int64_t row, int rows, int64_t place, bool is_wide)
{
    int64_t size = is_wide ? sizeof(double) : sizeof(float), features = job->features;
    const char *x = (const char *)job->x + row * features * size;
    const char *points = (const char *)job->packed + place / ND_PANEL_BYTES * ND_PANEL_BYTES * features +
                         place % ND_PANEL_BYTES;
    vec sums[ROWS][VECTORS] = {0};
    for (int64_t feature = 0; feature < features; feature++, points += ND_PANEL_BYTES) {
#pragma GCC unroll 4
        for (int r = 0; r < rows; r++) {
            vec value = spread(x + (r * features + feature) * size, is_wide);
#pragma GCC unroll 4
            for (int64_t v = 0; v < VECTORS; v++)
                sums[r][v] =
                    add_square(sums[r][v], value, vec_load((const float *)points + v * VEC_LANES), is_wide);
        }
    }
    int64_t left = (job->points * size - place) / (int64_t)sizeof(float);
#pragma GCC unroll 4
    for (int r = 0; r < rows; r++) {
        float *out = (float *)((char *)job->out + (row + r) * job->points * size + place);
#pragma GCC unroll 4
        for (int64_t v = 0; v < VECTORS; v++)
            if (v * VEC_LANES < left)
                vec_store_up_to(out + v * VEC_LANES, left - v * VEC_LANES,
                                job->is_squared ? sums[r][v] : root(sums[r][v], is_wide));
    }
}

VEC_INLINE void measure(const nd_distance_job *job, int64_t begin, int64_t end, bool is_wide)
{
    int64_t last =
        BD_MIN(end * ND_PANEL_BYTES, job->points * (int64_t)(is_wide ? sizeof(double) : sizeof(float)));
    for (int64_t place = begin * ND_PANEL_BYTES; place < last; place += TILE_BYTES) {
        int64_t row = 0;
        for (; row + ROWS <= job->rows; row += ROWS)
            measure_tile(job, row, ROWS, place, is_wide);
        for (; row < job->rows; row++)
            measure_tile(job, row, 1, place, is_wide);
    }
}

static void measure_f32(void *job, int64_t begin, int64_t end)
{
    measure(job, begin, end, false);
}

static void measure_f64(void *job, int64_t begin, int64_t end)
{
    measure(job, begin, end, true);
}

const nd_distance_kernel_table KERNEL(nd_distance_kernels) = {measure_f32, measure_f64};
