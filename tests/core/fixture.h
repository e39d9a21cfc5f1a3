/* tests/core/fixture.h: arrays that last until the end of a test, and ways to read and check them that
 * share no code with the engine. Positions count last axis fastest.
 *
 * With $BATCHD_TEST_DEVICE set to a GPU's number, the whole program runs there, and so do these arrays. */
#pragma once

#include "support/check.h"

#include "base/util.h"
#include "core/array/layout.h"
#include "core/device/device.h"
#include "core/ops/blas.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/join.h"
#include "core/ops/nd4j.h"
#include "core/ops/reduce.h"

extern bd_error err;
extern nd_context ctx; /* of `err`, and of the test's device if it has one */
#define OK(call) assert_ok(call, err)
#define REFUSED(call, text) assert_fails(call, err, BD_INVALID, text)

/* Releases what the test made, restores the engine's settings, and fails if memory is still live. */
int tear_down(void **state);
#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

/* NULL on the CPU. */
extern nd_device *test_device;

/* Skips a test of what only the CPU has. */
#define ONLY_ON_CPU() (test_device ? skip() : (void)0)

/* Of the allocator that the arrays come from, once their work is done. */
nd_allocator_stats memory_stats(void);

/* `for (int isa = 0; next_isa(&isa);)` makes each ISA that this CPU has the current one in turn. */
bool next_isa(int *isa);

/* Room for an array that release_kept or tear_down will release. */
nd_array *kept(void);
void release_kept(void);

/* KEEP(nd_slice, a, 1) is the array that nd_slice(a, 1, out, &err) makes. MAKE passes &ctx instead. */
#define KEEP(function, ...) KEEP_NUMBERED(__COUNTER__, &err, function, __VA_ARGS__)
#define MAKE(function, ...) KEEP_NUMBERED(__COUNTER__, &ctx, function, __VA_ARGS__)
#define KEEP_NUMBERED(number, ...) KEEP_AS(number, __VA_ARGS__)
#define KEEP_AS(number, last, function, ...)                                                                 \
    ({                                                                                                       \
        nd_array *made_##number = kept();                                                                    \
        OK(function(__VA_ARGS__, made_##number, last));                                                      \
        made_##number;                                                                                       \
    })

#define LIST(...) (const double[]){__VA_ARGS__}, sizeof((const double[]){__VA_ARGS__}) / sizeof(double)
#define VECTOR_OF(dtype, ...) vector_of(dtype, LIST(__VA_ARGS__))
#define VECTOR(...) VECTOR_OF(ND_F32, __VA_ARGS__)
nd_array *vector_of(nd_dtype dtype, const double *values, size_t count);

/* These three are float32. */
nd_array *filled(nd_order order, const nd_shape *shape, double value);
nd_array *counting(nd_order order, const nd_shape *shape, double first);
nd_array *reshaped(const nd_array *a, const nd_shape *shape); /* in c order */

nd_array *blank(nd_dtype dtype, const nd_shape *shape);

/* For a test to fill, after which `placed` moves it to where the ops run. */
nd_array *blank_on_host(nd_dtype dtype, const nd_shape *shape, nd_order order);
nd_array *placed(nd_array *a);

nd_array *transposed(const nd_array *a);

/* Mostly short extents, with now and then one that spans several vectors. */
nd_shape random_shape(uint64_t *seed, int lowest_rank);

/* Of random order, axis order, steps, directions and padding. Values are in [low, high), and whole for an
 * integer type. Its parent goes to *parent unless that is NULL. */
nd_array *random_view(uint64_t *seed, nd_dtype dtype, const nd_shape *shape, float low, float high,
                      nd_array **parent);

/* A view of a's elements as they are now, with its strides, that the host can read. It is kept. */
nd_array *visible(const nd_array *a);

/* Writes `bytes` over the start of a's memory. */
void overwrite(const nd_array *a, const void *values, size_t bytes);

void *address_of(const nd_array *a, int64_t position);
double get(const nd_array *a, int64_t position);
void put(const nd_array *a, int64_t position, double value);

/* a's values, broadcast to `shape` or as they are, in memory that is kept like an array. */
double *read_as(const nd_array *a, const nd_shape *shape);
double *read_all(const nd_array *a);

/* Each value is within tolerance * (1 + |expected|). */
void check_values(const nd_array *a, const double *expected, size_t count, double tolerance,
                  const char *what);
void check_all(const nd_array *a, double expected, double tolerance, const char *what);
void check_same_bits(const nd_array *a, const nd_array *b, const char *what);

/* The same bits on the CPU. A GPU may add in another order, and comes close. */
void check_same_sums(const nd_array *a, const nd_array *b, const char *what);

#define PLACE_TEXT(line) #line
#define PLACE_AT(line) __FILE__ ":" PLACE_TEXT(line)
#define HERE PLACE_AT(__LINE__)
#define assert_values(a, ...) check_values(a, LIST(__VA_ARGS__), 0, HERE)
#define assert_values_near(a, ...) check_values(a, LIST(__VA_ARGS__), 1e-6, HERE)
#define assert_all(a, expected) check_all(a, expected, 0, HERE)
#define assert_shape(a, ...)                                                                                 \
    assert_string_equal(nd_shape_text(&(a)->shape).text, nd_shape_text(ND_SHAPE(__VA_ARGS__)).text)
#define assert_strides(a, ...)                                                                               \
    assert_memory_equal((a)->strides, ((int64_t[]){__VA_ARGS__}), sizeof((int64_t[]){__VA_ARGS__}))

/* The ops with an output of their own, of the shape that drops `axes`. */
nd_array *reduced(nd_reduce_op op, const nd_array *x, nd_axes axes);
nd_array *arg_reduced(nd_arg_op op, const nd_array *x, nd_axes axes);
nd_array *pair_reduced(nd_pair_op op, const nd_array *x, const nd_array *y, nd_axes axes);

/* nd_borrow_permuted, for KEEP. */
static inline bd_status permute(const nd_array *a, const int *order, nd_array *out, bd_error *error BD_UNUSED)
{
    nd_array view = nd_borrow_permuted(a, order);
    *out = nd_retain(&view);
    return BD_OK;
}
