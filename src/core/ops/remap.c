/* Copies an array through a mapping of each axis's indices, as a pad or a nearest resize does. */
#include <string.h>

#include "base/util.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "core/ops/picks.h"
#include "core/profiler/record.h"
#include "core/threads/yield.h"

enum {
    STRETCH = 1024,
    SHORTEST_RUN_BYTES = 32, /* on average, that are worth a call */
};

/* One pass of a remap, which covers a stretch of the last mapped axis, so that memory stays bounded. */
typedef struct remap_pass {
    const nd_array *x, *out;
    const nd_mapping *mapping;
    int last;
    int64_t first, count;
    bool has_long_runs;
    bool zeroes_gaps; /* or else they are filled already */
    int64_t picks[STRETCH];
    uint16_t runs[STRETCH]; /* how many picks, from this one on, follow one another or are gaps */
} remap_pass;

static inline int64_t mapped_pick(const nd_array *x, const nd_mapping *mapping, int axis, int64_t index)
{
    int64_t shifted = mapping->shifts ? index - mapping->shifts[axis] : -1;
    if (shifted >= 0 && shifted < x->shape.dims[axis])
        return shifted;
    int64_t source = mapping->axes & ND_AXIS(axis) ? mapping->source(mapping->context, axis, index) : index;
    return source >= 0 && source < x->shape.dims[axis] ? source : ND_NO_PICK;
}

static bool has_gaps(const nd_array *x, const nd_mapping *mapping, const nd_array *out)
{
    for (int axis = 0; axis < out->shape.rank; axis++)
        for (int64_t i = 0; (mapping->axes & ND_AXIS(axis)) && i < out->shape.dims[axis]; i++)
            if (mapped_pick(x, mapping, axis, i) == ND_NO_PICK)
                return true;
    return false;
}

/* Picks that follow one another move together, and gaps are filled with zeros. */
static void move_runs(const remap_pass *pass, char *to, const char *from, size_t size)
{
    for (int64_t i = 0; i < pass->count; i += pass->runs[i]) {
        if (pass->picks[i] != ND_NO_PICK)
            memcpy(to + i * size, from + pass->picks[i] * size, pass->runs[i] * size);
        else if (pass->zeroes_gaps)
            memset(to + i * size, 0, pass->runs[i] * size);
    }
}

static void remap_from(const remap_pass *pass, int axis, char *to, const char *from)
{
    size_t to_size = nd_block_bytes(pass->out, axis + 1);
    if (axis == pass->last) {
        if (pass->has_long_runs)
            move_runs(pass, to + pass->first * to_size, from, to_size);
        else
            nd_take_picks(to + pass->first * to_size, from, pass->picks, pass->count, to_size);
        return;
    }
    size_t from_size = nd_block_bytes(pass->x, axis + 1);
    bool is_only_pass = pass->count == pass->out->shape.dims[pass->last];
    for (int64_t i = 0, pick = ND_NO_PICK; i < pass->out->shape.dims[axis]; i++, to += to_size) {
        int64_t before = pick;
        pick = mapped_pick(pass->x, pass->mapping, axis, i);
        nd_yield();
        if (pick != ND_NO_PICK && pick == before && is_only_pass)
            memcpy(to, to - to_size, to_size);
        else if (pick != ND_NO_PICK)
            remap_from(pass, axis + 1, to, from + pick * from_size);
        else if (pass->zeroes_gaps)
            memset(to, 0, to_size);
    }
}

/* Lists the picks of the pass's stretch, and their runs. */
static void list_stretch(remap_pass *pass)
{
    int64_t run_count = 0, next = 0;
    for (int64_t i = pass->count - 1; i >= 0; i--) {
        int64_t pick = pass->picks[i] = mapped_pick(pass->x, pass->mapping, pass->last, pass->first + i);
        bool goes_on = i < pass->count - 1 && next == (pick == ND_NO_PICK ? ND_NO_PICK : pick + 1);
        pass->runs[i] = goes_on ? pass->runs[i + 1] + 1 : 1;
        run_count += !goes_on;
        next = pick;
    }
    pass->has_long_runs =
        run_count * SHORTEST_RUN_BYTES <= pass->count * (int64_t)nd_block_bytes(pass->out, pass->last + 1);
}

/* A device cannot ask the mapping, so the host lists the picks along one axis, and which of them are gaps. */
static bd_status list_picks(const nd_array *x, const nd_mapping *mapping, int axis, const nd_array *out,
                            nd_array *picks, nd_array *gaps, bd_error *err)
{
    int64_t count = out->shape.dims[axis];
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(count), ND_C, picks, ND_HOST(err)));
    BD_TRY(nd_empty(ND_BOOL, &(nd_shape){x->shape.rank - axis, {count, 1, 1, 1, 1, 1, 1, 1}}, ND_C, gaps,
                    ND_HOST(err)));
    for (int64_t i = 0; i < count; i++) {
        int64_t pick = mapped_pick(x, mapping, axis, i);
        ((int64_t *)picks->data)[i] = BD_MAX(pick, 0);
        ((bool *)gaps->data)[i] = pick == ND_NO_PICK;
    }
    return BD_OK;
}

/* Takes along each of `axes` in turn. */
static bd_status remap_on_device(const nd_array *x, const nd_mapping *mapping, nd_axes axes,
                                 const nd_array *out, nd_context *ctx)
{
    int axis = __builtin_ctz(axes);
    nd_axes rest = axes & (axes - 1);
    nd_shape shape = x->shape;
    shape.dims[axis] = out->shape.dims[axis];
    ND_AUTO picks = {0};
    ND_AUTO gaps = {0};
    ND_AUTO between = {0};
    BD_TRY(list_picks(x, mapping, axis, out, &picks, &gaps, ctx->err));
    if (rest)
        BD_TRY(nd_empty(x->dtype, &shape, ND_C, &between, ctx));
    const nd_array *to = rest ? &between : out;
    BD_TRY(nd_take(x, axis, &picks, to, ctx));
    nd_array fill = nd_borrow(mapping->fill ? (void *)mapping->fill : &(uint64_t){0}, x->dtype, ND_SCALAR);
    if (memchr(gaps.data, true, (size_t)nd_count(&gaps)))
        BD_TRY(nd_where(&gaps, &fill, to, to, ctx));
    return rest ? remap_on_device(to, mapping, rest, out, ctx) : BD_OK;
}

/* A NULL element is zero or the empty string. */
static bd_status fill_with(const void *element, const nd_array *out, nd_context *ctx)
{
    static const nd_string empty = {"", 0};
    if (!element && out->dtype != ND_STRING)
        return nd_fill(out, 0, ctx);
    nd_array one = nd_borrow((void *)(element ? element : &empty), out->dtype, ND_SCALAR);
    return nd_copy(&one, out, ctx);
}

static bd_status remap(const nd_array *x, const nd_mapping *mapping, const nd_array *out, nd_context *ctx)
{
    if (nd_count(x) == 0 || nd_count(out) == 0)
        return fill_with(mapping->fill, out, ctx);
    if (!mapping->axes)
        return nd_copy(x, out, ctx);
    if (ctx->stream)
        return remap_on_device(x, mapping, mapping->axes, out, ctx);
    remap_pass pass = {x, out, mapping, .last = 31 - __builtin_clz(mapping->axes)};
    int64_t extent = out->shape.dims[pass.last];
    for (; pass.first < extent; pass.first += pass.count) {
        pass.count = BD_MIN(extent - pass.first, STRETCH);
        list_stretch(&pass);
        pass.zeroes_gaps =
            pass.count == extent && pass.has_long_runs && x->dtype != ND_STRING &&
            (!mapping->fill || memcmp(mapping->fill, &(uint64_t){0}, nd_dtype_size(x->dtype)) == 0);
        if (pass.first == 0 && !pass.zeroes_gaps && has_gaps(x, mapping, out))
            BD_TRY(fill_with(mapping->fill, out, ctx));
        remap_from(&pass, 0, out->data, x->data);
    }
    return BD_OK;
}

bd_status nd_remap(const nd_array *x, const nd_mapping *mapping, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(remap(x, mapping, out, ctx), ctx, "index", "remap", .in = {x}, .out = out);
}
