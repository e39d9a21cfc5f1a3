/* Element-wise ops against formulas written apart from the engine's. */
#include "core/fixture.h"

#include <float.h>

#include "core/threads/workers.h"

#define ALPHA 0.75F
#define BETA 0.25F

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

static double expected_unary(nd_unary_op op, double x)
{
    double elu = x < 0 ? ALPHA * expm1(x) : x, softplus = x > 100 ? x : log1p(exp(x));
    return (double[ND_UNARY_COUNT]){
        [ND_ABS] = fabs(x),
        [ND_NEG] = -x,
        [ND_SIGN] = (x > 0) - (x < 0),
        [ND_RELU] = fmax(x, 0),
        [ND_SHRINK] = fabs(x) > ALPHA ? x - copysign(BETA, x) : 0,
        [ND_CEIL] = ceil(x),
        [ND_FLOOR] = floor(x),
        [ND_ROUND] = rint(x),
        [ND_RECIPROCAL] = 1 / x,
        [ND_SQRT] = sqrt(x),
        [ND_EXP] = exp(x),
        [ND_EXPM1] = expm1(x),
        [ND_LOG] = log(x),
        [ND_LOG1P] = log1p(x),
        [ND_ERF] = erf(x),
        [ND_SIN] = sin(x),
        [ND_COS] = cos(x),
        [ND_TAN] = tan(x),
        [ND_ASIN] = asin(x),
        [ND_ACOS] = acos(x),
        [ND_ATAN] = atan(x),
        [ND_SINH] = sinh(x),
        [ND_COSH] = cosh(x),
        [ND_TANH] = tanh(x),
        [ND_ASINH] = asinh(x),
        [ND_ACOSH] = acosh(x),
        [ND_ATANH] = atanh(x),
        [ND_SIGMOID] = logistic(x),
        [ND_LEAKY_RELU] = x < 0 ? ALPHA * x : x,
        [ND_ELU] = elu,
        [ND_SELU] = BETA * elu,
        [ND_CELU] = fmax(0, x) + fmin(0, ALPHA * expm1(x / ALPHA)),
        [ND_THRESHOLDED_RELU] = x > ALPHA ? x : 0,
        [ND_SOFTPLUS] = softplus,
        [ND_SOFTSIGN] = x / (1 + fabs(x)),
        [ND_MISH] = x * tanh(softplus),
        [ND_GELU] = x / 2 * (1 + erf(x / sqrt(2))),
        [ND_GELU_TANH] = x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3)))),
        [ND_HARD_SIGMOID] = fmin(fmax(ALPHA * x + BETA, 0), 1),
        [ND_HARD_SWISH] = x * fmin(fmax(x + 3, 0), 6) / 6,
        [ND_SWISH] = x * logistic(ALPHA * x),
        [ND_AFFINE] = ALPHA * x + BETA,
    }[op];
}

static double expected_binary(nd_binary_op op, double x, double y, bool is_whole)
{
    int64_t a = (int64_t)x, b = (int64_t)y;
    double rest = fmod(x, y);
    return (double[ND_BINARY_COUNT]){
        [ND_ADD] = x + y,
        [ND_SUB] = x - y,
        [ND_MUL] = x * y,
        [ND_DIV] = is_whole ? trunc(x / y) : x / y,
        [ND_POW] = pow(x, y),
        [ND_MOD] = rest < 0 ? rest + y : rest,
        [ND_FMOD] = rest,
        [ND_MIN] = fmin(x, y),
        [ND_MAX] = fmax(x, y),
        [ND_PRELU] = x < 0 ? x * y : x,
        [ND_EQUAL] = x == y,
        [ND_LESS] = x<y, [ND_LESS_EQUAL] = x <= y, [ND_GREATER] = x> y,
        [ND_GREATER_EQUAL] = x >= y,
        [ND_AND] = (double)(a & b),
        [ND_OR] = (double)(a | b),
        [ND_XOR] = (double)(a ^ b),
        [ND_SHIFT_LEFT] = ldexp(x, (int)b),
        [ND_SHIFT_RIGHT] = floor(ldexp(x, (int)-b)),
    }[op];
}

/* CUDA documents errors of up to 4 units in the last place for its functions. */
static double tolerance_of(nd_dtype dtype)
{
    return dtype == ND_F32 ? (test_device ? 2e-6 : 5e-7) : 1e-14;
}

static nd_array *unary(nd_unary_op op, const nd_array *x)
{
    nd_array *out = blank(op >= ND_IS_NAN ? ND_BOOL : x->dtype, &x->shape);
    OK(nd_unary_with(op, ALPHA, BETA, x, out, &ctx));
    return out;
}

static nd_dtype result_type(nd_binary_op op, nd_dtype dtype)
{
    return op >= ND_EQUAL && op <= ND_GREATER_EQUAL ? ND_BOOL : dtype;
}

static nd_array *binary(nd_binary_op op, const nd_array *x, const nd_array *y)
{
    nd_array *out = blank(result_type(op, x->dtype), &x->shape);
    OK(nd_binary(op, x, y, out, &ctx));
    return out;
}

/* A shape that broadcasts to `shape`, and is often the same. */
static nd_shape random_part(uint64_t *seed, const nd_shape *shape)
{
    if (random_int(seed, 0, 1))
        return *shape;
    nd_shape part = {(int)random_int(seed, 0, shape->rank)};
    for (int axis = 0; axis < part.rank; axis++)
        part.dims[axis] = random_int(seed, 0, 1) ? shape->dims[shape->rank - part.rank + axis] : 1;
    return part;
}

static void unary_ops_match_their_formulas_with_the_same_bits_on_any_view(BD_UNUSED void **state)
{
    uint64_t seed = 1;
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 12 * ND_NOT; round++, release_kept()) {
            nd_unary_op op = (nd_unary_op)(round / 12);
            nd_dtype dtype = round % 4 ? ND_F32 : ND_F64;
            nd_shape shape = random_shape(&seed, 0);
            float reach = (float[]){1.5F, 8, 60}[round % 3];
            nd_array *x = random_view(&seed, dtype, &shape, -reach, reach, NULL);
            nd_array *out = round % 5 ? random_view(&seed, dtype, &shape, 0, 1, NULL) : x;
            nd_array *dense = unary(op, MAKE(nd_dup, x, ND_C));
            double *expected = read_all(x);
            for (int64_t i = 0; i < nd_count(x); i++)
                expected[i] = expected_unary(op, expected[i]);

            OK(nd_unary_with(op, ALPHA, BETA, x, out, &ctx));

            check_values(out, expected, (size_t)nd_count(x), tolerance_of(dtype), HERE);
            check_same_bits(out, dense, HERE);
        }
}

static void binary_ops_match_their_formulas_with_the_same_bits_however_they_broadcast(BD_UNUSED void **state)
{
    uint64_t seed = 2;
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 32 * ND_BINARY_COUNT; round++, release_kept()) {
            nd_binary_op op = (nd_binary_op)(round / 32);
            nd_dtype dtype = round % 32 < ND_DTYPE_COUNT ? (nd_dtype)(round % 32) : ND_F32;
            if (!(ND_TYPE(dtype) & ND_NUMBERS & nd_binary_dtypes(op)))
                continue;
            nd_shape shape = random_shape(&seed, 0), x_shape = random_part(&seed, &shape),
                     y_shape = random_part(&seed, &shape);
            nd_array *x =
                random_view(&seed, dtype, &x_shape, ND_TYPE(dtype) & ND_UNSIGNED ? 3 : -5, 5.9F, NULL);
            nd_array *y = random_view(&seed, dtype, &y_shape, 1, 3.9F, NULL);
            nd_array *out = random_view(&seed, result_type(op, dtype), &shape, 0, 1, NULL);
            double *expected = read_as(x, &shape), *ys = read_as(y, &shape);
            for (int64_t i = 0; i < nd_count(out); i++)
                expected[i] = expected_binary(op, expected[i], ys[i], ND_TYPE(dtype) & ND_INTEGERS);

            OK(nd_binary(op, x, y, out, &ctx));

            check_values(out, expected, (size_t)nd_count(out), tolerance_of(dtype), HERE);
            check_same_bits(out,
                            binary(op, MAKE(nd_dup, KEEP(nd_broadcast, x, &shape), ND_C),
                                   MAKE(nd_dup, KEEP(nd_broadcast, y, &shape), ND_C)),
                            HERE);
        }
}

static void clip_and_where_broadcast_all_their_inputs(BD_UNUSED void **state)
{
    uint64_t seed = 3;
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 100; round++, release_kept()) {
            nd_dtype dtype = (nd_dtype[]){ND_F32, ND_F32, ND_F64, ND_I8, ND_I16}[round % 5];
            nd_shape shape = random_shape(&seed, 0);
            nd_array *in[4], *out = random_view(&seed, dtype, &shape, 0, 1, NULL);
            double *values[4];
            for (int i = 0; i < 4; i++) {
                nd_shape part = random_part(&seed, &shape);
                in[i] = i < 3 ? random_view(&seed, dtype, &part, -9, 9, NULL)
                              : random_view(&seed, ND_BOOL, &part, 0, 2, NULL);
                values[i] = read_as(in[i], &shape);
            }
            bool has_low = round % 3, has_high = round % 4;
            for (int64_t i = 0; i < nd_count(out); i++) {
                values[0][i] =
                    fmin(fmax(values[0][i], has_low ? values[1][i] : -99), has_high ? values[2][i] : 99);
                values[3][i] = values[values[3][i] != 0 ? 1 : 2][i];
            }
            OK(nd_clip(in[0], has_low ? in[1] : NULL, has_high ? in[2] : NULL, out, &ctx));
            check_values(out, values[0], (size_t)nd_count(out), 0, HERE);
            OK(nd_where(in[3], in[1], in[2], out, &ctx));
            check_values(out, values[3], (size_t)nd_count(out), 0, HERE);
        }
}

static void nan_and_infinity_follow_ieee(BD_UNUSED void **state)
{
    for (int isa = 0; next_isa(&isa);)
        for (nd_dtype dtype = ND_F32; dtype <= ND_F64; dtype++, release_kept()) {
            nd_array *x = VECTOR_OF(dtype, NAN, -INFINITY, INFINITY, -4, 0);
            assert_values(unary(ND_RELU, x), NAN, 0, INFINITY, 0, 0);
            assert_values(unary(ND_SQRT, x), NAN, NAN, INFINITY, NAN, 0);
            assert_values(unary(ND_SIGN, x), NAN, -1, 1, -1, 0);
            assert_values(unary(ND_IS_NAN, x), 1, 0, 0, 0, 0);
            assert_values(unary(ND_IS_INF, x), 0, 1, 1, 0, 0);
            assert_values_near(unary(ND_EXPM1, x), NAN, -1, INFINITY, expm1(-4), 0);
            assert_values_near(unary(ND_SOFTPLUS, x), NAN, 0, INFINITY, log1p(exp(-4)), log(2));
            assert_values(unary(ND_LOG1P, VECTOR_OF(dtype, -1, INFINITY, 0x1p-70)), -INFINITY, INFINITY,
                          0x1p-70);
            assert_values(unary(ND_ROUND, VECTOR_OF(dtype, 0.5, 1.5, -2.5)), 0, 2, -2);
            assert_values(binary(ND_MAX, x, VECTOR_OF(dtype, 1, NAN, 1, 1, NAN)), NAN, NAN, INFINITY, 1, NAN);
            assert_values(binary(ND_MIN, x, VECTOR_OF(dtype, 1, NAN, 1, 1, NAN)), NAN, NAN, 1, -4, NAN);
            assert_values(binary(ND_POW, VECTOR_OF(dtype, -2, -2, 4, 0), VECTOR_OF(dtype, 2, 3, 0.5, 0)), 4,
                          -8, 2, 1);
            OK(nd_scalar(ND_DIV, x, 0, x, &ctx));
            assert_values(x, NAN, -INFINITY, INFINITY, -INFINITY, NAN);
            OK(nd_clip(x, VECTOR_OF(dtype, -1), VECTOR_OF(dtype, 1), x, &ctx));
            assert_values(x, NAN, -1, 1, -1, NAN);
        }
}

static void integers_wrap_and_never_trap(BD_UNUSED void **state)
{
    for (nd_dtype dtype = ND_I8; dtype <= ND_I64; dtype++) {
        double lowest = -ldexp(1, 8 * (int)nd_dtype_size(dtype) - 1);
        nd_array *x = VECTOR_OF(dtype, lowest, 7, -7, 7), *y = VECTOR_OF(dtype, -1, 0, 2, -2);
        assert_values(binary(ND_DIV, x, y), lowest, 0, -3, -3);
        assert_values(binary(ND_MOD, x, y), 0, 0, 1, -1);
        assert_values(binary(ND_FMOD, x, y), 0, 0, -1, 1);
        assert_values(binary(ND_POW, y, VECTOR_OF(dtype, -3, 0, -1, 3)), -1, 1, 0, -8);
        assert_values(binary(ND_SHIFT_LEFT, x, VECTOR_OF(dtype, 1, 100, -1, 2)), 0, 0, 0, 28);
        assert_values(binary(ND_SHIFT_RIGHT, x, VECTOR_OF(dtype, 100, 100, 1, 1)), -1, 0, -4, 3);
        assert_values(unary(ND_ABS, x), lowest, 7, 7, 7);
        assert_values(unary(ND_NEG, y), 1, 0, -2, 2);
        assert_values(unary(ND_SIGN, y), -1, 0, 1, -1);
        assert_values(unary(ND_RELU, y), 0, 0, 2, 0);
        assert_values(unary(ND_BIT_NOT, y), 0, -1, -3, 1);
        assert_values(unary(ND_SHRINK, y), 0, 0, 1, -1);
    }
    assert_values(binary(ND_MAX, VECTOR_OF(ND_U64, 0x1p63), VECTOR_OF(ND_U64, 1)), 0x1p63);
    assert_values(binary(ND_POW, VECTOR_OF(ND_I32, 9, 2), VECTOR(0.5, 3)), 3, 8);
    assert_values(binary(ND_POW, VECTOR(1.5, -2), VECTOR_OF(ND_I64, 2, -1)), 2.25, -0.5);
}

static void bools_compare(BD_UNUSED void **state)
{
    nd_array *x = VECTOR_OF(ND_BOOL, 0, 0, 1, 1), *y = VECTOR_OF(ND_BOOL, 0, 1, 0, 1);
    assert_values(unary(ND_NOT, x), 1, 1, 0, 0);
    assert_values(binary(ND_AND, x, y), 0, 0, 0, 1);
    assert_values(binary(ND_XOR, x, y), 0, 1, 1, 0);
    assert_values(binary(ND_EQUAL, x, y), 1, 0, 0, 1);
}

static void strings_compare(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    nd_array words =
        nd_borrow((nd_string[]){{"a\0b", 3}, {"a\0c", 3}, {"a", 1}, {NULL, 0}}, ND_STRING, ND_SHAPE(4));
    assert_values(binary(ND_EQUAL, &words, KEEP(nd_slice, &words, 0)), 1, 0, 0, 0);
}

static nd_array *cast(const nd_array *x, nd_dtype dtype)
{
    nd_array *out = blank(dtype, &x->shape);
    OK(nd_cast(x, out, &ctx));
    return out;
}

static void casts_join_every_pair_of_types(BD_UNUSED void **state)
{
    for (nd_dtype from = ND_U8; from < ND_STRING; from++) {
        nd_array *x = cast(VECTOR(0, 1, 100), from);
        for (nd_dtype to = ND_U8; to < ND_STRING; to++)
            assert_values(cast(cast(x, to), ND_F64), 0, 1, 100);
        assert_values(cast(cast(x, ND_BOOL), ND_F32), 0, 1, 1);
    }
    assert_values(cast(VECTOR(-1.9, 1.9, NAN, 1e30, -1e30), ND_I64), -1, 1, 0, 0x1p63, -0x1p63);
    assert_values(cast(VECTOR_OF(ND_F64, 0x1.8p63), ND_U64), 0x1.8p63);
    assert_values(cast(VECTOR_OF(ND_I32, 200, -1), ND_I8), -56, -1);
    assert_values(cast(VECTOR(0.1, NAN, -0.0), ND_BOOL), 1, 1, 0);
    REFUSED(nd_cast(VECTOR(1), blank(ND_STRING, ND_SHAPE(1)), &ctx), "FP32 cannot be cast to BYTES");
}

static void narrow_floats_round_once_to_even(BD_UNUSED void **state)
{
    nd_array *x =
        VECTOR_OF(ND_F64, 1, -2, 65504, 65520, 0x1p-24, 0x1p-25, 0x1.002p0, 0x1.0020000001p0, 1e300);
    assert_memory_equal(visible(cast(x, ND_F16))->data,
                        ((uint16_t[]){0x3c00, 0xc000, 0x7bff, 0x7c00, 1, 0, 0x3c00, 0x3c01, 0x7c00}), 18);
    nd_array *wide = VECTOR(0x1.01p0, 0x1.03p0, FLT_MAX, NAN, 0x1p-133);
    assert_values(cast(cast(wide, ND_BF16), ND_F32), 1, 0x1.04p0, INFINITY, NAN, 0x1p-133);

    for (nd_dtype dtype = ND_F16; dtype <= ND_BF16; dtype++) {
        nd_array *finite = blank_on_host(dtype, ND_SHAPE(dtype == ND_F16 ? 0x7c00 : 0x7f80), ND_C);
        for (int64_t i = 0; i < nd_count(finite); i++)
            ((uint16_t *)finite->data)[i] = (uint16_t)i;
        check_same_bits(cast(cast(placed(finite), ND_F32), dtype), finite, HERE);
    }
}

static void the_strict_forms_broadcast_only_as_they_say(BD_UNUSED void **state)
{
    nd_array *x = counting(ND_F, ND_SHAPE(2, 3), 0), *out = blank(ND_F32, &x->shape),
             *row = VECTOR(10, 20, 30);
    OK(nd_scalar(ND_SUB, x, 1, out, &ctx));
    assert_values(out, -1, 0, 1, 2, 3, 4);
    OK(nd_pairwise(ND_MUL, x, out, out, &ctx));
    assert_values(out, 0, 0, 2, 6, 12, 20);
    OK(nd_each_row(ND_ADD, x, row, out, &ctx));
    assert_values(out, 10, 21, 32, 13, 24, 35);
    OK(nd_each_column(ND_ADD, x, reshaped(KEEP(nd_range, row, 0, 0, 2, 2), ND_SHAPE(2, 1)), out, &ctx));
    assert_values(out, 10, 11, 12, 33, 34, 35);

    REFUSED(nd_pairwise(ND_ADD, x, row, out, &ctx), "needs shape [2,3] here, not [3]");
    REFUSED(nd_scalar(ND_ADD, row, 1, out, &ctx), "needs shape [3]");
    REFUSED(nd_each_row(ND_ADD, x, VECTOR(1), out, &ctx), "row vector of length 3");
    REFUSED(nd_each_column(ND_ADD, x, row, out, &ctx), "column vector of length 2");
    REFUSED(nd_each_row(ND_ADD, row, row, row, &ctx), "needs a matrix");
}

static void bad_operands_are_refused(BD_UNUSED void **state)
{
    nd_array *x = VECTOR(1, 2, 3), *whole = VECTOR_OF(ND_I32, 1, 2, 3);
    REFUSED(nd_binary(ND_ADD, x, VECTOR(1, 2), x, &ctx), "[2] does not broadcast to [3]");
    REFUSED(nd_binary(ND_ADD, x, whole, x, &ctx), "add needs FP32 here, not INT32");
    REFUSED(nd_binary(ND_AND, x, x, x, &ctx), "and does not take FP32");
    REFUSED(nd_unary(ND_EXP, whole, whole, &ctx), "exp does not take INT32");
    REFUSED(nd_copy(x, whole, &ctx), "INT32");
    REFUSED(nd_copy(x, KEEP(nd_broadcast, x, ND_SHAPE(2, 3)), &ctx), "repeats its elements");
    assert_values(x, 1, 2, 3);
}

static void conditions_test_the_target_or_the_source(BD_UNUSED void **state)
{
    nd_array *x = VECTOR(1, 5, NAN, INFINITY, 9);
    OK(nd_replace_where(x, reshaped(VECTOR(0), ND_SCALAR), (nd_condition){ND_IF_LESS, 5}, &ctx));
    assert_values(x, 0, 5, NAN, INFINITY, 9);
    OK(nd_replace_where(x, VECTOR(1, 2, 3, 4, 5), (nd_condition){ND_IF_NAN}, &ctx));
    assert_values(x, 0, 5, 3, INFINITY, 9);
    OK(nd_assign_if(x, VECTOR(7, 6, NAN, 8, 0), (nd_condition){ND_IF_GREATER, 6}, &ctx));
    assert_values(x, 7, 5, 3, 8, 9);
    OK(nd_assign_if(x, VECTOR(-INFINITY, 0, NAN, 0, 0), (nd_condition){ND_IF_INFINITE}, &ctx));
    assert_values(x, -INFINITY, 5, 3, 8, 9);
    REFUSED(nd_replace_where(x, VECTOR(1), (nd_condition){ND_IF_NAN}, &ctx), "needs shape [5]");
    REFUSED(nd_assign_if(x, VECTOR(1), (nd_condition){ND_IF_NAN}, &ctx), "needs shape [5]");
}

static void overlap_behaves_as_if_the_inputs_were_copied(BD_UNUSED void **state)
{
    nd_array *line = counting(ND_C, ND_SHAPE(41), 0);
    OK(nd_scalar(ND_MUL, KEEP(nd_range, line, 0, 0, 40, 1), 1, KEEP(nd_range, line, 0, 1, 40, 1), &ctx));
    check_same_bits(KEEP(nd_range, line, 0, 1, 40, 1), counting(ND_C, ND_SHAPE(40), 0), HERE);

    nd_array *square = counting(ND_C, ND_SHAPE(2, 2), 1);
    OK(nd_copy(transposed(square), square, &ctx));
    assert_values(square, 1, 3, 2, 4);
    OK(nd_each_row(ND_SUB, square, KEEP(nd_slice, square, 0), square, &ctx));
    assert_values(square, 0, 0, 1, 1);
}

static void an_empty_array_takes_no_time_however_long_its_other_axes(BD_UNUSED void **state)
{
    nd_array *x = blank(ND_F32, ND_SHAPE(1000000000000, 0));
    OK(nd_binary(ND_ADD, x, VECTOR(1), x, &ctx));
    OK(nd_softmax_along(ND_SOFTMAX, x, 0, x, &ctx));
    assert_shape(reduced(ND_REDUCE_SUM, x, ND_AXIS(0)), 0);
    assert_shape(MAKE(nd_dup, x, ND_F), 1000000000000, 0);
}

static void large_work_is_tiled_and_shared_without_changing_a_bit(BD_UNUSED void **state)
{
    uint64_t seed = 4;
    for (int round = 0; round < 12; round++, release_kept()) {
        nd_shape shape = {
            3, {random_int(&seed, 1, 3), random_int(&seed, 100, 400), random_int(&seed, 100, 400)}};
        nd_array *x = random_view(&seed, ND_F32, &shape, -3, 3, NULL),
                 *out = random_view(&seed, ND_F32, &shape, 0, 1, NULL);
        nd_array *alone = unary(ND_TANH, x);
        OK(nd_workers_start(3, &err));
        OK(nd_copy(x, out, &ctx));
        check_same_bits(out, x, HERE);
        OK(nd_unary(ND_TANH, out, out, &ctx));
        nd_workers_stop();
        check_same_bits(out, alone, HERE);
        check_same_bits(unary(ND_TANH, MAKE(nd_dup, x, ND_C)), alone, HERE);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(unary_ops_match_their_formulas_with_the_same_bits_on_any_view),
        TEST(binary_ops_match_their_formulas_with_the_same_bits_however_they_broadcast),
        TEST(clip_and_where_broadcast_all_their_inputs),
        TEST(nan_and_infinity_follow_ieee),
        TEST(integers_wrap_and_never_trap),
        TEST(bools_compare),
        TEST(strings_compare),
        TEST(casts_join_every_pair_of_types),
        TEST(narrow_floats_round_once_to_even),
        TEST(the_strict_forms_broadcast_only_as_they_say),
        TEST(bad_operands_are_refused),
        TEST(conditions_test_the_target_or_the_source),
        TEST(overlap_behaves_as_if_the_inputs_were_copied),
        TEST(an_empty_array_takes_no_time_however_long_its_other_axes),
        TEST(large_work_is_tiled_and_shared_without_changing_a_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
