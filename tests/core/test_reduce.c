/* Ops along axes, and products. */
#include "core/reference.h"

#include "core/threads/workers.h"

static nd_axes random_axes(uint64_t *seed, const nd_shape *shape)
{
    return (nd_axes)random_int(seed, 0, ND_AXIS(shape->rank) - 1);
}

/* A view of any layout for a reduction's result, with or without the reduced axes. */
static nd_array *random_result(uint64_t *seed, nd_dtype dtype, const nd_array *x, nd_axes axes)
{
    nd_shape shape;
    OK(nd_reduced_shape(&x->shape, axes, random_int(seed, 0, 1), &shape, &err));
    return random_view(seed, dtype, &shape, 0, 1, NULL);
}

static void reductions_match_the_reference_with_the_same_bits_on_any_view(BD_UNUSED void **state)
{
    uint64_t seed = 1;
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 60 * ND_REDUCE_COUNT; round++, release_kept()) {
            nd_reduce_op op = (nd_reduce_op)(round / 60);
            nd_dtype dtype = round % 4 ? ND_F32 : ND_F64;
            nd_shape shape = round % 6 || op == ND_REDUCE_PROD
                                 ? random_shape(&seed, 0)
                                 : *ND_SHAPE(2, random_int(&seed, 60, 80), random_int(&seed, 30, 50));
            nd_axes axes = random_axes(&seed, &shape);
            nd_array *x = random_view(&seed, dtype, &shape, op == ND_REDUCE_LOG_SUM ? 0 : -2, 2, NULL);
            if (round % 7 == 0)
                put(x, random_int(&seed, 0, nd_count(x) - 1), NAN);
            nd_array *out = random_result(&seed, dtype, x, axes);

            OK(nd_reduce(op, x, axes, out, &ctx));

            check_values(out, reference_reduce(op, x, axes), (size_t)nd_count(out),
                         dtype == ND_F32 ? 2e-7 : 1e-12, HERE);
            check_same_sums(out, reduced(op, MAKE(nd_dup, x, ND_C), axes), HERE);
        }
}

static void integer_reductions_are_exact(BD_UNUSED void **state)
{
    uint64_t seed = 2;
    for (int round = 0; round < 200; round++, release_kept()) {
        nd_reduce_op op = (nd_reduce_op[]){ND_REDUCE_SUM,        ND_REDUCE_MEAN, ND_REDUCE_L1, ND_REDUCE_L2,
                                           ND_REDUCE_SUM_SQUARE, ND_REDUCE_MAX,  ND_REDUCE_MIN}[round % 7];
        nd_dtype dtype = (nd_dtype[]){ND_I32, ND_I64, ND_U32, ND_U64}[round % 4];
        nd_shape shape = random_shape(&seed, 0);
        nd_axes axes = random_axes(&seed, &shape);
        nd_array *x = random_view(&seed, dtype, &shape, ND_TYPE(dtype) & ND_SIGNED ? -99 : 0, 99, NULL);
        nd_array *out = reduced(op, x, axes);
        double *expected = reference_reduce(op, x, axes);
        for (int64_t i = 0; i < nd_count(out); i++)
            assert_close(get(out, i), trunc(expected[i]), 0);
    }
    assert_int_equal(
        *(int64_t *)visible(reduced(ND_REDUCE_SUM, VECTOR_OF(ND_I64, 0x1p60, 1), ND_ALL_AXES))->data,
        (1LL << 60) + 1);
    assert_values(reduced(ND_REDUCE_PROD, VECTOR_OF(ND_I8, -3, 5, 2), ND_ALL_AXES), -30);
    assert_values(reduced(ND_REDUCE_MAX, VECTOR_OF(ND_BOOL, 0, 1, 0), ND_ALL_AXES), 1);
}

static void positions_match_the_reference_among_ties_and_nans(BD_UNUSED void **state)
{
    uint64_t seed = 3;
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 600; round++, release_kept()) {
            nd_arg_op op = (nd_arg_op)(round % 4);
            nd_dtype dtype = (nd_dtype[]){ND_F32, ND_F32, ND_F32, ND_F64, ND_I16}[round % 5];
            nd_shape shape = round % 9 ? random_shape(&seed, 0)
                                       : *ND_SHAPE(random_int(&seed, 1, 6), random_int(&seed, 500, 1300));
            nd_axes axes = random_axes(&seed, &shape);
            nd_array *x = random_view(&seed, dtype, &shape, -50, 50, NULL),
                     *out = random_result(&seed, ND_I64, x, axes);
            for (int i = 0; i < 6; i++) {
                double special = (double[]){NAN, INFINITY, -INFINITY}[round % 3 ? i % 2 + 1 : 0];
                if (random_int(&seed, 0, 1))
                    put(x, random_int(&seed, 0, nd_count(x) - 1), dtype == ND_I16 ? 50 : special);
            }
            OK(nd_arg_reduce(op, x, axes, out, &ctx));
            check_values(out, reference_arg(op, x, axes), (size_t)nd_count(out), 0, HERE);
        }
}

static void the_first_maximum_of_a_long_row_is_found_at_any_place_and_alignment(BD_UNUSED void **state)
{
    enum {
        LENGTH = 1100,
        OFFSETS = 16
    };
    static float values[LENGTH + OFFSETS + 3];
    for (int isa = 0; next_isa(&isa);)
        for (int offset = 0; offset < OFFSETS; offset += 5)
            for (int place = 0; place < LENGTH; place++, release_kept()) {
                float *row = values + offset;
                nd_array x = nd_borrow(row, ND_F32, ND_SHAPE(LENGTH));
                row[place] = row[place + 3] = 1;
                assert_values(arg_reduced(ND_ARGMAX, &x, ND_ALL_AXES), place);
                row[place] = row[place + 3] = 0;
            }
}

static void two_array_reductions_match_the_reference(BD_UNUSED void **state)
{
    uint64_t seed = 4;
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 150; round++, release_kept()) {
            nd_pair_op op = (nd_pair_op)(round % 2);
            nd_dtype dtype = round % 3 ? ND_F32 : ND_F64;
            nd_shape shape = random_shape(&seed, 0);
            nd_axes axes = random_axes(&seed, &shape);
            nd_array *x = random_view(&seed, dtype, &shape, -2, 2, NULL),
                     *y = random_view(&seed, dtype, &shape, -2, 2, NULL);
            nd_array *out = random_result(&seed, dtype, x, axes);
            OK(nd_reduce_pair(op, x, y, axes, out, &ctx));
            check_values(out, reference_pair(op, x, y, axes), (size_t)nd_count(out), 1e-7, HERE);
        }
}

static void softmax_matches_the_reference_along_any_axis(BD_UNUSED void **state)
{
    uint64_t seed = 5;
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 240; round++, release_kept()) {
            nd_softmax_op op = (nd_softmax_op)(round % 3);
            nd_dtype dtype = round % 4 ? ND_F32 : ND_F64;
            nd_shape shape = round % 11 ? random_shape(&seed, 1) : *ND_SHAPE(3, random_int(&seed, 500, 3000));
            int axis = (int)random_int(&seed, -shape.rank, shape.rank - 1);
            nd_array *x = random_view(&seed, dtype, &shape, -9, 9, NULL);
            nd_array *out = round % 5 ? random_view(&seed, dtype, &shape, 0, 1, NULL) : x;
            double *expected = reference_softmax(op, KEEP(nd_axis_to_end, x, axis));

            OK(nd_softmax_along(op, x, axis, out, &ctx));

            check_values(KEEP(nd_axis_to_end, out, axis), expected, (size_t)nd_count(x), 5e-7, HERE);
        }
}

/* Values so unlike in size that a sum in any other order, even in double, comes out differently. */
static nd_array *ill_conditioned(uint64_t *seed, const nd_shape *shape)
{
    nd_array *x = blank(ND_F32, shape);
    for (int64_t i = 0; i < nd_count(x); i++)
        put(x, i, (double[]){0x1p60, -0x1p60, random_float(seed, 0, 999)}[random_int(seed, 0, 2)]);
    return x;
}

static void a_rows_bits_depend_on_neither_the_other_rows_nor_the_layout(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    uint64_t seed = 6;
    OK(nd_workers_start(3, &err));
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 200; round++, release_kept()) {
            nd_shape shape = round % 25 ? random_shape(&seed, 2) : *ND_SHAPE(90, 70, 41);
            nd_axes axes = random_axes(&seed, &shape) & ~ND_AXIS(0);
            int64_t row = random_int(&seed, 0, shape.dims[0] - 1);
            nd_array *x = ill_conditioned(&seed, &shape), *sums = reduced(ND_REDUCE_SUM, x, axes);
            check_same_bits(KEEP(nd_slice, sums, row),
                            reduced(ND_REDUCE_SUM, KEEP(nd_range, x, 0, row, 1, 1), axes), HERE);
            check_same_bits(sums, reduced(ND_REDUCE_SUM, MAKE(nd_dup, x, ND_F), axes), HERE);

            x = random_view(&seed, ND_F32, &shape, -3, 3, NULL);
            nd_array *alone = MAKE(nd_dup, KEEP(nd_range, x, 0, row, 1, 1), ND_C);
            OK(nd_softmax_along(ND_SOFTMAX, x, -1, x, &ctx));
            OK(nd_softmax_along(ND_SOFTMAX, alone, -1, alone, &ctx));
            check_same_bits(KEEP(nd_slice, x, row), alone, HERE);
        }
}

static void a_lone_elements_nan_comes_out_the_same_in_any_batch(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    nd_array *x = filled(ND_C, ND_SHAPE(3, 1), -NAN), *alone = KEEP(nd_range, x, 0, 0, 1, 1);
    for (nd_reduce_op op = 0; op < ND_REDUCE_COUNT; op++)
        check_same_bits(KEEP(nd_slice, reduced(op, x, ND_AXIS(1)), 0), reduced(op, alone, ND_AXIS(1)), HERE);
}

static nd_array *softmax(nd_softmax_op op, nd_array *x)
{
    OK(nd_softmax(op, x, x, &ctx));
    return x;
}

static void softmax_subtracts_the_true_maximum(BD_UNUSED void **state)
{
    for (int isa = 0; next_isa(&isa);)
        for (nd_dtype dtype = ND_F32; dtype <= ND_F64; dtype++) {
            assert_values(softmax(ND_SOFTMAX, VECTOR_OF(dtype, -1000, -1000)), 0.5, 0.5);
            assert_values(softmax(ND_SOFTMAX, VECTOR_OF(dtype, 1000, -INFINITY)), 1, 0);
            assert_values(softmax(ND_SOFTMAX, VECTOR_OF(dtype, 1, NAN)), NAN, NAN);
            assert_values(softmax(ND_LOG_SOFTMAX, VECTOR_OF(dtype, 0, -5000)), 0, -5000);
            assert_close(get(softmax(ND_LOG_SOFTMAX, VECTOR_OF(dtype, 0, -40)), 0) / -exp(-40), 1, 1e-6);
            assert_values(softmax(ND_SOFTMAX_DERIVATIVE, VECTOR_OF(dtype, 3, 3)), 0.25, 0.25);
        }
    assert_all(softmax(ND_SOFTMAX, filled(ND_C, ND_SHAPE(4, 1), 2)), 0.25); /* the whole of a vector */
    assert_all(softmax(ND_SOFTMAX, filled(ND_F, ND_SHAPE(4, 2), 2)), 0.5);
}

static void special_cases_of_reductions(BD_UNUSED void **state)
{
    for (int isa = 0; next_isa(&isa);)
        for (nd_dtype dtype = ND_F32; dtype <= ND_F64; dtype++) {
            assert_values_near(reduced(ND_REDUCE_STD, VECTOR_OF(dtype, 1, 2, 3, 4), ND_ALL_AXES), 1.2909944);
            assert_values(reduced(ND_REDUCE_STD_POPULATION, VECTOR_OF(dtype, 1e6, 1e6 + 2), ND_ALL_AXES), 1);
            assert_values(reduced(ND_REDUCE_STD, VECTOR_OF(dtype, 0.1, 0.1, 0.1), ND_ALL_AXES), 0);
            assert_values(reduced(ND_REDUCE_STD, VECTOR_OF(dtype, 5), ND_ALL_AXES), NAN);
            assert_values(reduced(ND_REDUCE_SUM, VECTOR_OF(dtype, 0x1p30, 1, -0x1p30), ND_ALL_AXES), 1);
            assert_values_near(reduced(ND_REDUCE_LOG_SUM_EXP, VECTOR_OF(dtype, 999, 999), ND_ALL_AXES),
                               999 + log(2));
            assert_values(reduced(ND_REDUCE_LOG_SUM_EXP, VECTOR_OF(dtype, -INFINITY), ND_ALL_AXES),
                          -INFINITY);
            assert_values(arg_reduced(ND_ARGMAX, VECTOR_OF(dtype, 1, INFINITY, NAN, NAN), ND_ALL_AXES), 2);
            assert_values(arg_reduced(ND_ARGMAX, VECTOR_OF(dtype, -INFINITY, -INFINITY), ND_ALL_AXES), 0);
            assert_values(
                pair_reduced(ND_COSINE, VECTOR_OF(dtype, 0, 0), VECTOR_OF(dtype, 1, 2), ND_ALL_AXES), NAN);
        }
}

static void reducing_nothing_gives_the_identity(BD_UNUSED void **state)
{
    nd_array *none = blank(ND_F32, ND_SHAPE(2, 0));
    assert_values(reduced(ND_REDUCE_SUM, none, ND_AXIS(1)), 0, 0);
    assert_values(reduced(ND_REDUCE_PROD, none, ND_ALL_AXES), 1);
    assert_values(reduced(ND_REDUCE_MEAN, none, ND_ALL_AXES), NAN);
    assert_values(reduced(ND_REDUCE_STD, none, ND_ALL_AXES), NAN);
    assert_values(reduced(ND_REDUCE_MAX, none, ND_ALL_AXES), -INFINITY);
    assert_values(reduced(ND_REDUCE_LOG_SUM_EXP, none, ND_ALL_AXES), -INFINITY);
    assert_values(reduced(ND_REDUCE_MAX, blank(ND_I8, ND_SHAPE(0)), ND_ALL_AXES), -128);
    assert_values(reduced(ND_REDUCE_MIN, blank(ND_U16, ND_SHAPE(0)), ND_ALL_AXES), 65535);
    REFUSED(nd_arg_reduce(ND_ARGMAX, none, ND_AXIS(1), blank(ND_I64, ND_SHAPE(2)), &ctx), "no elements");
}

static void bad_axes_and_outputs_are_refused(BD_UNUSED void **state)
{
    nd_array *x = counting(ND_C, ND_SHAPE(2, 3), 0), *out = VECTOR(0, 0);
    REFUSED(nd_reduce(ND_REDUCE_SUM, x, ND_AXIS(2), out, &ctx), "axis 2 does not exist");
    REFUSED(nd_reduce(ND_REDUCE_SUM, x, ND_AXIS(0), out, &ctx), "sum needs shape [3] here, not [2]");
    REFUSED(nd_arg_reduce(ND_ARGMAX, x, ND_AXIS(1), out, &ctx), "needs INT64");
    REFUSED(nd_reduce_pair(ND_COSINE, x, transposed(x), ND_AXIS(1), out, &ctx), "not [3,2]");
    REFUSED(nd_softmax_along(ND_SOFTMAX, x, -3, x, &ctx), "axis -3 does not exist");
    REFUSED(nd_softmax(ND_SOFTMAX, x, out, &ctx), "needs shape [2,3]");
}

static void cumulative_sums_run_either_way(BD_UNUSED void **state)
{
    nd_array *x = counting(ND_F, ND_SHAPE(2, 3), 1), *out = blank(ND_F32, &x->shape),
             *whole = VECTOR_OF(ND_I64, 1, -2, 3);
    OK(nd_cumsum(x, 0, false, false, out, &ctx));
    assert_values(out, 1, 2, 3, 5, 7, 9);
    OK(nd_cumsum(x, -1, true, true, out, &ctx));
    assert_values(out, 5, 3, 0, 11, 6, 0);
    OK(nd_cumsum(whole, 0, true, false, whole, &ctx));
    assert_values(whole, 0, 1, -1);
}

static void dot_and_axpy_pair_elements_by_coordinates(BD_UNUSED void **state)
{
    uint64_t seed = 7;
    for (int round = 0; round < 100; round++, release_kept()) {
        nd_dtype dtype = round % 2 ? ND_F32 : ND_F64;
        nd_shape shape = random_shape(&seed, 0);
        nd_array *x = random_view(&seed, dtype, &shape, 0, 1, NULL), *out = blank(dtype, ND_SCALAR);
        nd_array *y = round % 5 ? random_view(&seed, dtype, &shape, 0, 1, NULL) : x;
        double *expected = read_all(y), sum = 0;
        for (int64_t i = 0; i < nd_count(x); i++) {
            sum += get(x, i) * expected[i];
            expected[i] += 0.5 * get(x, i);
        }
        OK(nd_dot(x, y, out, &ctx));
        assert_values_near(out, sum);
        OK(nd_axpy(nd_count(x), 0.5, x, y, &ctx));
        check_values(y, expected, (size_t)nd_count(y), 1e-7, HERE);
    }
    REFUSED(nd_axpy(3, 1, VECTOR(1, 2), VECTOR(1, 2), &ctx), "count of 3");
    REFUSED(nd_dot(VECTOR(1, 2), VECTOR(1), VECTOR(0), &ctx), "needs shape [2]");
}

static void gemm_matches_the_reference_under_every_flag_and_layout(BD_UNUSED void **state)
{
    uint64_t seed = 8;
    for (int round = 0; round < 400; round++, release_kept()) {
        nd_dtype dtype = (nd_dtype[]){ND_F32, ND_F64, ND_I32}[round % (test_device ? 2 : 3)];
        bool flip_a = round & 1, flip_b = round & 2;
        int64_t m = random_int(&seed, 1, 12), k = random_int(&seed, 0, 12), n = random_int(&seed, 1, 12);
        if (round < 48) /* more than one call takes */
            *(round < 36 ? &m : &k) += round < 36 ? 1020 : 16384;
        nd_array *a = random_view(&seed, dtype, ND_SHAPE(m, k), -4, 4, NULL),
                 *b = random_view(&seed, dtype, ND_SHAPE(k, n), -4, 4, NULL);
        nd_array *out = random_view(&seed, dtype, ND_SHAPE(m, n), -4, 4, NULL),
                 *before = MAKE(nd_dup, a, ND_C);
        double *expected = reference_product(a, b), beta = round % 5 ? 0 : 3;
        for (int64_t i = 0; i < m * n; i++)
            expected[i] = 2 * expected[i] + beta * get(out, i);

        OK(nd_gemm(flip_a ? transposed(a) : a, flip_b ? transposed(b) : b, flip_a, flip_b, 2, beta, out,
                   &ctx));

        check_values(out, expected, (size_t)(m * n), k > 12 ? 2e-3 : 2e-5, HERE);
        check_same_bits(a, before, HERE);
    }
    nd_array *square = counting(ND_C, ND_SHAPE(2, 2), 1), *wide = counting(ND_C, ND_SHAPE(2, 3), 1);
    OK(nd_mmul(square, square, square, &ctx));
    assert_values(square, 7, 10, 15, 22);
    REFUSED(nd_mmul(wide, square, square, &ctx), "[2,3] and [2,2] cannot be multiplied");
    REFUSED(nd_mmul(square, wide, square, &ctx), "needs shape [2,3]");
}

static nd_array *matmul(const nd_array *a, const nd_array *b)
{
    nd_shape shape;
    OK(nd_matmul_shape(&a->shape, &b->shape, &shape, &err));
    nd_array *out = blank(a->dtype, &shape);
    OK(nd_matmul(a, b, out, &ctx));
    return out;
}

static void matmul_broadcasts_and_gives_each_matrix_its_own_bits(BD_UNUSED void **state)
{
    uint64_t seed = 9;
    nd_array *a = MAKE(nd_dup, random_view(&seed, ND_F32, ND_SHAPE(3, 1, 9, 70), -1, 1, NULL), ND_C);
    nd_array *b = MAKE(nd_dup, random_view(&seed, ND_F32, ND_SHAPE(2, 70, 5), -1, 1, NULL), ND_C),
             *all = matmul(a, b);
    assert_shape(all, 3, 2, 9, 5);
    for (int i = 0; i < 6; i++) {
        nd_array *left = KEEP(nd_tad, a, i / 2, ND_AXIS(2) | ND_AXIS(3)), *right = KEEP(nd_slice, b, i % 2);
        nd_array *one = KEEP(nd_tad, all, i, ND_AXIS(2) | ND_AXIS(3));
        check_values(one, reference_product(left, right), 45, 1e-5, HERE);
        check_same_sums(one, matmul(MAKE(nd_dup, left, ND_C), right), HERE);
    }
    nd_array *matrices = counting(ND_C, ND_SHAPE(2, 2, 2), 0), *vector = VECTOR(1, 10);
    assert_values(matmul(matrices, vector), 10, 32, 54, 76);
    assert_values(matmul(vector, matrices), 20, 31, 64, 75);
    assert_values(matmul(vector, vector), 101);
    assert_all(matmul(blank(ND_F32, ND_SHAPE(2, 0)), blank(ND_F32, ND_SHAPE(0, 3))), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(reductions_match_the_reference_with_the_same_bits_on_any_view),
        TEST(integer_reductions_are_exact),
        TEST(positions_match_the_reference_among_ties_and_nans),
        TEST(the_first_maximum_of_a_long_row_is_found_at_any_place_and_alignment),
        TEST(two_array_reductions_match_the_reference),
        TEST(softmax_matches_the_reference_along_any_axis),
        TEST(a_rows_bits_depend_on_neither_the_other_rows_nor_the_layout),
        TEST(a_lone_elements_nan_comes_out_the_same_in_any_batch),
        TEST(softmax_subtracts_the_true_maximum),
        TEST(special_cases_of_reductions),
        TEST(reducing_nothing_gives_the_identity),
        TEST(bad_axes_and_outputs_are_refused),
        TEST(cumulative_sums_run_either_way),
        TEST(dot_and_axpy_pair_elements_by_coordinates),
        TEST(gemm_matches_the_reference_under_every_flag_and_layout),
        TEST(matmul_broadcasts_and_gives_each_matrix_its_own_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
