#include "core/ml/forest_layout.h"

static bool is_leaf(const nd_forest_step *step)
{
    return step->rank == ND_RANK_LEAF;
}

/* Every place must fit a byte, which rules out a subtree shared with an earlier tree too. */
static bool count_probes(const nd_forest *forest, int64_t trees, size_t *count)
{
    for (int64_t tree = 0; tree < trees; tree++) {
        uint32_t first = nd_forest_first_step(forest, tree);
        if (forest->roots[tree] - first > UINT8_MAX)
            return false;
        for (uint32_t at = first; at <= forest->roots[tree]; at++) {
            if (forest->steps[at].left < first)
                return false;
            *count += !is_leaf(&forest->steps[at]);
        }
    }
    return true;
}

static int32_t repeated(uint32_t byte)
{
    return (int32_t)((byte & UINT8_MAX) * 0x01010101U);
}

bd_status nd_forest_add_probes(nd_forest *forest, bd_error *err)
{
    int64_t trees = forest->group_count * ND_FOREST_GROUP;
    size_t count = 0;
    if (forest->column_highs || !count_probes(forest, trees, &count))
        return BD_OK;
    for (nd_forest_column *column = forest->columns; column < forest->columns + forest->column_count;
         column++) {
        column->first_plane = (uint32_t)forest->plane_count;
        forest->plane_count += nd_column_planes(column);
    }
    BD_TRY(
        nd_forest_reserve(forest, count * sizeof(nd_forest_probe) + (size_t)trees * sizeof(uint32_t), err));
    forest->probes = calloc(count + 1, sizeof(nd_forest_probe));
    forest->first_probes = calloc((size_t)trees + 1, sizeof(uint32_t));
    if (!forest->probes || !forest->first_probes)
        return bd_no_memory(err);

    nd_forest_probe *probe = forest->probes;
    for (int64_t tree = 0; tree < trees; tree++) {
        uint32_t first = nd_forest_first_step(forest, tree);
        for (uint32_t at = forest->roots[tree] + 1; at-- > first;) {
            const nd_forest_step *step = &forest->steps[at];
            if (is_leaf(step))
                continue;
            uint32_t plane = forest->columns[step->column].first_plane + step->rank / ND_PLANE_SPAN;
            *probe++ = (nd_forest_probe){
                .plane_offset = plane * ND_FOREST_BLOCK,
                .place = repeated(at - first),
                .distance = repeated(step->left - at),
                .level = repeated((uint32_t)(step->rank % ND_PLANE_SPAN + INT8_MIN)),
            };
        }
        forest->first_probes[tree + 1] = (uint32_t)(probe - forest->probes);
    }
    return BD_OK;
}
