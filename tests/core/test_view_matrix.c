/* Every op family in turn on large views of each kind, checked after every step. */
#include "core/reference.h"

enum {
    ROWS = 1024,
    COLUMNS = 64,
    COUNT = ROWS * COLUMNS,
};

typedef struct view_kind {
    nd_order order;
    bool is_tad;
    int64_t leading;
    int64_t x_strides[2], y_strides[2], ews;
    int passes;
} view_kind;

/* Parents that last for all passes, and what x's should hold. */
static nd_array x_parent, y_parent, x_parent_before;

static void check(const nd_array *a, const double *expected, const char *step)
{
    check_values(a, expected, (size_t)nd_count(a), 2e-6, step);
}

/* cuBLAS may add 1024 terms in one running sum, where OpenBLAS adds them in blocks. */
static void check_product(const nd_array *a, const double *expected, const char *step)
{
    check_values(a, expected, (size_t)nd_count(a), test_device ? 1e-5 : 2e-6, step);
}

static void check_reduce(nd_reduce_op op, const nd_array *x, nd_axes axes)
{
    check(reduced(op, x, axes), reference_reduce(op, x, axes), "a reduction");
}

static void check_argmax(const nd_array *x, nd_axes axes)
{
    nd_array *positions = arg_reduced(ND_ARGMAX, x, axes);
    check_values(positions, reference_arg(ND_ARGMAX, x, axes), (size_t)nd_count(positions), 0, "argmax");
}

static void check_added(const nd_array *x, double *values, double added)
{
    for (int i = 0; i < COUNT; i++)
        values[i] += added;
    check(x, values, "add");
}

/* With all-zero parents, pass 0 has known values. */
static bool is_known;
#define KNOWN(a, value) (is_known ? check_all(a, value, test_device ? 5e-7 : 1e-7, HERE) : (void)0)

static void add_and_take_the_root(const nd_array *x, int pass)
{
    double *values = read_all(x);
    OK(nd_each_row(ND_ADD, x, filled(ND_C, ND_SHAPE(COLUMNS), 1), x, &ctx));
    check_added(x, values, 1);
    OK(nd_each_column(ND_ADD, x, filled(ND_C, ND_SHAPE(ROWS, 1), 1), x, &ctx));
    check_added(x, values, 1);
    OK(nd_scalar(ND_ADD, x, 2 * pass, x, &ctx));
    check_added(x, values, 2 * pass);
    check_reduce(ND_REDUCE_SUM, x, ND_ALL_AXES);
    check_argmax(x, ND_ALL_AXES);
    KNOWN(reduced(ND_REDUCE_SUM, x, ND_ALL_AXES), 131072);
    KNOWN(arg_reduced(ND_ARGMAX, x, ND_ALL_AXES), 0);

    OK(nd_unary(ND_SQRT, x, x, &ctx));
    for (int i = 0; i < COUNT; i++)
        values[i] = sqrt(values[i]);
    check(x, values, "sqrt");
}

/* Returns the first copy. */
static nd_array *copy_and_join(const nd_array *x)
{
    nd_array *x1 = MAKE(nd_dup, x, x->order), *x2 = MAKE(nd_dup, x, x->order);
    nd_array five[] = {*x, *x1, *x2, *MAKE(nd_dup, x, ND_C), *MAKE(nd_dup, x, ND_F)};
    nd_array *tall = MAKE(nd_vstack, five, 5, ND_C), *wide = MAKE(nd_hstack, five, 5, ND_C),
             *flat = MAKE(nd_flatten, five, 5, ND_C);
    assert_shape(tall, 5120, 64);
    assert_shape(wide, 1024, 320);
    assert_shape(flat, 327680);
    const double *values = read_all(x);
    for (int64_t i = 0; i < 5; i++) {
        check_values(&five[i], values, COUNT, 0, "dup");
        check_values(KEEP(nd_range, tall, 0, i * ROWS, ROWS, 1), values, COUNT, 0, "vstack");
        check_values(KEEP(nd_range, wide, 1, i * COLUMNS, COLUMNS, 1), values, COUNT, 0, "hstack");
        check_values(KEEP(nd_range, flat, 0, i * COUNT, COUNT, 1), values, COUNT, 0, "flatten");
    }
    assert_values(pair_reduced(ND_MANHATTAN, x, x2, ND_ALL_AXES), 0);
    return x1;
}

static void take_maxima_and_softmaxes(const nd_array *x)
{
    for (int axis = 0; axis < 2; axis++) {
        check_reduce(ND_REDUCE_MAX, x, ND_AXIS(axis));
        check_argmax(x, ND_AXIS(axis));
    }
    const nd_softmax_op ops[] = {ND_SOFTMAX, ND_SOFTMAX_DERIVATIVE, ND_LOG_SOFTMAX};
    for (int i = 0; i < 3; i++) {
        const double *expected = reference_softmax(ops[i], x);
        OK(nd_softmax(ops[i], x, x, &ctx));
        check_values(x, expected, COUNT, (ops[i] == ND_LOG_SOFTMAX ? 2e-7 : 2e-8) * (test_device ? 3 : 1),
                     "softmax");
        KNOWN(x, ((double[]){1.0 / 64, 63.0 / 4096, -4.158883})[i]);
    }
}

static void replace_and_restore(const nd_array *x, const nd_array *x1)
{
    OK(nd_replace_where(x, filled(ND_C, ND_SCALAR, 5), (nd_condition){ND_IF_LESS, 8}, &ctx));
    assert_all(x, 5);
    OK(nd_assign_if(x, x1, (nd_condition){ND_IF_GREATER, -1e9}, &ctx));
    check_same_bits(x, x1, "assign_if");
    KNOWN(x, M_SQRT2);
}

static void take_deviations_and_dot(const nd_array *x, const nd_array *x1)
{
    check_reduce(ND_REDUCE_STD, x, ND_ALL_AXES);
    check_reduce(ND_REDUCE_STD, x, ND_AXIS(0));
    check_reduce(ND_REDUCE_STD, x, ND_AXIS(1));
    nd_array *dot = blank(ND_F32, ND_SCALAR);
    OK(nd_dot(x, x1, dot, &ctx));
    check(dot, reference_reduce(ND_REDUCE_SUM_SQUARE, x, ND_ALL_AXES), "dot");
    KNOWN(reduced(ND_REDUCE_STD, x, ND_ALL_AXES), 0);
    KNOWN(dot, 131072);
}

static void multiply(const nd_array *x, const nd_array *y)
{
    const double *expected = reference_product(y, x);
    nd_array *x_copy = MAKE(nd_dup, x, x->order), *y_copy = MAKE(nd_dup, y, y->order);
    for (int flags = 0; flags < 4; flags++) {
        nd_array *small = blank(ND_F32, ND_SHAPE(COLUMNS, COLUMNS));
        bool flip_x = flags & 1, flip_y = flags & 2;
        OK(nd_gemm(flip_x ? x_copy : transposed(x_copy), flip_y ? y_copy : transposed(y_copy), flip_x, flip_y,
                   1, 0, small, &ctx));
        check_product(transposed(small), expected, "gemm with flags");
        KNOWN(small, 0);
    }
    nd_array *large = blank(ND_F32, ND_SHAPE(ROWS, ROWS));
    OK(nd_gemm(x, y, false, false, 1, 0, large, &ctx));
    check_product(large, reference_product(x, y), "gemm on views");
    KNOWN(large, 0);
    check_same_bits(x, x_copy, "gemm's input");
    check_same_bits(y, y_copy, "gemm's input");
}

static nd_array *view_of(const nd_array *parent, const view_kind *kind, int64_t index)
{
    return kind->is_tad ? KEEP(nd_tad, parent, index, ND_AXIS(1) | ND_AXIS(2))
                        : KEEP(nd_slice, parent, index);
}

/* Brings the spare parent's x up to date, after which the two must agree in every bit. */
static void check_the_rest_is_unchanged(const nd_array *x)
{
    const float *now = visible(&x_parent)->data;
    for (int64_t row = 0; row < ROWS; row++)
        for (int64_t column = 0; column < COLUMNS; column++) {
            int64_t at =
                (float *)x->data - (float *)x_parent.data + row * x->strides[0] + column * x->strides[1];
            ((float *)x_parent_before.data)[at] = now[at];
        }
    assert_int_equal(memcmp(now, x_parent_before.data, (size_t)nd_count(&x_parent) * sizeof(float)), 0);
}

static void run_pass(const view_kind *kind, int64_t index, int pass)
{
    nd_array *x = view_of(&x_parent, kind, index), *y = view_of(&y_parent, kind, index);
    assert_strides(x, kind->x_strides[0], kind->x_strides[1]);
    assert_strides(y, kind->y_strides[0], kind->y_strides[1]);
    assert_int_equal(nd_ews(x), kind->ews);
    assert_int_equal(nd_ews(y), kind->ews);

    add_and_take_the_root(x, pass);
    check_the_rest_is_unchanged(x);
    nd_array *x1 = copy_and_join(x);
    take_maxima_and_softmaxes(x);
    check_the_rest_is_unchanged(x);
    replace_and_restore(x, x1);
    take_deviations_and_dot(x, x1);
    multiply(x, y);
    check_the_rest_is_unchanged(x);
    release_kept();
}

static void make_parent(nd_array *parent, const nd_shape *shape, nd_order order, uint64_t *seed)
{
    nd_release(parent);
    OK(nd_zeros(ND_F32, shape, order, parent, &ctx));
    if (!seed)
        return;
    float *values = blank_on_host(ND_F32, shape, order)->data;
    for (int64_t i = nd_count(parent) - 1; i >= 0; i--)
        values[i] = random_float(seed, 0, 1);
    overwrite(parent, values, nd_array_bytes(parent));
}

static void remember_the_parent(void)
{
    const nd_array *now = visible(&x_parent);
    nd_release(&x_parent_before);
    OK(nd_dup(now, now->order, &x_parent_before, ND_HOST(&err)));
}

static void run_passes(view_kind kind)
{
    uint64_t seed = 1;
    for (int is_random = 0; is_random < 2; is_random++) {
        make_parent(&x_parent, ND_SHAPE(kind.leading, ROWS, COLUMNS), kind.order, is_random ? &seed : NULL);
        make_parent(&y_parent, ND_SHAPE(kind.leading, COLUMNS, ROWS), kind.order, is_random ? &seed : NULL);
        remember_the_parent();
        /* Later passes over zeros would show nothing that those over random values do not. */
        for (int pass = 0; pass < (is_random ? kind.passes : 1); pass++) {
            is_known = !is_random;
            run_pass(&kind, kind.passes > 1 ? random_int(&seed, 0, kind.leading - 1) : 0, pass);
        }
    }
    nd_release(&x_parent);
    nd_release(&y_parent);
    nd_release(&x_parent_before);
}

static void tads_of_c_parents(BD_UNUSED void **state)
{
    run_passes((view_kind){ND_C, true, 64, {64, 1}, {1024, 1}, .ews = 0, .passes = 10});
}

static void tads_of_f_parents(BD_UNUSED void **state)
{
    run_passes((view_kind){ND_F, true, 64, {64, 65536}, {64, 4096}, .ews = 0, .passes = 10});
}

static void slices_of_c_parents(BD_UNUSED void **state)
{
    run_passes((view_kind){ND_C, false, 64, {64, 1}, {1024, 1}, .ews = 1, .passes = 10});
}

static void slices_of_f_parents(BD_UNUSED void **state)
{
    run_passes((view_kind){ND_F, false, 96, {96, 98304}, {96, 6144}, .ews = 96, .passes = 1});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(tads_of_c_parents),
        TEST(tads_of_f_parents),
        TEST(slices_of_c_parents),
        TEST(slices_of_f_parents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
