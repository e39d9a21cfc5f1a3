/* The flat-loop test and the choice of inner axis, and that the loop obeys them. */
#include "core/fixture.h"

#include "core/ops/loop.h"

typedef struct operands {
    const nd_array *arrays[3];
    size_t count;
    nd_loop loop;
} operands;

/* `orders` has a letter for each operand. */
static operands make(const nd_shape *shape, const char *orders)
{
    operands made = {.count = strlen(orders)};
    for (size_t i = 0; i < made.count; i++)
        made.arrays[i] = counting(orders[i] == 'c' ? ND_C : ND_F, shape, (double)i);
    nd_loop_plan(made.arrays, (int)made.count, &made.loop);
    return made;
}

static bool is_one_run(const nd_loop *loop)
{
    return loop->outer_rank == 0 && loop->plane.rows.extent == 1;
}

static void check_flat(const nd_shape *shape, const char *orders, bool expected)
{
    operands made = make(shape, orders);
    assert_int_equal(nd_loop_is_flat(made.arrays, made.count), expected);
    assert_int_equal(is_one_run(&made.loop), expected);

    const nd_array *x = made.arrays[made.count > 1], *y = made.arrays[made.count - 1];
    double *sums = read_all(x);
    for (int64_t i = 0; i < nd_count(x); i++)
        sums[i] += get(y, i);
    OK(nd_pairwise(ND_ADD, x, y, made.arrays[0], &ctx));
    check_values(made.arrays[0], sums, (size_t)nd_count(x), 0, orders);
}

static const char *const like_orders[] = {"c", "f", "cc", "ff", "ccc", "fff"};

static void operands_of_one_order_run_flat(BD_UNUSED void **state)
{
    const nd_shape *shapes[] = {ND_SHAPE(1, 100), ND_SHAPE(100, 1), ND_SHAPE(100, 100), ND_SHAPE(20, 20, 20)};
    for (size_t shape = 0; shape < BD_COUNT(shapes); shape++)
        for (size_t i = 0; i < BD_COUNT(like_orders); i++)
            check_flat(shapes[shape], like_orders[i], true);
}

static void mixed_orders_run_flat_only_as_vectors(BD_UNUSED void **state)
{
    for (int i = 0; i < 3; i++) {
        check_flat(ND_SHAPE(1, 100), (const char *[]){"fc", "fcc", "ccf"}[i], true);
        check_flat(ND_SHAPE(100, 1), (const char *[]){"fc", "fcc", "ccf"}[i], true);
        check_flat(ND_SHAPE(100, 100), (const char *[]){"fc", "fcf", "ccf"}[i], false);
        check_flat(ND_SHAPE(20, 20, 20), (const char *[]){"fc", "cff", "fcc"}[i], false);
    }
}

static void a_flat_loop_takes_each_operands_own_stride(BD_UNUSED void **state)
{
    const nd_array *spaced = KEEP(nd_slice, counting(ND_F, ND_SHAPE(3, 4, 5), 0), 1);
    const nd_array *arrays[] = {filled(ND_F, ND_SHAPE(4, 5), 0), spaced, spaced};
    nd_loop loop;
    nd_loop_plan(arrays, 3, &loop);
    assert_true(nd_loop_is_flat(arrays, 3) && is_one_run(&loop));
    assert_memory_equal(loop.plane.inner.steps, ((int64_t[]){1, 3, 3}), 3 * sizeof(int64_t));
}

static void a_wide_tad_is_not_flat_but_its_touching_axes_merge(BD_UNUSED void **state)
{
    const nd_array *tad = KEEP(nd_tad, filled(ND_C, ND_SHAPE(2, 100, 3), 0), 1, ND_AXIS(1) | ND_AXIS(2));
    nd_loop loop;
    nd_loop_plan(&tad, 1, &loop);
    assert_false(nd_loop_is_flat(&tad, 1));
    assert_int_equal(loop.plane.inner.extent, 300);
}

static int inner_axis(const nd_shape *shape, const char *orders)
{
    operands made = make(shape, orders);
    return nd_loop_inner_axis(made.arrays, made.count);
}

static void the_inner_axis_is_the_nearest_unless_another_is_far_longer(BD_UNUSED void **state)
{
    for (size_t i = 0; i < BD_COUNT(like_orders); i++) {
        assert_int_equal(inner_axis(ND_SHAPE(1, 100), like_orders[i]), 1);
        assert_int_equal(inner_axis(ND_SHAPE(3, 100), like_orders[i]), 1);
        assert_int_equal(inner_axis(ND_SHAPE(100, 1), like_orders[i]), 0);
        assert_int_equal(inner_axis(ND_SHAPE(100, 3), like_orders[i]), 0);
    }
    assert_int_equal(inner_axis(ND_SHAPE(10, 100), "f"), 0);
    assert_int_equal(inner_axis(ND_SHAPE(10, 101), "f"), 1);
    assert_int_equal(inner_axis(ND_SHAPE(1, 1), "c"), 0);
    assert_int_equal(inner_axis(ND_SHAPE(5, 5), "cf"), 0); /* a tie */
}

static void the_general_loop_runs_that_axis_innermost(BD_UNUSED void **state)
{
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++, release_kept()) {
        nd_shape shape = {(int)random_int(&seed, 2, 3)};
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = random_int(&seed, 2, random_int(&seed, 0, 2) ? 6 : 70);
        operands made = make(&shape, round % 2 ? "cf" : "fcc");
        int axis = nd_loop_inner_axis(made.arrays, made.count);
        assert_int_equal(made.loop.plane.inner.extent, shape.dims[axis]);
        assert_int_equal(made.loop.plane.inner.steps[0], made.arrays[0]->strides[axis]);
    }
}

static void contiguous_rows_go_to_the_vector_kernels_if_they_fill_a_vector(BD_UNUSED void **state)
{
    for (int64_t columns = 7; columns <= 8; columns++) {
        const nd_array *x = filled(ND_C, ND_SHAPE(1000, columns), 0),
                       *row = filled(ND_C, ND_SHAPE(columns), 0);
        nd_loop loop;
        nd_loop_plan((const nd_array *[]){x, x, row}, 3, &loop);
        assert_int_equal(loop.plane.inner.extent, columns == 8 ? 8 : 1000);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(operands_of_one_order_run_flat),
        TEST(mixed_orders_run_flat_only_as_vectors),
        TEST(a_flat_loop_takes_each_operands_own_stride),
        TEST(a_wide_tad_is_not_flat_but_its_touching_axes_merge),
        TEST(the_inner_axis_is_the_nearest_unless_another_is_far_longer),
        TEST(the_general_loop_runs_that_axis_innermost),
        TEST(contiguous_rows_go_to_the_vector_kernels_if_they_fill_a_vector),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
