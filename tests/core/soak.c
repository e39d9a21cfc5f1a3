/* `soak [REPEATS]` repeats twenty workloads, checks their values, and shows that memory returns to its start.
 */
#include "core/fixture.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"

#define CACHE_CAP ((size_t)4 << 20) /* low enough for the random shapes to reach */

static int64_t repeats = 300;

/* What a workload repeats on. */
typedef struct arrays {
    nd_array *x, *y, *z, *out, *spoilt, *expected;
    uint64_t seed;
} arrays;

/* Each sets its arrays up in round 0, and checks values in every round. */
typedef void workload(arrays *a, int64_t round);

static nd_array *ones(int64_t rows, int64_t columns)
{
    return filled(ND_C, ND_SHAPE(rows, columns), 1);
}

/* For dense float32, and quick enough for every round. */
static void expect_all(const nd_array *a, double expected)
{
    const float *values = a->data;
    if (test_device || values[0] != (float)expected ||
        memcmp(values, values + 1, (size_t)(nd_count(a) - 1) * sizeof(float)) != 0)
        assert_all(a, (float)expected);
}

static void relu_in_place(arrays *a, int64_t round)
{
    a->x = round ? a->x : ones(100, 100);
    OK(nd_unary(ND_RELU, a->x, a->x, &ctx));
    expect_all(a->x, 1);
}

static void softmax_in_place(arrays *a, int64_t round)
{
    a->x = round ? a->x : ones(100, 100);
    OK(nd_softmax(ND_SOFTMAX, a->x, a->x, &ctx));
    expect_all(a->x, 0.01);
}

static void add_an_array(arrays *a, int64_t round)
{
    if (round == 0)
        *a = (arrays){ones(100, 100), ones(100, 100)};
    OK(nd_pairwise(ND_ADD, a->x, a->y, a->x, &ctx));
    expect_all(a->x, (double)round + 2);
}

static void add_a_row(arrays *a, int64_t round)
{
    if (round == 0)
        *a = (arrays){ones(100, 100), ones(1, 100)};
    OK(nd_each_row(ND_ADD, a->x, a->y, a->x, &ctx));
    expect_all(a->x, (double)round + 2);
}

static void add_a_number(arrays *a, int64_t round)
{
    a->x = round ? a->x : filled(ND_C, ND_SHAPE(100, 100), 0);
    OK(nd_scalar(ND_ADD, a->x, 1, a->x, &ctx));
    expect_all(a->x, (double)round + 1);
}

/* Spoils the output, so that the last round's values cannot pass for this round's. */
static const nd_array *fresh_output(arrays *a, nd_dtype dtype, const nd_shape *shape)
{
    a->out = a->out ? a->out : blank(dtype, shape);
    a->spoilt = a->spoilt ? a->spoilt : blank_on_host(dtype, shape, ND_C);
    overwrite(a->out, a->spoilt->data, nd_array_bytes(a->out));
    return a->out;
}

static void reduce_ones(arrays *a, nd_reduce_op op, nd_axes axes, double expected)
{
    a->x = a->x ? a->x : ones(100, 100);
    OK(nd_reduce(op, a->x, axes, fresh_output(a, ND_F32, axes == ND_ALL_AXES ? ND_SCALAR : ND_SHAPE(100)),
                 &ctx));
    expect_all(a->out, expected);
}

static void argmax_of(arrays *a, nd_axes axes, double expected)
{
    OK(nd_arg_reduce(ND_ARGMAX, a->x, axes,
                     fresh_output(a, ND_I64, axes == ND_ALL_AXES ? ND_SCALAR : ND_SHAPE(100)), &ctx));
    assert_all(a->out, expected);
}

static void sum_of_all(arrays *a, BD_UNUSED int64_t round)
{
    reduce_ones(a, ND_REDUCE_SUM, ND_ALL_AXES, 10000);
}

static void max_of_all(arrays *a, BD_UNUSED int64_t round)
{
    reduce_ones(a, ND_REDUCE_MAX, ND_ALL_AXES, 1);
}

static void std_of_all(arrays *a, BD_UNUSED int64_t round)
{
    reduce_ones(a, ND_REDUCE_STD, ND_ALL_AXES, 0);
}

static void argmax_of_all(arrays *a, int64_t round)
{
    a->x = round ? a->x : ones(100, 100);
    argmax_of(a, ND_ALL_AXES, 0);
}

static void sum_of_columns(arrays *a, BD_UNUSED int64_t round)
{
    reduce_ones(a, ND_REDUCE_SUM, ND_AXIS(0), 100);
}

static void argmax_of_columns(arrays *a, int64_t round)
{
    a->x = round ? a->x : ones(100, 100);
    argmax_of(a, ND_AXIS(0), 0);
}

static void sum_on_two_axes(arrays *a, int64_t round)
{
    a->x = round ? a->x : counting(ND_C, ND_SHAPE(10, 10, 100), 1);
    OK(nd_reduce(ND_REDUCE_SUM, a->x, ND_AXIS(0) | ND_AXIS(1), fresh_output(a, ND_F32, ND_SHAPE(100)), &ctx));
    double sums[100];
    for (int k = 0; k < 100; k++)
        sums[k] = 495100 + 100 * k;
    check_values(a->out, sums, 100, 0, HERE);
}

static void argmax_on_two_axes(arrays *a, int64_t round)
{
    a->x = round ? a->x : counting(ND_C, ND_SHAPE(10, 10, 100), 1);
    argmax_of(a, ND_AXIS(0) | ND_AXIS(1), 99);
}

static void max_of_a_fresh_array(arrays *a, int64_t round)
{
    ND_AUTO x = {0};
    OK(nd_ones(ND_F32, ND_SHAPE(random_int(&a->seed, 1, 499), random_int(&a->seed, 1, 499)), ND_C, &x, &ctx));
    OK(nd_reduce(ND_REDUCE_MAX, &x, ND_ALL_AXES, fresh_output(a, ND_F32, ND_SCALAR), &ctx));
    if (get(a->out, 0) != 1)
        fail_msg("the max of %s is %g in round %" PRId64, nd_shape_text(&x.shape).text, get(a->out, 0),
                 round);
    assert_true(memory_stats().cached_bytes <= CACHE_CAP);
}

static void cosine_of_ones(arrays *a, nd_axes axes, const nd_shape *result)
{
    if (!a->x)
        *a = (arrays){ones(10, 10), ones(10, 10)};
    OK(nd_reduce_pair(ND_COSINE, a->x, a->y, axes, fresh_output(a, ND_F32, result), &ctx));
    expect_all(a->out, 1);
}

static void cosine_of_all(arrays *a, BD_UNUSED int64_t round)
{
    cosine_of_ones(a, ND_ALL_AXES, ND_SCALAR);
}

static void cosine_of_columns(arrays *a, BD_UNUSED int64_t round)
{
    cosine_of_ones(a, ND_AXIS(0), ND_SHAPE(10));
}

static arrays two_of_zeros(void)
{
    return (arrays){filled(ND_C, ND_SHAPE(10, 10), 0), filled(ND_C, ND_SHAPE(10, 10), 0)};
}

static void mmul_of_zeros(arrays *a, int64_t round)
{
    *a = round ? *a : two_of_zeros();
    OK(nd_mmul(a->x, a->y, fresh_output(a, ND_F32, ND_SHAPE(10, 10)), &ctx));
    expect_all(a->out, 0);
}

static void axpy_of_zeros(arrays *a, int64_t round)
{
    *a = round ? *a : two_of_zeros();
    OK(nd_axpy(100, 1, a->x, a->y, &ctx));
    expect_all(a->y, 0);
}

static void check_vstack(const nd_array *parts, size_t count, nd_order order, const nd_array *expected)
{
    ND_AUTO joined = {0};
    OK(nd_vstack(parts, count, order, &joined, &ctx));
    assert_true(joined.order == order && nd_shape_equal(&joined.shape, &expected->shape));
    check_same_bits(&joined, expected, HERE);
}

static void vstack_of_three(arrays *a, int64_t round)
{
    if (round == 0)
        *a = (arrays){counting(ND_C, ND_SHAPE(5, 10), 0), counting(ND_C, ND_SHAPE(10), 50),
                      counting(ND_C, ND_SHAPE(4, 10), 60), .expected = counting(ND_C, ND_SHAPE(10, 10), 0)};
    check_vstack((nd_array[]){*a->x, *a->y, *a->z}, 3, ND_C, a->expected);
}

static void vstack_into_each_order(arrays *a, int64_t round)
{
    if (round == 0)
        *a = (arrays){counting(ND_C, ND_SHAPE(2, 3), 1), counting(ND_C, ND_SHAPE(1, 3), 7),
                      .expected = counting(ND_C, ND_SHAPE(3, 3), 1)};
    for (nd_order order = ND_C; order <= ND_F; order++)
        check_vstack((nd_array[]){*a->x, *a->y}, 2, order, a->expected);
}

static void soak(void **state)
{
    workload *run = (workload *)*state;
    bool has_fixed_shapes = run != max_of_a_fresh_array;
    if (!has_fixed_shapes)
        nd_allocator_set_caps(CACHE_CAP, ND_DEFAULT_BLOCK_BYTES);
    nd_allocator_stats start = memory_stats();
    uint64_t started_ns = bd_now_ns();
    arrays a = {0};
    run(&a, 0);
    uint64_t warm_misses = memory_stats().misses;
    for (int64_t round = 1; round < repeats; round++)
        run(&a, round);
    release_kept();

    nd_allocator_stats end = memory_stats();
    print_message("             %" PRId64 " rounds in %.2f s; live bytes %" PRIu64 " -> %" PRIu64
                  ", blocks %" PRIu64 " -> %" PRIu64 "; %" PRIu64 " cached bytes; %" PRIu64
                  " misses after warm-up\n",
                  repeats, (double)(bd_now_ns() - started_ns) / 1e9, start.live_bytes, end.live_bytes,
                  start.live_blocks, end.live_blocks, end.cached_bytes, end.misses - warm_misses);
    assert_int_equal(end.live_bytes, start.live_bytes);
    assert_int_equal(end.live_blocks, start.live_blocks);
    if (has_fixed_shapes)
        assert_int_equal(end.misses, warm_misses);
}

int main(int argc, char **argv)
{
    char *end = "";
    repeats = argc > 1 ? strtoll(argv[1], &end, 10) : repeats;
    if (*end || repeats < 1 || repeats >= 1 << 24) { /* past that, float32 cannot count by ones */
        fputs("Usage: soak [REPEATS], from 1 to 16777215\n", stderr);
        return 2;
    }
/* clang-format off */
#define SOAK(name) {#name, soak, NULL, tear_down, (void *)(name)}
    /* clang-format on */
    const struct CMUnitTest tests[] = {
        SOAK(relu_in_place),      SOAK(softmax_in_place),
        SOAK(add_an_array),       SOAK(add_a_row),
        SOAK(add_a_number),       SOAK(sum_of_all),
        SOAK(max_of_all),         SOAK(std_of_all),
        SOAK(argmax_of_all),      SOAK(sum_of_columns),
        SOAK(argmax_of_columns),  SOAK(sum_on_two_axes),
        SOAK(argmax_on_two_axes), SOAK(max_of_a_fresh_array),
        SOAK(cosine_of_all),      SOAK(cosine_of_columns),
        SOAK(mmul_of_zeros),      SOAK(axpy_of_zeros),
        SOAK(vstack_of_three),    SOAK(vstack_into_each_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
