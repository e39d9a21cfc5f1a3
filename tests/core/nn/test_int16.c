/* Products and convolutions under ND_PRECISION_INT16. Where that would not gain they are float32, and pass
 * the same tests. */
#include "core/nn/conv/conv.h"
#include "core/nn/matmul/matmul.h"

#include "support.h"

static const double BOUND = 1e-3;

static void multiply(const nd_array *x, const nd_array *w, const nd_epilogue *epilogue, bool is_hidden,
                     const nd_array *out)
{
    BD_AUTO(nd_packed) packed = NULL;
    assert_ok(nd_packed_new(w, &(nd_pack_options){ND_PRECISION_INT16, .is_hidden = is_hidden}, &packed, &err),
              err);
    assert_ok(nd_matmul_packed(packed, x, epilogue, out, ND_HOST(&err)), err);
}

static double exact_sum(const nd_array *x, const nd_array *w, int64_t row, int64_t column)
{
    double sum = 0;
    for (int64_t k = 0, depth = x->shape.dims[1]; k < depth; k++)
        sum += (double)floats(x)[row * depth + k] * floats(w)[k * w->strides[0] + column * w->strides[1]];
    return sum;
}

/* Each result is held to the largest of its own row. Returns the worst error, as a share of that. */
static double check_each_row(const nd_array *x, const nd_array *w, const nd_array *bias, bool is_hidden)
{
    int64_t columns = w->shape.dims[1];
    GUARDED out = blank(ND_F32, ND_SHAPE(x->shape.dims[0], columns));
    nd_epilogue epilogue = {bias};
    multiply(x, w, &epilogue, is_hidden, &out);
    double worst = 0;
    for (int64_t row = 0; row < x->shape.dims[0]; row++) {
        double largest = 1e-40, error = 0;
        for (int64_t column = 0; column < columns; column++) {
            double expected = finished(&epilogue, column, exact_sum(x, w, row, column));
            float found = floats(&out)[row * columns + column];
            assert_int_equal(!!isnan(found), !!isnan(expected));
            if (isinf(expected) || isinf(found)) {
                assert_true(found == expected);
            } else if (!isnan(expected)) {
                largest = fmax(largest, fabs(expected));
                error = fmax(error, fabs(found - expected));
            }
        }
        worst = fmax(worst, error / largest);
    }
    assert_close(worst, 0, BOUND);
    return worst;
}

static void check_product(int64_t rows, int64_t depth, int64_t columns)
{
    bool transposed = between(0, 1);
    GUARDED stored = noise(ND_F32, transposed ? ND_SHAPE(columns, depth) : ND_SHAPE(depth, columns));
    nd_array w = transposed ? swapped(stored, 0, 1) : stored;
    GUARDED x = noise(ND_F32, ND_SHAPE(rows, depth));
    GUARDED bias = noise(ND_F32, ND_SHAPE(columns));
    GUARDED residual = noise(ND_F32, ND_SHAPE(rows, columns));
    GUARDED out = blank(ND_F32, &residual.shape);
    nd_epilogue epilogue = random_epilogue(&bias, &residual);
    nd_epilogue given = between(0, 1) ? in_place(epilogue, &out) : epilogue;

    multiply(&x, &w, &given, between(0, 1), &out);

    for (int64_t i = 0; i < rows * columns; i++)
        assert_close(floats(&out)[i], finished(&epilogue, i, exact_sum(&x, &w, i / columns, i % columns)),
                     BOUND * sqrt((double)depth) / 3);
}

static void any_shape_and_epilogue_match_a_double_reference(BD_UNUSED void **state)
{
    for (int64_t rows = 0; rows <= 13; rows++)
        for (int64_t columns = 100; columns < 330; columns += between(30, 70))
            check_product(rows, between(110, 200), columns);
    check_product(2, 2101, 181);
    check_product(205, 257, 90);
    check_product(13, 1024, 290);
}

static void rows_are_rounded_only_where_that_gains(BD_UNUSED void **state)
{
    GUARDED x = noise(ND_F32, ND_SHAPE(9, 200));
    GUARDED wide = noise(ND_F32, ND_SHAPE(200, 256));
    GUARDED narrow = noise(ND_F32, ND_SHAPE(200, 10));

    for (int is_hidden = 0; is_hidden < 2; is_hidden++) {
        assert_int_equal(check_each_row(&x, &wide, NULL, is_hidden) > 1e-5,
                         nd_precision_is_available(ND_PRECISION_INT16));
        assert_true(check_each_row(&x, &narrow, NULL, is_hidden) < 1e-5);
    }
}

/* A row that is parallel to a column has the largest sum that there can be. */
static void the_largest_sums_do_not_overflow(BD_UNUSED void **state)
{
    GUARDED w = noise(ND_F32, ND_SHAPE(256, 96));
    GUARDED x = blank(ND_F32, ND_SHAPE(96, 256));
    for (int64_t i = 0; i < nd_count(&w); i++)
        floats(&x)[i % 96 * 256 + i / 96] = floats(&w)[i] = copysignf(1, floats(&w)[i]);

    check_each_row(&x, &w, NULL, true);
}

static const float ODD_VALUES[] = {INFINITY, -INFINITY, NAN, 1e37F, -1e20F, 1e10F, 1};
static const float ODD_SCALES[] = {1e-39F, 1e-30F, 1e-20F, 1e-12F, 1e-10F, 1e17F, 1e30F, 0};

/* In the odd rows: one odd value among ordinary ones, or among zeros, or a whole row of an odd size. */
static void spoil_odd_rows(const nd_array *x)
{
    int64_t depth = x->shape.dims[1];
    for (size_t n = 0; (int64_t)(2 * n + 1) < x->shape.dims[0]; n++) {
        float *row = floats(x) + (int64_t)(2 * n + 1) * depth;
        float scale = n % 3 == 0 ? ODD_SCALES[n / 3 % BD_COUNT(ODD_SCALES)] : n % 3 == 1 ? 1 : 0;
        for (int64_t k = 0; k < depth; k++)
            row[k] *= scale;
        if (n % 3)
            row[between(0, depth - 1)] = ODD_VALUES[n / 3 % BD_COUNT(ODD_VALUES)];
    }
}

static void odd_rows_get_right_answers_and_leave_their_neighbours_alone(BD_UNUSED void **state)
{
    for (int is_hidden = 0; is_hidden < 2; is_hidden++) {
        GUARDED x = noise(ND_F32, ND_SHAPE(48, 171));
        GUARDED w = noise(ND_F32, ND_SHAPE(171, 230));
        GUARDED before = blank(ND_F32, ND_SHAPE(48, 230));
        GUARDED after = blank(ND_F32, &before.shape);
        for (int64_t i = 0; i < nd_count(&w); i += between(1, 40))
            floats(&w)[i] *= between(0, 1) ? 0 : 1e-12F; /* an infinity tells these apart */
        multiply(&x, &w, &(nd_epilogue){0}, is_hidden, &before);
        spoil_odd_rows(&x);

        multiply(&x, &w, &(nd_epilogue){0}, is_hidden, &after);

        check_each_row(&x, &w, NULL, is_hidden);
        for (int64_t row = 0; row < 48; row += 2) {
            nd_array was = part_of(&before, row, 1), is = part_of(&after, row, 1);
            assert_same_bits(&was, &is);
        }
    }
}

static void odd_weights_get_right_answers(BD_UNUSED void **state)
{
    GUARDED x = noise(ND_F32, ND_SHAPE(3, 130));
    for (size_t i = 0; i < BD_COUNT(ODD_VALUES) + BD_COUNT(ODD_SCALES); i++) {
        GUARDED w = noise(ND_F32, ND_SHAPE(130, 110));
        if (i < BD_COUNT(ODD_VALUES))
            floats(&w)[between(0, nd_count(&w) - 1)] = ODD_VALUES[i];
        for (int64_t k = 0; i >= BD_COUNT(ODD_VALUES) && k < nd_count(&w); k++)
            floats(&w)[k] *= ODD_SCALES[i - BD_COUNT(ODD_VALUES)];

        check_each_row(&x, &w, NULL, true);
    }
}

/* As a model has them that was trained on standardised features, and then took the scaler into its weights.
 */
static double check_unscaled_features(float offset, bool is_hidden)
{
    GUARDED x = noise(ND_F32, ND_SHAPE(20, 140));
    GUARDED w = noise(ND_F32, ND_SHAPE(140, 256));
    GUARDED bias = noise(ND_F32, ND_SHAPE(256));
    for (int64_t k = 0; k < 140; k++) {
        float unit = powf(10, random_float(&seed, -6, 6)), mean = k % 20 ? 0 : offset;
        for (int64_t row = 0; row < 20; row++)
            floats(&x)[row * 140 + k] = (floats(&x)[row * 140 + k] + mean) * unit;
        for (int64_t column = 0; column < 256; column++) {
            floats(&bias)[column] -= floats(&w)[k * 256 + column] * mean;
            floats(&w)[k * 256 + column] /= unit;
        }
    }
    return check_each_row(&x, &w, &bias, is_hidden);
}

static void features_of_unlike_scales_all_count(BD_UNUSED void **state)
{
    for (int is_hidden = 0; is_hidden < 2; is_hidden++)
        assert_int_equal(check_unscaled_features(0, is_hidden) > 1e-5,
                         nd_precision_is_available(ND_PRECISION_INT16));
}

static void features_far_from_zero_keep_their_digits(BD_UNUSED void **state)
{
    for (int power = 0; power < 10; power++)
        check_unscaled_features(ldexpf(1, power), false);
}

static void a_small_feature_that_has_outputs_to_itself_is_not_lost(BD_UNUSED void **state)
{
    GUARDED x = noise(ND_F32, ND_SHAPE(1, 256));
    GUARDED w = blank(ND_F32, ND_SHAPE(256, 256));
    GUARDED out = blank(ND_F32, &x.shape);
    for (int64_t i = 0; i < nd_count(&w); i++)
        floats(&w)[i] = i % 257 == 0;
    floats(&x)[3] = 1e9F;

    multiply(&x, &w, &(nd_epilogue){0}, false, &out);

    for (int64_t i = 0; i < 256; i++)
        assert_close(floats(&out)[i] / floats(&x)[i], 1, 1e-6);
}

static void a_row_has_the_same_bits_in_any_batch_and_on_any_threads(BD_UNUSED void **state)
{
    const int64_t sizes[][3] = {{41, 300, 400}, {200, 130, 263}};
    for (size_t i = 0; i < 2 * BD_COUNT(sizes); i++) {
        const int64_t *size = sizes[i / 2];
        GUARDED x = noise(ND_F32, ND_SHAPE(size[0], size[1]));
        GUARDED w = noise(ND_F32, ND_SHAPE(size[1], size[2]));
        GUARDED bias = noise(ND_F32, ND_SHAPE(size[2]));
        GUARDED together = blank(ND_F32, ND_SHAPE(size[0], size[2]));
        GUARDED apart = blank(ND_F32, &together.shape);
        nd_array first = part_of(&x, 0, 9);
        spoil_odd_rows(&first);
        nd_epilogue epilogue = {&bias, .activation = {ND_ACT_GELU}};
        BD_AUTO(nd_packed) packed = NULL;
        assert_ok(
            nd_packed_new(&w, &(nd_pack_options){ND_PRECISION_INT16, .is_hidden = i % 2}, &packed, &err),
            err);

        assert_ok_on_workers(nd_matmul_packed(packed, &x, &epilogue, &together, ND_HOST(&err)));
        for (int64_t row = 0, count = 1; row < size[0]; row += count++) {
            nd_array some = part_of(&x, row, BD_MIN(count, size[0] - row));
            nd_array out = part_of(&apart, row, some.shape.dims[0]);
            assert_ok(nd_matmul_packed(packed, &some, &epilogue, &out, ND_HOST(&err)), err);
        }

        assert_same_bits(&together, &apart);
    }
}

static void convolve(const nd_array *x, const nd_array *w, const nd_window *window, nd_precision precision,
                     const nd_array *out)
{
    BD_AUTO(nd_conv) conv = NULL;
    assert_ok(nd_conv_new(w, window, 1, &(nd_pack_options){precision, .is_hidden = true}, &conv, &err), err);
    assert_ok(nd_conv_run(conv, x, &(nd_pads){{1, 1}, {1, 1}}, &(nd_epilogue){0}, out, ND_HOST(&err)), err);
}

static void convolutions_match_float32_and_keep_a_nan_in_its_windows(BD_UNUSED void **state)
{
    for (int round = 0; round < 16; round++) {
        nd_window window = {.size = {3, 3}, .stride = {1, 1}, .dilation = {1, 1}};
        int64_t size[2], channels = between(20, 150), filters = between(100, 160);
        for (int axis = 0; axis < 2; axis++) {
            if (round % 4) {
                window.size[axis] = between(1, 3);
                window.stride[axis] = between(1, 2);
                window.dilation[axis] = between(1, 2);
            }
            size[axis] = (8 - (window.size[axis] - 1) * window.dilation[axis]) / window.stride[axis] + 1;
        }
        GUARDED x = noise(ND_F32, ND_SHAPE(1, 7, 7, channels));
        GUARDED w = noise(ND_F32, ND_SHAPE(filters, channels, window.size[0], window.size[1]));
        GUARDED expected = blank(ND_F32, ND_SHAPE(1, size[0], size[1], filters));
        GUARDED found = blank(ND_F32, &expected.shape);
        floats(&x)[between(0, nd_count(&x) - 1)] = NAN;
        convolve(&x, &w, &window, ND_PRECISION_FP32, &expected);

        convolve(&x, &w, &window, ND_PRECISION_INT16, &found);

        double usual = sqrt((double)(channels * window.size[0] * window.size[1])) / 3;
        for (int64_t i = 0; i < nd_count(&found); i++) {
            assert_int_equal(!!isnan(floats(&found)[i]), !!isnan(floats(&expected)[i]));
            if (!isnan(floats(&expected)[i]))
                assert_close(floats(&found)[i] - floats(&expected)[i], 0, 3 * BOUND * usual);
        }
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_shape_and_epilogue_match_a_double_reference),
        cmocka_unit_test(rows_are_rounded_only_where_that_gains),
        cmocka_unit_test(the_largest_sums_do_not_overflow),
        cmocka_unit_test(odd_rows_get_right_answers_and_leave_their_neighbours_alone),
        cmocka_unit_test(odd_weights_get_right_answers),
        cmocka_unit_test(features_of_unlike_scales_all_count),
        cmocka_unit_test(features_far_from_zero_keep_their_digits),
        cmocka_unit_test(a_small_feature_that_has_outputs_to_itself_is_not_lost),
        cmocka_unit_test(a_row_has_the_same_bits_in_any_batch_and_on_any_threads),
        cmocka_unit_test(convolutions_match_float32_and_keep_a_nan_in_its_windows),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
