#include "core/ops/unique.h"

#include "base/util.h"
#include "core/ops/copy.h"
#include "core/ops/order.h"
#include "core/profiler/record.h"

typedef struct entry {
    uint64_t key; /* of its first element, which mostly decides */
    int64_t slice;
} entry;

typedef struct slices {
    nd_array elements; /* dense; widened numbers, or strings */
    int64_t width;
    int64_t keyed; /* how many elements of a slice its entry's key stands for */
} slices;

static int compare_strings(nd_string a, nd_string b)
{
    int order = a.size && b.size ? memcmp(a.bytes, b.bytes, BD_MIN(a.size, b.size)) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static inline int compare(const slices *s, entry a, entry b)
{
    int order = (a.key > b.key) - (a.key < b.key);
    for (int64_t i = s->keyed; order == 0 && i < s->width; i++) {
        int64_t left = a.slice * s->width + i, right = b.slice * s->width + i;
        if (s->elements.dtype == ND_STRING) {
            const nd_string *strings = s->elements.data;
            order = compare_strings(strings[left], strings[right]);
        } else {
            uint64_t x = nd_sort_key(&s->elements, left), y = nd_sort_key(&s->elements, right);
            order = (x > y) - (x < y);
        }
    }
    return order;
}

/* A stable merge sort. The C library's would take memory that no request is charged for, and cannot stop. */
static bd_status sort(const slices *s, entry **entries, entry *spare, int64_t count, nd_context *ctx)
{
    for (int64_t run = 1; run < count; run *= 2) {
        BD_TRY(nd_check_cancelled(ctx));
        entry *from = *entries;
        for (int64_t to = 0; to < count;) {
            int64_t left = to, middle = BD_MIN(to + run, count), right = middle;
            for (int64_t end = BD_MIN(middle + run, count); to < end; to++) {
                bool takes_left = right == end || (left < middle && compare(s, from[left], from[right]) <= 0);
                spare[to] = from[takes_left ? left++ : right++];
            }
        }
        *entries = spare;
        spare = from;
    }
    return BD_OK;
}

/* Gives each slice the first one that equals it, and returns how many are their own. */
static int64_t find_leaders(const slices *s, const entry *sorted, int64_t count, int64_t *leaders)
{
    int64_t distinct = 0;
    for (int64_t i = 0, leader = 0; i < count; i++) {
        if (i == 0 || compare(s, sorted[i - 1], sorted[i]) != 0) {
            leader = sorted[i].slice;
            distinct++;
        }
        leaders[sorted[i].slice] = leader;
    }
    return distinct;
}

static bd_status unique(const nd_array *x, bool sorts, nd_distinct *out, nd_context *ctx)
{
    int64_t count = x->shape.dims[0], width = nd_shape_span(&x->shape, 1, x->shape.rank);
    bool is_text = x->dtype == ND_STRING;
    ND_AUTO elements = {0};
    ND_AUTO room = {0};
    BD_TRY(nd_empty(is_text ? ND_STRING : nd_widened(x->dtype), &x->shape, ND_C, &elements, ctx));
    BD_TRY(is_text ? nd_copy(x, &elements, ctx) : nd_cast(x, &elements, ctx));
    BD_TRY(nd_empty(ND_U8, ND_SHAPE(2, count, sizeof(entry)), ND_C, &room, ctx));
    slices s = {elements, width, !is_text && width > 0};
    entry *entries = room.data;
    for (int64_t i = 0; i < count; i++)
        entries[i] = (entry){s.keyed ? nd_sort_key(&elements, i * width) : 0, i};
    BD_TRY(sort(&s, &entries, entries + count, count, ctx));

    BD_TRY(nd_empty(ND_I64, ND_SHAPE(count), ND_C, &out->inverse, ctx));
    int64_t *inverse = out->inverse.data, distinct = find_leaders(&s, entries, count, inverse);
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(distinct), ND_C, &out->first, ctx));
    BD_TRY(nd_zeros(ND_I64, ND_SHAPE(distinct), ND_C, &out->counts, ctx));
    /* In either order a leader comes before those that equal it, and so has its number by then. */
    for (int64_t i = 0, next = 0; i < count; i++) {
        int64_t slice = sorts ? entries[i].slice : i;
        if (inverse[slice] == slice) {
            ((int64_t *)out->first.data)[next] = slice;
            inverse[slice] = next++;
        } else {
            inverse[slice] = inverse[inverse[slice]];
        }
        ((int64_t *)out->counts.data)[inverse[slice]]++;
    }
    return BD_OK;
}

bd_status nd_unique(const nd_array *x, bool sorts, nd_distinct *out, nd_context *ctx)
{
    return ND_PROFILED(unique(x, sorts, out, ctx), ctx, "index", "unique", .in = {x}, .out = &out->first);
}

double nd_unique_scratch(int64_t count)
{
    return (double)count * (double)(2 * sizeof(entry) + sizeof(int64_t));
}

void nd_distinct_release(nd_distinct *distinct)
{
    nd_release(&distinct->first);
    nd_release(&distinct->inverse);
    nd_release(&distinct->counts);
}
