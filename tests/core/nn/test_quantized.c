#include "core/nn/quantized.h"

#include "support.h"

static int32_t integer(const nd_array *a, int64_t at)
{
    return a->dtype == ND_U8 ? ((const uint8_t *)a->data)[at] : ((const int8_t *)a->data)[at];
}

static nd_dtype random_byte_type(void)
{
    return between(0, 1) ? ND_U8 : ND_I8;
}

static nd_quantization random_quantization(nd_dtype dtype)
{
    return (nd_quantization){random_float(&seed, 0.002F, 0.01F),
                             (int32_t)between(0, 255) - (dtype == ND_I8 ? 128 : 0)};
}

static int32_t quantized(float x, nd_quantization q, nd_dtype dtype)
{
    double lowest = dtype == ND_I8 ? -128 : 0;
    return (int32_t)clipped((double)nearbyintf(x / q.scale) + q.zero_point, lowest, lowest + 255);
}

static void quantizing_rounds_to_even_and_saturates(BD_UNUSED void **state)
{
    const float edges[] = {0.5F, 1.5F, -2.5F, 1e30F, -INFINITY, INFINITY};
    for (int64_t count = 1; count < 70; count++) {
        GUARDED x = noise(ND_F32, ND_SHAPE(count));
        GUARDED out = blank(random_byte_type(), &x.shape);
        nd_quantization q = {0x1p-8F, random_quantization(out.dtype).zero_point};
        floats(&x)[between(0, count - 1)] = edges[count % (int64_t)BD_COUNT(edges)] * q.scale;

        assert_ok(nd_quantize(&x, q, &out, &err), err);

        for (int64_t i = 0; i < count; i++)
            assert_int_equal(integer(&out, i), quantized(floats(&x)[i], q, out.dtype));
    }
}

static void the_chosen_range_holds_zero_and_every_number(BD_UNUSED void **state)
{
    const struct {
        float values[3];
        nd_quantization want;
    } cases[] = {{{-3, 2, NAN}, {5.0F / 255, 153}},
                 {{1, 4, 2}, {4.0F / 255, 0}},
                 {{-1, -4, -2}, {4.0F / 255, 255}},
                 {{0, 0, 0}, {1, 0}}};
    for (int64_t count = 3; count < 70; count++) {
        GUARDED x = blank(ND_F32, ND_SHAPE(count));
        size_t which = (size_t)count % BD_COUNT(cases);
        for (int64_t i = 0; i < count; i++)
            floats(&x)[i] = cases[which].values[2];
        memcpy(floats(&x) + between(0, count - 3), cases[which].values, sizeof cases[which].values);
        nd_quantization q = {0};

        assert_ok(nd_quantization_choose(&x, &q, &err), err);

        assert_close(q.scale, cases[which].want.scale, 0);
        assert_int_equal(q.zero_point, cases[which].want.zero_point);
    }
}

static int64_t exact_sum(const nd_array *row, nd_quantization q, const nd_array *w, int64_t column,
                         int32_t zero_point)
{
    int64_t sum = 0;
    for (int64_t k = 0; k < w->shape.dims[0]; k++) {
        int64_t value = row->dtype == ND_F32 ? quantized(floats(row)[k], q, ND_U8) : integer(row, k);
        sum += (value - q.zero_point) * (integer(w, k * w->strides[0] + column * w->strides[1]) - zero_point);
    }
    return sum;
}

static void check_product(int64_t rows, int64_t depth, int64_t columns, bool seven_bits)
{
    GUARDED x = noise(between(0, 2) ? random_byte_type() : ND_F32, ND_SHAPE(rows, depth));
    GUARDED stored = noise(random_byte_type(), ND_SHAPE(columns, depth));
    nd_array w = swapped(stored, 0, 1);
    if (seven_bits)
        for (int64_t i = 0; i < nd_count(&w); i++)
            ((uint8_t *)w.data)[i] = (uint8_t)(between(-64, 64) + (w.dtype == ND_U8 ? 128 : 0));
    GUARDED zero_points = noise(w.dtype, ND_SHAPE(between(0, 1) ? columns : 1));
    GUARDED scales = noise(ND_F32, ND_SHAPE(between(0, 1) ? columns : 1));
    GUARDED bias = noise(ND_F32, ND_SHAPE(columns));
    GUARDED residual = noise(ND_F32, ND_SHAPE(rows, columns));
    GUARDED sums = blank(ND_I32, &residual.shape);
    GUARDED reals = blank(ND_F32, &residual.shape);
    bool has_zero_points = between(0, 3);
    nd_quantization by_row[256];
    size_t count = between(0, 1) ? (size_t)rows : 1;
    for (size_t row = 0; row < count; row++)
        by_row[row] = random_quantization(x.dtype);
    nd_epilogue epilogue = random_epilogue(&bias, &residual);
    nd_epilogue given = in_place(epilogue, &reals);
    BD_AUTO(nd_packed_int8) packed = NULL;
    assert_ok(nd_packed_int8_new(&w, has_zero_points ? &zero_points : NULL, &scales, &packed, &err), err);

    assert_ok(nd_packed_int8_product(packed, &x, by_row, count, NULL, &sums, &err), err);
    assert_ok_on_workers(nd_packed_int8_product(packed, &x, by_row, count, &given, &reals, &err));

    for (int64_t i = 0; i < rows * columns; i++) {
        int64_t column = i % columns;
        nd_array row = part_of(&x, i / columns, 1);
        nd_quantization q = by_row[count > 1 ? i / columns : 0];
        int32_t zero_point = has_zero_points ? integer(&zero_points, column % nd_count(&zero_points)) : 0;
        int64_t sum = exact_sum(&row, q, &w, column, zero_point);
        double real = (double)sum * q.scale * floats(&scales)[column % nd_count(&scales)];
        assert_int_equal(((const int32_t *)sums.data)[i], sum);
        assert_close(floats(&reals)[i], finished(&epilogue, i, real), 1e-6 * (1 + fabs(real)));
    }
}

static void products_are_exact_for_every_type_and_tile_shape(BD_UNUSED void **state)
{
    for (int seven_bits = 0; seven_bits < 2; seven_bits++) {
        for (int64_t rows = 1; rows <= 8; rows++)
            for (int64_t columns = 1; columns < 300; columns += between(1, 20 + columns))
                check_product(rows, between(0, 40), columns, seven_bits);
        check_product(3, 2201, 21, seven_bits);
        check_product(200, 33, 70, seven_bits);
        check_product(30, 150, 600, seven_bits);
    }
}

static void the_largest_products_do_not_saturate(BD_UNUSED void **state)
{
    const int8_t pairs[][2] = {{-128, -128}, {127, 127}, {64, 64},   {64, 65},
                               {-64, -64},   {-1, -128}, {127, -128}};
    GUARDED x = blank(ND_U8, ND_SHAPE(1, 3000)); /* all 255 */
    GUARDED w = blank(ND_I8, ND_SHAPE(3000, 1));
    GUARDED out = blank(ND_I32, ND_SHAPE(1, 1));
    for (size_t which = 0; which < BD_COUNT(pairs); which++) {
        for (int i = 0; i < 3000; i++)
            ((int8_t *)w.data)[i] = pairs[which][i % 2];
        BD_AUTO(nd_packed_int8) packed = NULL;
        assert_ok(nd_packed_int8_new(&w, NULL, NULL, &packed, &err), err);

        assert_ok(nd_packed_int8_product(packed, &x, &(nd_quantization){1, 0}, 1, NULL, &out, &err), err);

        assert_int_equal(*(const int32_t *)out.data, 255 * (pairs[which][0] + pairs[which][1]) * 1500);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantizing_rounds_to_even_and_saturates),
        cmocka_unit_test(the_chosen_range_holds_zero_and_every_number),
        cmocka_unit_test(products_are_exact_for_every_type_and_tile_shape),
        cmocka_unit_test(the_largest_products_do_not_saturate),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
