/* A patch is one vector of elements. First come the indices of the patches with which each vector of columns
 * begins, then each patch's row, and then the patches. */
#include "core/nn/weights/patches.h"

#include "core/nn/weights/passes_kernel.h"
#include "core/simd/bytes.h"

#if VEC_LANES > 4

enum {
    ROWS = 8,
    AT_ONCE = 64, /* patches */
};

typedef struct patch_list {
    int64_t *starts, *rows;
    float *elements;
} patch_list;

static int64_t vectors_of(const nd_matrix *matrix)
{
    return bd_ceil_div(matrix->columns, VEC_LANES);
}

static patch_list list_at(const void *patches, const nd_matrix *matrix, int64_t count)
{
    int64_t *starts = (int64_t *)patches, *rows = starts + vectors_of(matrix) + 1;
    return (patch_list){starts, rows, (float *)(starts + nd_padded(rows - starts + count, VEC_LANES))};
}

/* The mask of the bytes that must move. */
VEC_INLINE ivec saturating_bytes(ivec elements)
{
    ivec mask = {0};
    for (int shift = 0; shift < 32; shift += 16) {
        ivec pair =
            ((ivec)((uvec)elements << (24 - shift)) >> 24) + ((ivec)((uvec)elements << (16 - shift)) >> 24);
        mask |=
            ((pair > INT16_MAX / UINT8_MAX) | (pair < INT16_MIN / UINT8_MAX)) & (int32_t)(0xff00U << shift);
    }
    return mask;
}

/* Counts the patches, and moves them if there is a list. */
static int64_t find_patches(const nd_matrix *matrix, const patch_list *list)
{
    int64_t count = 0;
    for (int64_t v = 0; v < vectors_of(matrix); v++) {
        for (int64_t row = 0; row < matrix->depth;) {
            nd_matrix_row at = nd_matrix_find_row(matrix, row, PANEL_WIDTH);
            float *p = (float *)matrix->data + at.start + v / 2 * at.panel_stride + v % 2 * VEC_LANES;
            for (int64_t end = row + at.rows_left; row < end; row++, p += PANEL_WIDTH) {
                ivec elements = (ivec)vec_load(p), mask = saturating_bytes(elements);
                if (!vec_any(mask != 0))
                    continue;
                if (list) {
                    list->rows[count] = row;
                    vec_store(list->elements + count * VEC_LANES, (vec)(elements & mask));
                    vec_store(p, (vec)(elements & ~mask));
                }
                count++;
            }
        }
        if (list)
            list->starts[v + 1] = count;
    }
    return count;
}

static size_t measure(const nd_matrix *matrix)
{
    int64_t count = find_patches(matrix, NULL);
    size_t indices = (size_t)nd_padded(vectors_of(matrix) + 1 + count, VEC_LANES);
    return count ? indices * sizeof(int64_t) + (size_t)count * sizeof(vec) : 0;
}

static void extract(const nd_matrix *matrix, void *patches)
{
    patch_list list = list_at(patches, matrix, find_patches(matrix, NULL));
    list.starts[0] = 0;
    find_patches(matrix, &list);
}

/* A short last group of rows repeats its last one. */
static void add_patches(const nd_block *block, const run *places, int64_t count, const float *elements,
                        float *out)
{
    for (int64_t first = 0; first < block->row_count; first += ROWS) {
        vec sums[ROWS];
        const float *rows[ROWS];
        UNROLLED
        for (int64_t r = 0; r < ROWS; r++) {
            int64_t row = BD_MIN(first + r, block->row_count - 1);
            rows[r] = block->rows[row];
            sums[r] = vec_load(out + row * block->output.stride);
        }
        for (int64_t i = 0; i < count; i++) {
            int64_t offset = places[i].offset;
            vec right = vec_load(elements + i * VEC_LANES);
            UNROLLED
            for (int64_t r = 0; r < ROWS; r++)
                sums[r] = vec_add_quad_products(sums[r], vec_broadcast(rows[r] + offset), right);
        }
        UNROLLED
        for (int64_t r = 0; r < ROWS; r++)
            vec_store(out + BD_MIN(first + r, block->row_count - 1) * block->output.stride, sums[r]);
    }
}

static void apply(const void *patches, const nd_block *block)
{
    patch_list list =
        list_at(patches, &block->matrix, ((const int64_t *)patches)[vectors_of(&block->matrix)]);
    for (int64_t column = block->first_column; column < block->end_column; column += VEC_LANES) {
        const int64_t *range = list.starts + column / VEC_LANES;
        for (int64_t first = range[0]; first < range[1]; first += AT_ONCE) {
            run places[AT_ONCE];
            int64_t count = BD_MIN(AT_ONCE, range[1] - first);
            for (int64_t i = 0; i < count; i++)
                list_runs(block, list.rows[first + i], 1, &places[i]);
            add_patches(block, places, count, list.elements + first * VEC_LANES,
                        block->output.data + (column - block->first_column));
        }
    }
}

const nd_patch_kernels KERNEL(nd_patches_current) = {measure, extract, apply};
#else
const nd_patch_kernels KERNEL(nd_patches_current) = {0};
#endif
