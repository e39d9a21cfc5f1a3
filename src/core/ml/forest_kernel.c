#include "core/ml/forest_layout.h"
#include "core/simd/simd.h"

typedef int8_t levels __attribute__((vector_size(sizeof(vec))));
typedef uint8_t places __attribute__((vector_size(sizeof(vec))));

enum {
    VECTORS = ND_FOREST_BLOCK / sizeof(vec)
};

static void spread(const uint16_t *restrict ranks, uint32_t count, int8_t *restrict planes)
{
    for (uint32_t plane = 0; plane < count; plane++, planes += ND_FOREST_BLOCK) {
        for (int row = 0; row < ND_FOREST_BLOCK; row++) {
            int left = ranks[row] - (int)plane * ND_PLANE_SPAN;
            planes[row] = (int8_t)(BD_MIN(BD_MAX(left, 0), ND_PLANE_SPAN) + INT8_MIN);
        }
    }
}

static void sweep(const nd_forest *forest, int64_t tree, const int8_t *planes, uint32_t *restrict leaves)
{
    uint32_t first = nd_forest_first_step(forest, tree);
    places at[VECTORS];
#pragma GCC unroll 8
    for (int v = 0; v < VECTORS; v++)
        at[v] = (uint8_t)(forest->roots[tree] - first) + (places){0};

    const nd_forest_probe *end = forest->probes + forest->first_probes[tree + 1];
    for (const nd_forest_probe *probe = forest->probes + forest->first_probes[tree]; probe < end; probe++) {
        const float *plane = (const float *)(planes + probe->plane_offset);
        places place = (places)ivec_set(probe->place);
        places distance = (places)ivec_set(probe->distance);
        levels level = (levels)ivec_set(probe->level);
#pragma GCC unroll 8
        for (ptrdiff_t v = 0; v < VECTORS; v++) {
            places goes_right = (places)((levels)vec_load(plane + v * VEC_LANES) > level); /* as -1 */
            at[v] += (places)(at[v] == place) & (distance - goes_right);
        }
    }

    uint8_t found[ND_FOREST_BLOCK];
#pragma GCC unroll 8
    for (size_t v = 0; v < VECTORS; v++)
        vec_store((float *)(found + v * sizeof(vec)), (vec)at[v]);
    for (int row = 0; row < ND_FOREST_BLOCK; row++)
        leaves[row] = first + found[row];
}

const nd_forest_kernel_table KERNEL(nd_forest_kernels) = {spread, sweep, sizeof(vec)};
