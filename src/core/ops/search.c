#include "base/util.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "core/ops/order.h"
#include "core/profiler/record.h"

enum {
    BLOCK = 16, /* floats that are passed over at once */
    MOST_INSERTED = 24,
    FEWEST_SORTED = 48,
    PER_YIELD = 4096,
};

typedef struct candidate {
    uint64_t key; /* higher is better */
    int64_t position;
} candidate;

static bool is_worse(candidate a, candidate b)
{
    return a.key == b.key ? a.position > b.position : a.key < b.key;
}

/* Puts `entry` in place of the root of a heap that keeps its worst entry there. */
static void replace_worst(candidate *heap, int64_t count, candidate entry)
{
    int64_t at = 0;
    for (int64_t child = 1; child < count; at = child, child = 2 * child + 1) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], entry))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

/* Whether none of the block's elements beats the one at `worst`. False where there is a NaN. */
#define DEFINE_IS_HOPELESS(type)                                                                             \
    static bool is_hopeless_##type(const type *row, int64_t block, int64_t worst, type sign)                 \
    {                                                                                                        \
        enum {                                                                                               \
            LANES = 16 / sizeof(type)                                                                        \
        };                                                                                                   \
        typedef type lanes __attribute__((vector_size(16), aligned(sizeof(type)), may_alias));               \
        __typeof__((lanes){0} < 0) losers = (lanes){0} == 0;                                                 \
        _Pragma("GCC unroll 8") for (int i = 0; i < BLOCK; i += LANES) losers &=                             \
            sign * *(const lanes *)(row + block + i) <= sign * row[worst];                                   \
        return (losers[0] & losers[1] & losers[LANES - 2] & losers[LANES - 1]) != 0;                         \
    }
DEFINE_IS_HOPELESS(float)
DEFINE_IS_HOPELESS(double)

static bool is_hopeless(const nd_array *row, int64_t block, int64_t worst, bool largest)
{
    if (row->dtype == ND_F32)
        return is_hopeless_float(row->data, block, worst, largest ? 1 : -1);
    return row->dtype == ND_F64 && is_hopeless_double(row->data, block, worst, largest ? 1 : -1);
}

/* Writes the positions of the best `count` of `row` to every `stride`th element of `positions`. */
static void rank_row(const nd_array *row, bool largest, candidate *heap, int64_t count, int64_t *positions,
                     int64_t stride)
{
    for (int64_t i = 0; i < count; i++)
        heap[i] = (candidate){0, INT64_MAX};
    uint64_t flip = largest ? 0 : UINT64_MAX;
    for (int64_t i = 0, length = row->shape.dims[0]; i < length; i++) {
        if (i % PER_YIELD == 0)
            nd_yield();
        if (i % BLOCK == 0 && i >= count && i + BLOCK <= length &&
            is_hopeless(row, i, heap[0].position, largest)) {
            i += BLOCK - 1;
            continue;
        }
        uint64_t key = nd_sort_key(row, i) ^ flip;
        if (key > heap[0].key || i < count)
            replace_worst(heap, count, (candidate){key, i});
    }
    while (count-- > 0) {
        if (count % PER_YIELD == 0)
            nd_yield();
        positions[count * stride] = heap[0].position;
        replace_worst(heap, count, heap[count]);
    }
}

/* As rank_row, for a few of a row of float32. A key and its position share a word, so a candidate finds its
 * place in the sorted list with no branch to mispredict. */
static void insert_row(const nd_array *row, bool largest, candidate *room BD_UNUSED, int64_t count,
                       int64_t *positions, int64_t stride)
{
    uint64_t best[1 + MOST_INSERTED] = {UINT64_MAX}, hopefuls[BLOCK] = {0};
    const float *x = row->data;
    const uint32_t flip = largest ? 0 : UINT32_MAX;
    for (int64_t first = 0, length = row->shape.dims[0]; first < length; first += BLOCK) {
        if (first % PER_YIELD == PER_YIELD - BLOCK)
            nd_yield();
        int64_t end = BD_MIN(first + BLOCK, length);
        if (first >= count && end - first == BLOCK &&
            is_hopeless(row, first, ~(uint32_t)best[count], largest))
            continue;
        int found = 0;
        for (int64_t i = first; i < end; i++) {
            hopefuls[found] = (uint64_t)(nd_float_sort_key(x[i]) ^ flip) << 32 | ~(uint32_t)i;
            found += hopefuls[found] > best[count];
        }
        for (int i = 0; i < found; i++)
            for (int64_t at = count; at > 0; at--) {
                uint64_t lesser = BD_MIN(best[at - 1], hopefuls[i]);
                best[at] = BD_MAX(best[at], lesser);
            }
    }
    for (int64_t i = 0; i < count; i++)
        positions[i * stride] = ~(uint32_t)best[1 + i];
}

/* As rank_row, for much of a row: a stable sort, by one byte of the keys after another. `room` holds two
 * rows. */
static void sort_row(const nd_array *row, bool largest, candidate *room, int64_t count, int64_t *positions,
                     int64_t stride)
{
    const int64_t length = row->shape.dims[0];
    /* A float32 leaves the low bits of its key with nothing to tell apart. */
    const uint64_t telling = row->dtype == ND_F32 ? UINT64_MAX << 29 : UINT64_MAX;
    candidate *from = room, *to = room + length;
    uint64_t varying = 0;
    for (int64_t i = 0; i < length; i++) {
        from[i] = (candidate){(nd_sort_key(row, i) ^ (largest ? UINT64_MAX : 0)) & telling, i};
        varying |= from[i].key ^ from[0].key;
    }
    while (varying) {
        int shift = __builtin_ctzll(varying);
        varying &= ~(UINT64_C(255) << shift);
        int64_t starts[257] = {0};
        for (int64_t i = 0; i < length; i++)
            starts[(from[i].key >> shift & 255) + 1]++;
        for (int digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        for (int64_t i = 0; i < length; i++)
            to[starts[from[i].key >> shift & 255]++] = from[i];
        candidate *sorted = to;
        to = from;
        from = sorted;
        nd_yield();
    }
    for (int64_t i = 0; i < count; i++)
        positions[i * stride] = from[i].position;
}

typedef struct top_plan {
    __typeof__(rank_row) *find_best;
    nd_dtype copy_dtype;
    int64_t copy_length; /* 0 if the rows are read where they lie */
    int64_t candidates;
} top_plan;

static top_plan plan_top(const nd_array *x, int axis, int64_t count)
{
    int64_t extent = x->shape.dims[axis];
    bool is_ready = (ND_TYPE(x->dtype) & ND_FLOATS) && nd_shape_span(&x->shape, axis + 1, x->shape.rank) == 1;
    top_plan plan = {rank_row, nd_widened(x->dtype), is_ready ? 0 : extent, count};
    if (x->dtype == ND_F32 && count <= MOST_INSERTED && extent < INT32_MAX)
        return (top_plan){insert_row, ND_F32, plan.copy_length, 0};
    if (count >= FEWEST_SORTED && count >= extent / 8)
        return (top_plan){sort_row, plan.copy_dtype, plan.copy_length, 2 * extent};
    return plan;
}

double nd_top_scratch(const nd_array *x, int axis, const nd_array *values)
{
    if (nd_count(values) == 0)
        return 0;
    top_plan plan = plan_top(x, axis, values->shape.dims[axis]);
    return (double)plan.copy_length * (double)nd_dtype_size(plan.copy_dtype) +
           (double)plan.candidates * sizeof(candidate);
}

static bd_status top(const nd_array *x, int axis, bool largest, const nd_array *values,
                     const nd_array *positions, nd_context *ctx)
{
    if (nd_count(values) == 0)
        return BD_OK;
    int64_t extent = x->shape.dims[axis];
    int64_t count = values->shape.dims[axis];
    int64_t inner = nd_shape_span(&x->shape, axis + 1, x->shape.rank);
    ND_AUTO wide = {0};
    ND_AUTO heap = {0};
    top_plan plan = plan_top(x, axis, count);
    BD_TRY(nd_empty(plan.copy_dtype, ND_SHAPE(plan.copy_length), ND_C, &wide, ctx));
    BD_TRY(nd_empty(ND_U8, ND_SHAPE(plan.candidates, sizeof(candidate)), ND_C, &heap, ctx));
    nd_array row = nd_borrow(NULL, x->dtype, ND_SHAPE(extent));
    row.strides[0] = inner;
    for (int64_t i = 0, rows = nd_count(x) / extent; i < rows; i++) {
        row.data = (char *)x->data + (i / inner * extent * inner + i % inner) * nd_dtype_size(x->dtype);
        if (plan.copy_length)
            BD_TRY(nd_cast(&row, &wide, ctx));
        BD_TRY(nd_check_cancelled(ctx));
        plan.find_best(plan.copy_length ? &wide : &row, largest, heap.data, count,
                       (int64_t *)positions->data + i / inner * count * inner + i % inner, inner);
    }
    return nd_take_along(x, axis, positions, values, ctx);
}

bd_status nd_top(const nd_array *x, int axis, bool largest, const nd_array *values, const nd_array *positions,
                 nd_context *ctx)
{
    return ND_PROFILED(top(x, axis, largest, values, positions, ctx), ctx, "index", "top", .in = {x},
                       .out = values);
}

int64_t nd_count_true(const nd_array *mask)
{
    int64_t found = 0;
    for (int64_t i = 0, count = nd_count(mask); i < count; i++)
        found += ((const uint8_t *)mask->data)[i] != 0;
    return found;
}

static bd_status find_true(const nd_array *mask, const nd_array *out)
{
    int64_t found = 0;
    for (int64_t i = 0, count = nd_count(mask); i < count; i++) {
        if (!((const uint8_t *)mask->data)[i])
            continue;
        int64_t rest = i;
        for (int axis = mask->shape.rank - 1; axis >= 0; axis--) {
            ((int64_t *)out->data)[axis * out->shape.dims[1] + found] = rest % mask->shape.dims[axis];
            rest /= mask->shape.dims[axis];
        }
        found++;
    }
    return BD_OK;
}

bd_status nd_find_true(const nd_array *mask, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(find_true(mask, out), ctx, "index", "find_true", .in = {mask}, .out = out);
}
