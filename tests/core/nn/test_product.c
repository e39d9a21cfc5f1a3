#include "core/nn/matmul/matmul.h"

#include "support.h"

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
    BD_AUTO(nd_packed) packed = NULL;
    assert_ok(nd_packed_new(&w, &packing, &packed, &err), err);

    assert_ok(nd_matmul_packed(packed, &x, &given, &out, ND_HOST(&err)), err);

    round_as_multiplied(&x, &stored, depth, columns);
    for (int64_t i = 0; i < rows * columns; i++) {
        const float *row = floats(&x) + i / columns * depth;
        const float *column = floats(&w) + i % columns * w.strides[1];
        double sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += (double)row[k] * column[k * w.strides[0]];
        assert_close(floats(&out)[i], finished(&epilogue, i, sum), 1e-6 + 1e-7 * (double)depth);
    }
}

static void every_tile_shape_matches_a_double_reference(BD_UNUSED void **state)
{
    for (int64_t rows = 0; rows <= 14; rows++)
        for (int64_t columns = 0; columns < 300; columns += between(1, 10 + columns / 3))
            check_product(rows, between(0, 21), columns);
}

static void deeper_rows_of_any_length_match_a_double_reference(BD_UNUSED void **state)
{
    for (int64_t depth = 31; depth < 100; depth++)
        check_product(between(1, 70), depth, between(31, 140));
}

static void several_passes_and_blocks_match_a_double_reference(BD_UNUSED void **state)
{
    check_product(1, 2100, 131);
    check_product(7, 513, 37);
    check_product(205, 1100, 19);
    check_product(1000, 5, 33);
    check_product(33, 1024, 290);
}

static void a_row_has_the_same_bits_in_any_batch_and_on_any_threads(BD_UNUSED void **state)
{
    const int64_t sizes[][3] = {{61, 600, 150}, {400, 130, 47}};
    for (size_t i = 0; i < BD_COUNT(sizes); i++) {
        GUARDED x = noise(ND_F32, ND_SHAPE(sizes[i][0], sizes[i][1]));
        GUARDED w = noise(ND_F32, ND_SHAPE(sizes[i][1], sizes[i][2]));
        GUARDED bias = noise(ND_F32, ND_SHAPE(sizes[i][2]));
        GUARDED together = blank(ND_F32, ND_SHAPE(sizes[i][0], sizes[i][2]));
        GUARDED apart = blank(ND_F32, &together.shape);
        nd_epilogue epilogue = {&bias, .activation = {ND_ACT_GELU}};
        BD_AUTO(nd_packed) packed = NULL;
        assert_ok(nd_packed_new(&w, &packing, &packed, &err), err);

        assert_ok_on_workers(nd_matmul_packed(packed, &x, &epilogue, &together, ND_HOST(&err)));
        for (int64_t row = 0, count = 1; row < sizes[i][0]; row += count++) {
            nd_array some = part_of(&x, row, BD_MIN(count, sizes[i][0] - row));
            nd_array out = part_of(&apart, row, some.shape.dims[0]);
            assert_ok(nd_matmul_packed(packed, &some, &epilogue, &out, ND_HOST(&err)), err);
        }

        assert_same_bits(&together, &apart);
    }
}

static void nan_survives_every_activation_and_stays_in_its_row(BD_UNUSED void **state)
{
    GUARDED x = noise(ND_F32, ND_SHAPE(3, 37));
    GUARDED w = noise(ND_F32, ND_SHAPE(37, 35));
    GUARDED out = blank(ND_F32, ND_SHAPE(3, 35));
    floats(&x)[37] = NAN; /* where a product that read past the first row would find it */
    BD_AUTO(nd_packed) packed = NULL;
    assert_ok(nd_packed_new(&w, &packing, &packed, &err), err);
    for (nd_activation_kind kind = ND_ACT_NONE; kind <= ND_ACT_HARD_SWISH; kind++) {
        assert_ok(
            nd_matmul_packed(packed, &x, &(nd_epilogue){.activation = {kind, 1, 2}}, &out, ND_HOST(&err)),
            err);

        for (int i = 0; i < 3 * 35; i++)
            assert_int_equal(!!isnan(floats(&out)[i]), i / 35 == 1);
    }
}

static void shapes_that_do_not_fit_are_refused(BD_UNUSED void **state)
{
    GUARDED square = noise(ND_F32, ND_SHAPE(4, 4));
    GUARDED wide = noise(ND_F32, ND_SHAPE(4, 5));
    nd_array transposed = swapped(square, 0, 1);
    BD_AUTO(nd_packed) packed = NULL;
    assert_ok(nd_packed_new(&wide, &packing, &packed, &err), err);

    assert_fails(nd_matmul_packed(packed, &wide, &(nd_epilogue){0}, &wide, ND_HOST(&err)), err, BD_INVALID,
                 "[4,5] times weights [4,5]");
    assert_fails(nd_matmul_packed(packed, &transposed, &(nd_epilogue){0}, &wide, ND_HOST(&err)), err,
                 BD_INVALID, "dense");
    assert_fails(nd_matmul_packed(packed, &square, &(nd_epilogue){&square}, &wide, ND_HOST(&err)), err,
                 BD_INVALID, "the bias");
}

static void check_computed_product(int64_t rows, int64_t depth, int64_t columns)
{
    bool transposed = between(0, 1);
    int64_t lefts = between(1, 2);
    GUARDED stored = noise(ND_F32, transposed ? ND_SHAPE(2, columns, depth) : ND_SHAPE(2, depth, columns));
    nd_array b = transposed ? swapped(stored, 1, 2) : stored;
    GUARDED a = noise(ND_F32, ND_SHAPE(lefts, rows, depth));
    GUARDED out = blank(ND_F32, ND_SHAPE(2, rows, columns));
    GUARDED shared = blank(ND_F32, &out.shape);

    assert_ok(nd_matmul_computed(&a, &b, &out, ND_HOST(&err)), err);
    assert_ok_on_workers(nd_matmul_computed(&a, &b, &shared, ND_HOST(&err)));

    assert_same_bits(&shared, &out);
    for (int64_t i = 0; i < nd_count(&out); i += between(1, 7)) {
        const float *row = floats(&a) + i / columns % (lefts * rows) * depth;
        const float *column = floats(&b) + i / columns / rows * b.strides[0] + i % columns * b.strides[2];
        double sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += (double)row[k] * column[k * b.strides[1]];
        assert_true(fabs(floats(&out)[i] - sum) < 1e-4);
    }
}

static void computed_operands_match_a_double_reference_on_any_threads(BD_UNUSED void **state)
{
    for (int i = 0; i < 20; i++)
        check_computed_product(between(4, 20), between(1, 40), between(8, 140));
    check_computed_product(301, 9, 131);
    check_computed_product(5, 801, 70);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_shape_matches_a_double_reference),
        cmocka_unit_test(several_passes_and_blocks_match_a_double_reference),
        cmocka_unit_test(a_row_has_the_same_bits_in_any_batch_and_on_any_threads),
        cmocka_unit_test(nan_survives_every_activation_and_stays_in_its_row),
        cmocka_unit_test(shapes_that_do_not_fit_are_refused),
        cmocka_unit_test(computed_operands_match_a_double_reference_on_any_threads),
        BF16_TEST(nan_survives_every_activation_and_stays_in_its_row),
        BF16_TEST(deeper_rows_of_any_length_match_a_double_reference),
        BF16_TEST(several_passes_and_blocks_match_a_double_reference),
        BF16_TEST(a_row_has_the_same_bits_in_any_batch_and_on_any_threads),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
