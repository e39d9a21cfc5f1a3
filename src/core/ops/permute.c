/* The output is written in blocks that all read the input in one pattern, which is listed once. */
#include "core/ops/permute.h"

#include <string.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/threads/workers.h"

enum {
    BLOCK = 512, /* elements, at most */
    FEWEST_ELEMENTS = 2048,
    SHORTEST_RUN = 4, /* that the loops of move.c take in vectors */
    SHORTEST_BYTE_RUN = 16,
};

typedef struct job {
    nd_array x;     /* with the axes that touch made one */
    int axis;       /* that is cut into blocks. The later ones lie within a block */
    int64_t inner;  /* elements under an index of that axis */
    int64_t length; /* of a block along it */
    int64_t blocks; /* along it */
    char *out;
    int64_t offsets[BLOCK];
} job;

static nd_array merged(const nd_array *x)
{
    nd_array view = *x;
    int last = -1;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t extent = x->shape.dims[axis];
        if (extent == 1)
            continue;
        if (last >= 0 && view.strides[last] == extent * x->strides[axis])
            extent *= view.shape.dims[last--];
        view.shape.dims[++last] = extent;
        view.strides[last] = x->strides[axis];
    }
    view.shape.rank = last + 1;
    return view;
}

/* Rows, plain transposes, and three planes to pixels or back. Of bytes: rows, and transposes so long that
 * they need tiles. */
static bool suits_loops(const nd_array *x)
{
    int last = x->shape.rank - 1;
    int64_t run = x->shape.dims[last], step = x->strides[last];
    if (nd_dtype_size(x->dtype) == 1)
        return run >= SHORTEST_BYTE_RUN && (step < SHORTEST_BYTE_RUN ? step == 0 || step == 1 : run > BLOCK);
    if (run >= SHORTEST_RUN && (step == 0 || step == 1))
        return true;
    for (int axis = 0; axis < last; axis++) {
        int64_t extent = x->shape.dims[axis];
        if (x->strides[axis] == 1 &&
            (run >= SHORTEST_RUN ? extent >= SHORTEST_RUN || (extent == 3 && step == 3)
                                 : run == 3 && axis == last - 1))
            return true;
    }
    return false;
}

static inline __attribute__((always_inline)) void gather(char *out, const char *x, const int64_t *offsets,
                                                         int64_t count, int64_t size)
{
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        memcpy(out + i * size, x + offsets[i] * size, (size_t)size);
}

static void copy_blocks(void *context, int64_t begin, int64_t end)
{
    const job *j = context;
    int64_t size = (int64_t)nd_dtype_size(j->x.dtype), extent = j->x.shape.dims[j->axis];
    for (int64_t block = begin; block < end; block++) {
        int64_t line = block / j->blocks, first = block % j->blocks * j->length;
        int64_t count = BD_MIN(j->length, extent - first) * j->inner;
        const char *x = (const char *)j->x.data +
                        (nd_offset_of(&j->x, line, j->axis) + first * j->x.strides[j->axis]) * size;
        char *out = j->out + (line * extent + first) * j->inner * size;
        if (size == 1)
            gather(out, x, j->offsets, count, 1);
        else
            gather(out, x, j->offsets, count, 4);
    }
}

bool nd_try_permute(const nd_array *x, const nd_array *out)
{
    size_t size = nd_dtype_size(x->dtype);
    if ((size != 1 && size != 4) || nd_count(out) < FEWEST_ELEMENTS ||
        !nd_shape_equal(&x->shape, &out->shape))
        return false;
    job j;
    j.x = merged(x);
    if (j.x.shape.rank < 2 || suits_loops(&j.x) || !nd_is_dense(out, ND_C) || nd_may_overlap(x, out))
        return false;
    j.out = out->data;
    j.inner = 1;
    for (j.axis = j.x.shape.rank - 1; j.inner * j.x.shape.dims[j.axis] <= BLOCK; j.axis--)
        j.inner *= j.x.shape.dims[j.axis];
    j.length = BLOCK / j.inner;
    j.blocks = bd_ceil_div(j.x.shape.dims[j.axis], j.length);
    j.offsets[0] = 0;
    int64_t listed = 1;
    for (int axis = j.x.shape.rank - 1; axis >= j.axis; axis--) {
        int64_t count = listed * (axis == j.axis ? j.length : j.x.shape.dims[axis]);
        for (int64_t i = listed; i < count; i++)
            j.offsets[i] = j.offsets[i - listed] + j.x.strides[axis];
        listed = count;
    }
    nd_parallel_for(nd_shape_span(&j.x.shape, 0, j.axis) * j.blocks, 2 * listed, copy_blocks, &j);
    return true;
}
