#include "core/fixture.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/ops/types.h"
#include "core/profiler/record.h"
#include "core/simd/isa.h"
#include "core/threads/workers.h"

bd_error err;
nd_context ctx = {&err};
nd_device *test_device;

__attribute__((constructor)) static void open_stream(void)
{
    const char *number = getenv("BATCHD_TEST_DEVICE");
    if (number && (nd_device_open((int)strtol(number, NULL, 10), &test_device, &err) != BD_OK ||
                   nd_stream_open(test_device, &ctx.stream, &err) != BD_OK)) {
        fprintf(stderr, "%s\n", err.message);
        exit(EXIT_FAILURE);
    }
}

nd_allocator_stats memory_stats(void)
{
    if (!test_device)
        return nd_allocator_read_stats();
    OK(nd_stream_wait(ctx.stream, &err));
    return nd_device_read_stats(test_device);
}

static nd_array slots[4096], snapshots[2];
static size_t slots_used;

nd_array *kept(void)
{
    assert_true(slots_used < BD_COUNT(slots));
    return &slots[slots_used++];
}

void release_kept(void)
{
    while (slots_used > 0)
        nd_release(&slots[--slots_used]);
    nd_release(&snapshots[0]);
    nd_release(&snapshots[1]);
}

int tear_down(BD_UNUSED void **state)
{
    release_kept();
    nd_workers_stop();
    nd_profiler_set_mode(ND_PROFILER_DISABLED);
    nd_profiler_reset();
    nd_allocator_inject_failures(0, 0);
    nd_allocator_set_model(ND_CACHE_ALL);
    nd_allocator_set_caps(ND_DEFAULT_CACHE_BYTES, ND_DEFAULT_BLOCK_BYTES);
    nd_allocator_stats stats = memory_stats();
    return stats.live_blocks || stats.live_bytes || nd_allocator_read_stats().live_blocks ? -1 : 0;
}

bool next_isa(int *isa)
{
    if (test_device)
        return (*isa)++ == 0;
    while (*isa < ND_ISA_COUNT)
        if (nd_isa_use((nd_isa)(*isa)++))
            return true;
    return false;
}

/* Returns a, or its copy in *room, which is released first. */
static const nd_array *snapshot(const nd_array *a, nd_array *room)
{
    if (!nd_is_on_device(a->data))
        return a;
    nd_release(room);
    OK(nd_device_read(a, room, &ctx));
    return room;
}

nd_array *visible(const nd_array *a)
{
    nd_array *view = kept();
    if (snapshot(a, view) == a)
        *view = nd_retain(a);
    return view;
}

void overwrite(const nd_array *a, const void *values, size_t bytes)
{
    if (nd_is_on_device(a->data))
        OK(nd_upload(a->data, values, bytes, &ctx));
    else
        memcpy(a->data, values, bytes);
}

nd_array *blank_on_host(nd_dtype dtype, const nd_shape *shape, nd_order order)
{
    nd_array *a = kept();
    OK(nd_empty(dtype, shape, order, a, ND_HOST(&err)));
    memset(a->data, 0xff, nd_array_bytes(a)); /* NaN, if it is never written */
    return a;
}

nd_array *placed(nd_array *a)
{
    if (!test_device)
        return a;
    ND_AUTO host = *a;
    OK(nd_empty(host.dtype, &host.shape, host.order, a, &ctx));
    overwrite(a, host.data, nd_array_bytes(a));
    return a;
}

void *address_of(const nd_array *a, int64_t position)
{
    char *address = a->data;
    for (int axis = a->shape.rank - 1; axis >= 0; axis--) {
        address += position % a->shape.dims[axis] * a->strides[axis] * (int64_t)nd_dtype_size(a->dtype);
        position /= a->shape.dims[axis];
    }
    return address;
}

#define EACH_TYPE(X) X(BOOL, uint8_t, ) ND_EACH_INTEGER(X, ) ND_EACH_FLOAT(X, )

// NOLINTBEGIN(bugprone-macro-parentheses)
double get(const nd_array *a, int64_t position)
{
    if (nd_is_on_device(a->data))
        return get(snapshot(&(nd_array){address_of(a, position), .dtype = a->dtype}, &snapshots[0]), 0);
    switch (a->dtype) {
#define GET(name, type, ...)                                                                                 \
    case ND_##name:                                                                                          \
        return (double)*(type *)address_of(a, position);
        EACH_TYPE(GET) // NOLINT(bugprone-branch-clone)
    default:
        return NAN;
    }
}

void put(const nd_array *a, int64_t position, double value)
{
    switch (a->dtype) {
#define PUT(name, type, ...)                                                                                 \
    case ND_##name:                                                                                          \
        overwrite(&(nd_array){address_of(a, position)}, &(type){(type)value}, sizeof(type));                 \
        break;
        EACH_TYPE(PUT) // NOLINT(bugprone-branch-clone)
    default:
        fail();
    }
}
// NOLINTEND(bugprone-macro-parentheses)

nd_array *blank(nd_dtype dtype, const nd_shape *shape)
{
    return placed(blank_on_host(dtype, shape, ND_C));
}

nd_array *vector_of(nd_dtype dtype, const double *values, size_t count)
{
    nd_array *a = blank_on_host(dtype, ND_SHAPE((int64_t)count), ND_C);
    for (size_t i = 0; i < count; i++)
        put(a, (int64_t)i, values[i]);
    return placed(a);
}

nd_array *filled(nd_order order, const nd_shape *shape, double value)
{
    nd_array *a = blank_on_host(ND_F32, shape, order);
    for (int64_t i = nd_count(a) - 1; i >= 0; i--)
        ((float *)a->data)[i] = (float)value;
    return placed(a);
}

nd_array *counting(nd_order order, const nd_shape *shape, double first)
{
    nd_array *a = blank_on_host(ND_F32, shape, order);
    for (int64_t i = 0; i < nd_count(a); i++)
        put(a, i, first + (double)i);
    return placed(a);
}

nd_array *reshaped(const nd_array *a, const nd_shape *shape)
{
    return MAKE(nd_reshape, a, ND_C, shape);
}

nd_array *transposed(const nd_array *a)
{
    nd_array *view = kept();
    *view = nd_transpose(a);
    return view;
}

nd_shape random_shape(uint64_t *seed, int lowest_rank)
{
    nd_shape shape = {(int)random_int(seed, lowest_rank, 4)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = random_int(seed, 1, 4);
    if (shape.rank > 0 && random_int(seed, 0, 3))
        shape.dims[random_int(seed, 0, shape.rank - 1)] = random_int(seed, 1, shape.rank < 3 ? 150 : 40);
    return shape;
}

nd_array *random_view(uint64_t *seed, nd_dtype dtype, const nd_shape *shape, float low, float high,
                      nd_array **parent)
{
    bool is_plain = random_int(seed, 0, 2) == 0;
    int permutation[ND_MAX_RANK] = {0};
    int64_t steps[ND_MAX_RANK];
    nd_shape outer = {shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        int other = is_plain ? axis : (int)random_int(seed, 0, axis);
        permutation[axis] = permutation[other];
        permutation[other] = axis;
    }
    for (int axis = 0; axis < shape->rank; axis++) {
        steps[axis] = is_plain ? 1 : (int64_t[]){1, 1, 1, 1, 2, -1}[random_int(seed, 0, 5)];
        outer.dims[permutation[axis]] =
            shape->dims[axis] * labs(steps[axis]) + (!is_plain && random_int(seed, 0, 2) == 0);
    }
    nd_array *whole = blank_on_host(dtype, &outer, (nd_order)random_int(seed, ND_C, ND_F));
    nd_array flat = nd_borrow(whole->data, dtype, ND_SHAPE(nd_count(whole)));
    for (int64_t i = 0; i < flat.shape.dims[0]; i++)
        put(&flat, i, random_float(seed, low, high));
    placed(whole);
    if (parent)
        *parent = whole;

    nd_array *view = KEEP(permute, whole, permutation);
    for (int axis = 0; axis < shape->rank; axis++)
        view = KEEP(nd_range, view, axis, steps[axis] < 0 ? view->shape.dims[axis] - 1 : 0, shape->dims[axis],
                    steps[axis]);
    return view;
}

double *read_as(const nd_array *a, const nd_shape *shape)
{
    nd_array spread = {.data = visible(a)->data, .dtype = a->dtype, .shape = *shape};
    for (int axis = 0; axis < a->shape.rank; axis++)
        spread.strides[shape->rank - a->shape.rank + axis] = a->shape.dims[axis] == 1 ? 0 : a->strides[axis];
    double *values = blank_on_host(ND_F64, shape, ND_C)->data;
    for (int64_t i = nd_shape_count(shape) - 1; i >= 0; i--)
        values[i] = get(&spread, i);
    return values;
}

double *read_all(const nd_array *a)
{
    return read_as(a, &a->shape);
}

static void check_one(const nd_array *a, int64_t position, double expected, double tolerance,
                      const char *what)
{
    double got = get(a, position);
    if (!is_close(got, expected, isfinite(expected) ? tolerance * (1 + fabs(expected)) : 0))
        fail_msg("%s (%s): element %" PRId64 " of %s %s is %.9g, expected %.9g", what,
                 nd_isa_name(nd_isa_current()), position, nd_dtype_name(a->dtype),
                 nd_shape_text(&a->shape).text, got, expected);
}

void check_values(const nd_array *a, const double *expected, size_t count, double tolerance, const char *what)
{
    assert_int_equal(nd_count(a), count);
    a = snapshot(a, &snapshots[0]);
    for (size_t i = 0; i < count; i++)
        check_one(a, (int64_t)i, expected[i], tolerance, what);
}

void check_all(const nd_array *a, double expected, double tolerance, const char *what)
{
    a = snapshot(a, &snapshots[0]);
    for (int64_t i = nd_count(a) - 1; i >= 0; i--)
        check_one(a, i, expected, tolerance, what);
}

void check_same_bits(const nd_array *a, const nd_array *b, const char *what)
{
    assert_int_equal(nd_count(a), nd_count(b));
    a = snapshot(a, &snapshots[0]);
    b = snapshot(b, &snapshots[1]);
    for (int64_t i = nd_count(a) - 1; i >= 0; i--)
        if (memcmp(address_of(a, i), address_of(b, i), nd_dtype_size(a->dtype)) != 0)
            fail_msg("%s (%s): element %" PRId64 " of %s is %a and %a", what, nd_isa_name(nd_isa_current()),
                     i, nd_shape_text(&a->shape).text, get(a, i), get(b, i));
}

void check_same_sums(const nd_array *a, const nd_array *b, const char *what)
{
    if (test_device)
        check_values(a, read_all(b), (size_t)nd_count(b), 1e-5, what);
    else
        check_same_bits(a, b, what);
}

static nd_array *blank_result(nd_dtype dtype, const nd_array *x, nd_axes axes)
{
    nd_shape shape;
    OK(nd_reduced_shape(&x->shape, axes, false, &shape, &err));
    return blank(dtype, &shape);
}

nd_array *reduced(nd_reduce_op op, const nd_array *x, nd_axes axes)
{
    nd_array *out = blank_result(x->dtype, x, axes);
    OK(nd_reduce(op, x, axes, out, &ctx));
    return out;
}

nd_array *arg_reduced(nd_arg_op op, const nd_array *x, nd_axes axes)
{
    nd_array *out = blank_result(ND_I64, x, axes);
    OK(nd_arg_reduce(op, x, axes, out, &ctx));
    return out;
}

nd_array *pair_reduced(nd_pair_op op, const nd_array *x, const nd_array *y, nd_axes axes)
{
    nd_array *out = blank_result(x->dtype, x, axes);
    OK(nd_reduce_pair(op, x, y, axes, out, &ctx));
    return out;
}
