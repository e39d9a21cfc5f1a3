#include "core/ops/loop.h"

#include "base/util.h"
#include "core/array/layout.h"
#include "core/ops/move.h"
#include "core/threads/workers.h"

enum {
    SHORTEST_VECTOR_ROW = 8,
    TILE_ELEMENTS = 16384,
    UNCUT_ELEMENTS = 131072, /* of a plane that one thread takes, and would gain nothing by tiling */
    CROSSING_TILE_ROWS = 32,
    CROSSING_TILE_ELEMENTS = 4096,
};

static const nd_loop_axis no_axis = {.extent = 1};

static bool is_flat(const nd_array *const *operands, int count)
{
    for (int i = 1; i < count; i++)
        if (!nd_shape_equal(&operands[i]->shape, &operands[0]->shape))
            return false;
    return nd_loop_is_flat(operands, (size_t)count);
}

/* Whether each step along `slow` comes right after a whole run of `fast`. */
static bool follows(const nd_loop_axis *slow, const nd_loop_axis *fast)
{
    bool holds = true;
    for (int i = 0; i < ND_MAX_OPERANDS; i++)
        holds &= slow->steps[i] == fast->steps[i] * fast->extent;
    return holds;
}

/* Lists the axes longer than 1, with neighbours that touch made one, and returns how many there are. */
static int merge_axes(const nd_array *const *operands, int count, nd_loop_axis *axes)
{
    const nd_shape *shape = &operands[0]->shape;
    int rank = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == 1)
            continue;
        nd_loop_axis *next = &axes[rank];
        *next = (nd_loop_axis){.extent = shape->dims[axis]};
        for (int i = 0; i < count; i++) {
            int own = axis - (shape->rank - operands[i]->shape.rank);
            if (own >= 0 && operands[i]->shape.dims[own] != 1)
                next->steps[i] = operands[i]->strides[own];
        }
        if (rank > 0 && follows(next - 1, next)) {
            next->extent *= next[-1].extent;
            next[-1] = *next;
        } else if (rank > 0 && follows(next, next - 1)) {
            next[-1].extent *= next->extent;
        } else {
            rank++;
        }
    }
    return rank;
}

static int64_t largest_step(const nd_loop_axis *axis)
{
    int64_t largest = 0;
    for (int i = 0; i < ND_MAX_OPERANDS; i++)
        largest = BD_MAX(largest, labs(axis->steps[i]));
    return largest;
}

static int64_t smallest_step(const nd_loop_axis *axis)
{
    int64_t smallest = INT64_MAX;
    for (int i = 0; i < ND_MAX_OPERANDS; i++)
        if (axis->steps[i])
            smallest = BD_MIN(smallest, labs(axis->steps[i]));
    return smallest;
}

static int choose_inner(const nd_loop_axis *axes, int rank)
{
    int64_t extents[ND_MAX_RANK], largest[ND_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        extents[axis] = axes[axis].extent;
        largest[axis] = largest_step(&axes[axis]);
        if (largest[axis] == 1 && extents[axis] >= SHORTEST_VECTOR_ROW)
            return axis;
    }
    return nd_choose_inner_axis(rank, extents, largest);
}

/* The axis along which some operand moves least, so that a tile uses all of the cache lines it touches. */
static int choose_rows(const nd_loop_axis *axes, int rank)
{
    int best = 0;
    for (int axis = 1; axis < rank; axis++)
        if (smallest_step(&axes[axis]) <= smallest_step(&axes[best]))
            best = axis;
    return best;
}

static nd_loop_axis take_outer_axis(nd_loop *loop, int (*choose)(const nd_loop_axis *axes, int rank))
{
    if (loop->outer_rank == 0)
        return no_axis;
    int axis = loop->outer_rank == 1 ? 0 : choose(loop->outer, loop->outer_rank);
    nd_loop_axis taken = loop->outer[axis];
    for (loop->outer_rank--; axis < loop->outer_rank; axis++)
        loop->outer[axis] = loop->outer[axis + 1];
    return taken;
}

void nd_loop_plan(const nd_array *const *operands, int count, nd_loop *loop)
{
    loop->operand_count = count;
    for (int i = 0; i < count; i++) {
        loop->plane.data[i] = operands[i]->data;
        loop->element_sizes[i] = (int64_t)nd_dtype_size(operands[i]->dtype);
    }
    if (is_flat(operands, count)) {
        loop->outer_rank = 0;
        loop->plane.inner = (nd_loop_axis){.extent = nd_count(operands[0])};
        for (int i = 0; i < count; i++)
            loop->plane.inner.steps[i] = nd_ews(operands[i]);
    } else {
        loop->outer_rank = merge_axes(operands, count, loop->outer);
        loop->plane.inner = take_outer_axis(loop, choose_inner);
    }
    loop->plane.rows = take_outer_axis(loop, choose_rows);
}

typedef struct tiling {
    const nd_loop *loop;
    nd_kernel *kernel;
    int64_t length, rows; /* of a whole tile */
    int64_t across, down; /* tiles to a plane */
} tiling;

/* Whether some operand's next row lies nearer than its next element, as in a transpose. */
static bool rows_cross(const nd_tile *plane)
{
    for (int i = 0; i < ND_MAX_OPERANDS; i++)
        if (plane->rows.steps[i] && labs(plane->rows.steps[i]) < labs(plane->inner.steps[i]))
            return true;
    return false;
}

static void move_along(nd_tile *tile, const nd_loop *loop, const nd_loop_axis *axis, int64_t by)
{
    for (int i = 0; i < loop->operand_count; i++)
        tile->data[i] = (char *)tile->data[i] + by * axis->steps[i] * loop->element_sizes[i];
}

static void run_tiles(void *context, int64_t begin, int64_t end)
{
    const tiling *tiles = context;
    const nd_loop *loop = tiles->loop;
    for (int64_t index = begin; index < end; index++) {
        nd_tile tile = loop->plane;
        int64_t column = index % tiles->across * tiles->length, rest = index / tiles->across;
        int64_t row = rest % tiles->down * tiles->rows;
        rest /= tiles->down;
        for (int axis = loop->outer_rank - 1; axis >= 0; axis--) {
            move_along(&tile, loop, &loop->outer[axis], rest % loop->outer[axis].extent);
            rest /= loop->outer[axis].extent;
        }
        move_along(&tile, loop, &tile.inner, column);
        move_along(&tile, loop, &tile.rows, row);
        tile.inner.extent = BD_MIN(tiles->length, tile.inner.extent - column);
        tile.rows.extent = BD_MIN(tiles->rows, tile.rows.extent - row);
        tiles->kernel(&tile);
    }
}

void nd_loop_run(const nd_loop *loop, nd_kernel *kernel)
{
    nd_yield();
    int64_t length = loop->plane.inner.extent, rows = loop->plane.rows.extent;
    if (loop->outer_rank == 0 && length * rows <= CROSSING_TILE_ELEMENTS) {
        kernel(&loop->plane);
        return;
    }
    tiling tiles = {loop, kernel};
    if (rows_cross(&loop->plane)) {
        tiles.rows = BD_MIN(rows, CROSSING_TILE_ROWS);
        tiles.length = BD_MIN(length, CROSSING_TILE_ELEMENTS / tiles.rows / 16 * 16);
    } else {
        tiles.length = BD_MIN(length, TILE_ELEMENTS);
        tiles.rows = BD_MIN(rows, TILE_ELEMENTS / tiles.length);
    }
    tiles.across = bd_ceil_div(length, tiles.length);
    tiles.down = bd_ceil_div(rows, tiles.rows);
    int64_t count = tiles.across * tiles.down;
    for (int axis = 0; axis < loop->outer_rank; axis++)
        count *= loop->outer[axis].extent;
    nd_parallel_for(count, tiles.length * tiles.rows / 2, run_tiles, &tiles);
}

typedef struct application {
    nd_program program;
    const int64_t *sizes;
} application;

static void apply_to_tile(const nd_tile *tile)
{
    const application *job = tile->context;
    /* Short rows that follow each other in the output are best walked as it lies. */
    bool swaps = tile->rows.steps[0] == 1 && tile->inner.steps[0] == tile->rows.extent;
    const nd_loop_axis *inner = swaps ? &tile->rows : &tile->inner,
                       *rows = swaps ? &tile->inner : &tile->rows;
    nd_place places[ND_MAX_OPERANDS];
    for (int i = 0; i < job->program.place_count; i++)
        places[i] = (nd_place){tile->data[i], inner->steps[i], rows->steps[i], job->sizes[i]};
    nd_program_run(&job->program, places, rows->extent, inner->extent);
}

void nd_loop_apply(nd_loop *loop, const nd_instruction *instruction)
{
    for (int axis = 0; axis < loop->outer_rank; axis++) {
        nd_loop_axis rows = loop->plane.rows;
        if (loop->plane.inner.extent * rows.extent < ND_SMALL_PLANE &&
            loop->outer[axis].extent > rows.extent) {
            loop->plane.rows = loop->outer[axis];
            loop->outer[axis] = rows;
        }
    }
    application job = {{instruction, 1, loop->operand_count}, loop->element_sizes};
    loop->plane.context = &job;
    int64_t count = loop->plane.inner.extent * loop->plane.rows.extent;
    if (loop->outer_rank == 0 && count <= UNCUT_ELEMENTS && !rows_cross(&loop->plane) &&
        nd_parallel_width(count / 2) == 1)
        apply_to_tile(&loop->plane);
    else
        nd_loop_run(loop, apply_to_tile);
    loop->plane.context = NULL;
}

bd_status nd_map(nd_strip_kernel *kernel, const nd_function *function, const nd_array *const *operands,
                 int count, nd_context *ctx)
{
    const nd_array *out = operands[0];
    BD_TRY(nd_check_writable(out, ctx->err));
    for (int i = 1; i < count; i++)
        if (!nd_broadcasts_to(&operands[i]->shape, &out->shape))
            return bd_fail(ctx->err, BD_INVALID, "shape %s does not broadcast to %s",
                           nd_shape_text(&operands[i]->shape).text, nd_shape_text(&out->shape).text);
    if (nd_count(out) == 0)
        return BD_OK;

    const nd_array *safe[ND_MAX_OPERANDS] = {out};
    nd_array copies[ND_MAX_OPERANDS];
    int copy_count = 0;
    bd_status status = BD_OK;
    for (int i = 1; i < count && status == BD_OK; i++) {
        safe[i] = operands[i];
        if (!nd_clobbers(out, operands[i]))
            continue;
        status = nd_scratch_copy(operands[i], operands[i]->dtype, &copies[copy_count], ctx);
        if (status == BD_OK)
            safe[i] = &copies[copy_count++];
    }
    if (status == BD_OK && ctx->stream && nd_any_on_device(safe, count)) {
        status = nd_device_map(function, safe, count, ctx);
    } else if (status == BD_OK) {
        nd_loop loop;
        nd_loop_plan(safe, count, &loop);
        nd_instruction only = {kernel, (float)function->alpha, (float)function->beta,
                               .in = {1, count > 2 ? 2 : 0, count > 3 ? 3 : 0}};
        if (kernel)
            nd_loop_apply(&loop, &only);
        else
            nd_loop_run(&loop, nd_copy_kernel(out->dtype));
    }
    while (copy_count > 0)
        nd_release(&copies[--copy_count]);
    return status;
}
