#include "core/nn/conv/conv.h"
#include "core/nn/quantize/quantize.h"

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

        assert_ok(nd_quantize(&x, q, &out, ND_HOST(&err)), err);

        for (int64_t i = 0; i < count; i++)
            assert_int_equal(integer(&out, i), quantized(floats(&x)[i], q, out.dtype));
    }
}

static double rounded(double x, nd_quantization q)
{
    return nd_rounds(q) ? (double)(quantized((float)x, q, ND_U8) - q.zero_point) * q.scale : x;
}

static void rounding_gives_the_real_value_of_the_nearest_byte(BD_UNUSED void **state)
{
    const float edges[] = {0.5F, 1.5F, -2.5F, 1e30F, -INFINITY, INFINITY};
    for (int64_t count = 1; count < 200000; count += 1 + count / 4) {
        GUARDED x = noise(ND_F32, ND_SHAPE(count));
        GUARDED out = blank(ND_F32, &x.shape);
        nd_quantization q = random_quantization(ND_U8);
        floats(&x)[between(0, count - 1)] = edges[count % (int64_t)BD_COUNT(edges)] * q.scale;

        assert_ok_on_workers(nd_round_to(&x, q, &out, ND_HOST(&err)));

        for (int64_t i = 0; i < count; i++)
            assert_close(floats(&out)[i], (float)rounded(floats(&x)[i], q), 0);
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

/* Half of the time a few stay large, as in trained weights, which then need patches. */
static void keep_seven_bits(const nd_array *w)
{
    bool has_outliers = between(0, 1);
    for (int64_t i = 0; i < nd_count(w); i++)
        if (!has_outliers || between(0, 40))
            ((uint8_t *)w->data)[i] = (uint8_t)(between(-64, 64) + (w->dtype == ND_U8 ? 128 : 0));
}

static void check_product(int64_t rows, int64_t depth, int64_t columns, bool seven_bits)
{
    GUARDED x = noise(between(0, 2) ? random_byte_type() : ND_F32, ND_SHAPE(rows, depth));
    GUARDED stored = noise(random_byte_type(), ND_SHAPE(columns, depth));
    nd_array w = swapped(stored, 0, 1);
    if (seven_bits)
        keep_seven_bits(&w);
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
    BD_AUTO(nd_packed) packed = NULL;
    nd_pack_options options = {.zero_points = has_zero_points ? &zero_points : NULL, .scales = &scales};
    assert_ok(nd_packed_new(&w, &options, &packed, &err), err);

    assert_ok(nd_matmul_int8(packed, &x, by_row, count, NULL, &sums, ND_HOST(&err)), err);
    assert_ok_on_workers(nd_matmul_int8(packed, &x, by_row, count, &given, &reals, ND_HOST(&err)));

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
        check_product(48, 2100, 64, seven_bits);
        for (int64_t rows = 9; rows < 70; rows += between(1, 4))
            check_product(rows, between(28, 200), between(1, 100), seven_bits);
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
        BD_AUTO(nd_packed) packed = NULL;
        assert_ok(nd_packed_new(&w, &packing, &packed, &err), err);

        assert_ok(nd_matmul_int8(packed, &x, &(nd_quantization){1, 0}, 1, NULL, &out, ND_HOST(&err)), err);

        assert_int_equal(*(const int32_t *)out.data, 255 * (pairs[which][0] + pairs[which][1]) * 1500);
    }
}

typedef struct convolution {
    nd_shape x, out;
    nd_window window;
    nd_pads pads;
} convolution;

static convolution random_convolution(int64_t channels, int64_t out_channels)
{
    convolution c = {*ND_SHAPE(between(1, 3), 0, 0, channels)};
    c.out = *ND_SHAPE(c.x.dims[0], 0, 0, out_channels);
    bool is_pointwise = between(0, 4) == 0;
    for (int axis = 0; axis < 2; axis++) {
        c.window.size[axis] = is_pointwise ? 1 : between(1, 5);
        c.window.stride[axis] = is_pointwise ? 1 : between(1, 3);
        c.window.dilation[axis] = axis == 0 || channels % 4 == 0 ? between(1, 2) : 1;
        c.pads.before[axis] = is_pointwise ? 0 : between(0, 3);
        int64_t room = between(0, 9);
        c.x.dims[1 + axis] = (c.window.size[axis] - 1) * c.window.dilation[axis] + 1 + room;
        room += c.pads.before[axis] + (is_pointwise ? 0 : between(0, 3));
        c.out.dims[1 + axis] = room / c.window.stride[axis] + 1;
    }
    return c;
}

static int64_t exact_window_sum(const convolution *c, const nd_array *x, nd_quantization q, const nd_array *w,
                                int64_t index, int32_t zero_point)
{
    const int64_t *from = c->x.dims, *to = c->out.dims;
    int64_t position = index / to[3];
    int64_t taps = c->window.size[0] * c->window.size[1];
    int64_t sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t down = position / to[2] % to[1] * c->window.stride[0] - c->pads.before[0] +
                       tap / c->window.size[1] * c->window.dilation[0];
        int64_t across = position % to[2] * c->window.stride[1] - c->pads.before[1] +
                         tap % c->window.size[1] * c->window.dilation[1];
        if (down < 0 || down >= from[1] || across < 0 || across >= from[2])
            continue;
        const float *pixel =
            floats(x) + ((position / to[2] / to[1] * from[1] + down) * from[2] + across) * from[3];
        for (int64_t i = 0; i < from[3]; i++)
            sum += (int64_t)(quantized(pixel[i], q, ND_U8) - q.zero_point) *
                   (integer(w, (index % to[3] * from[3] + i) * taps + tap) - zero_point);
    }
    return sum;
}

static nd_quantization maybe_rounding(float scale)
{
    return (nd_quantization){between(0, 2) ? 0 : scale, (int32_t)between(0, 255)};
}

/* All is in multiples of powers of two, so that floats hold each step exactly and a sum that is off by 1
 * shows. */
static void check_convolution(convolution c)
{
    GUARDED x = noise(ND_F32, &c.x);
    GUARDED w =
        noise(random_byte_type(), ND_SHAPE(c.out.dims[3], c.x.dims[3], c.window.size[0], c.window.size[1]));
    if (between(0, 1))
        keep_seven_bits(&w);
    GUARDED zero_points = noise(w.dtype, ND_SHAPE(c.out.dims[3]));
    GUARDED bias = noise(ND_F32, &zero_points.shape);
    GUARDED residual = noise(ND_F32, &c.out);
    GUARDED out = blank(ND_F32, &c.out);
    assert_ok(nd_round_to(&bias, (nd_quantization){0x1p-7F, 128}, &bias, ND_HOST(&err)), err);
    assert_ok(nd_round_to(&residual, (nd_quantization){0x1p-7F, 128}, &residual, ND_HOST(&err)), err);
    bool has_zero_points = between(0, 1);
    nd_int8_layer layer = {{0x1p-7F, (int32_t)between(64, 192)}, &bias, maybe_rounding(8)};
    nd_epilogue epilogue = {
        &bias, &residual, {ND_ACT_LEAKY_RELU, 0.25F, 0, maybe_rounding(4), maybe_rounding(16)}};
    BD_AUTO(nd_conv) conv = NULL;
    nd_pack_options options = {.zero_points = has_zero_points ? &zero_points : NULL};
    assert_ok(nd_conv_new(&w, &c.window, 1, &options, &conv, &err), err);

    assert_ok_on_workers(nd_conv_run_int8(conv, &x, &c.pads, &layer, &epilogue, &out, ND_HOST(&err)));

    for (int64_t i = 0; i < nd_count(&out); i++) {
        int64_t column = i % c.out.dims[3];
        int64_t sum =
            exact_window_sum(&c, &x, layer.input, &w, i, has_zero_points ? integer(&zero_points, column) : 0);
        double real = rounded((double)sum * layer.input.scale + floats(&bias)[column], layer.rounding);
        real = rounded(real + floats(&bias)[column] + floats(&residual)[i], epilogue.activation.before);
        assert_close(floats(&out)[i],
                     rounded(activated(epilogue.activation, real), epilogue.activation.after), 0);
    }
}

/* If `wanted`, bytes on a grid, to which the floats are rounded too; otherwise a copy of the floats. */
static nd_array stand_in(const nd_array *a, nd_quantization grid, bool wanted)
{
    nd_array other = blank(wanted ? ND_U8 : ND_F32, &a->shape);
    assert_ok(nd_round_to(a, grid, a, ND_HOST(&err)), err);
    assert_ok(wanted ? nd_quantize(a, grid, &other, ND_HOST(&err))
                     : nd_round_to(a, grid, &other, ND_HOST(&err)),
              err);
    return other;
}

static void check_bytes_against_floats(convolution c)
{
    GUARDED x = noise(ND_F32, &c.x);
    GUARDED w = noise(ND_I8, ND_SHAPE(c.out.dims[3], c.x.dims[3], c.window.size[0], c.window.size[1]));
    if (between(0, 1))
        keep_seven_bits(&w);
    GUARDED zero_points = noise(ND_I8, ND_SHAPE(c.out.dims[3]));
    GUARDED bias = noise(ND_F32, &zero_points.shape);
    GUARDED residual = noise(ND_F32, &c.out);
    GUARDED reals = blank(ND_F32, &c.out);
    assert_ok(nd_round_to(&bias, (nd_quantization){0x1p-7F, 128}, &bias, ND_HOST(&err)), err);
    nd_quantization last = {0x1p-6F, (int32_t)between(0, 255)};
    nd_int8_layer layer = {{0x1p-7F, (int32_t)between(64, 192)},
                           &bias,
                           between(0, 3) ? (nd_quantization){between(0, 1) ? 0x1p-5F : 0, 101} : last,
                           {0x1p-7F, (int32_t)between(0, 255)}};
    nd_epilogue epilogue = {
        between(0, 3) ? NULL : &bias,
        between(0, 1) ? &residual : NULL,
        {(nd_activation_kind)between(ND_ACT_NONE, ND_ACT_CLIP), -0.3F, 1.1F, .after = last}};
    GUARDED given_x = stand_in(&x, layer.input, between(0, 3));
    GUARDED given_residual = stand_in(&residual, layer.residual, between(0, 3));
    GUARDED out = blank(between(0, 3) ? ND_U8 : ND_F32, &c.out);
    nd_epilogue given = {epilogue.bias, epilogue.residual ? &given_residual : NULL, epilogue.activation};
    nd_array scale = nd_borrow(&(float){0x1p-8F}, ND_F32, ND_SCALAR);
    BD_AUTO(nd_conv) conv = NULL;
    nd_pack_options options = {.zero_points = between(0, 3) ? NULL : &zero_points, .scales = &scale};
    assert_ok(nd_conv_new(&w, &c.window, 1, &options, &conv, &err), err);

    assert_ok_on_workers(nd_conv_run_int8(conv, &given_x, &c.pads, &layer, &given, &out, ND_HOST(&err)));

    assert_ok(nd_conv_run_int8(conv, &x, &c.pads, &layer, &epilogue, &reals, ND_HOST(&err)), err);
    GUARDED expected = stand_in(&reals, last, out.dtype == ND_U8);
    assert_same_bits(&out, &expected);
}

static void bytes_in_and_out_stand_for_the_same_reals(BD_UNUSED void **state)
{
    for (int round = 0; round < 200; round++)
        check_bytes_against_floats(random_convolution(between(0, 1) ? 4 : between(1, 9), between(1, 90)));
    const nd_window window = {{1, 1}, {2, 2}, {1, 1}};
    for (int round = 0; round < 4; round++) /* read in place, in several blocks and chunks */
        check_bytes_against_floats((convolution){*ND_SHAPE(2, 21, 21, 8), *ND_SHAPE(2, 11, 11, 300), window});
}

static void convolutions_are_exact_for_any_window(BD_UNUSED void **state)
{
    for (int round = 0; round < 100; round++)
        check_convolution(random_convolution(between(1, 12), between(1, 40)));
    const nd_window window = {{3, 3}, {1, 1}, {1, 1}};
    /* A pass that ends inside a run, several chunks of columns, and several blocks of rows. */
    check_convolution((convolution){*ND_SHAPE(1, 2, 2, 301), *ND_SHAPE(1, 2, 2, 9), window, {{1, 1}}});
    check_convolution((convolution){*ND_SHAPE(1, 4, 4, 5), *ND_SHAPE(1, 2, 2, 600), window});
    check_convolution((convolution){*ND_SHAPE(3, 14, 14, 3), *ND_SHAPE(3, 14, 14, 20), window, {{1, 1}}});
}

/* The same weights, with zeros between the groups, make one group. */
static void groups_read_only_their_own_channels(BD_UNUSED void **state)
{
    for (int round = 0; round < 60; round++) {
        int64_t groups = 4 * between(1, 3), own = between(1, 9),
                columns = between(0, 1) ? 8 << between(0, 2) : between(1, 24);
        convolution c = random_convolution(groups * own, groups * columns);
        const int64_t *size = c.window.size, filter = own * size[0] * size[1];
        GUARDED x = noise(between(0, 1) ? ND_U8 : ND_F32, &c.x);
        GUARDED w = noise(ND_I8, ND_SHAPE(groups * columns, own, size[0], size[1]));
        GUARDED whole = blank(ND_I8, ND_SHAPE(groups * columns, groups * own, size[0], size[1]));
        memset(whole.data, 0, bytes_of(&whole));
        for (int64_t column = 0; column < groups * columns; column++)
            memcpy((int8_t *)whole.data + (column * groups + column / columns) * filter,
                   (int8_t *)w.data + column * filter, (size_t)filter);
        GUARDED out = blank(between(0, 1) ? ND_U8 : ND_F32, &c.out);
        GUARDED expected = blank(out.dtype, &c.out);
        BD_AUTO(nd_conv) grouped = NULL;
        BD_AUTO(nd_conv) dense = NULL;
        assert_ok(nd_conv_new(&w, &c.window, groups, &packing, &grouped, &err), err);
        assert_ok(nd_conv_new(&whole, &c.window, 1, &packing, &dense, &err), err);
        nd_int8_layer layer = {{0x1p-7F, 120}};
        nd_epilogue epilogue = {.activation.after = {4, 128}};

        assert_ok_on_workers(nd_conv_run_int8(grouped, &x, &c.pads, &layer, &epilogue, &out, ND_HOST(&err)));

        assert_ok(nd_conv_run_int8(dense, &x, &c.pads, &layer, &epilogue, &expected, ND_HOST(&err)), err);
        assert_same_bits(&out, &expected);
    }
}

static void a_product_that_could_overflow_is_left_to_floats(BD_UNUSED void **state)
{
    assert_int_equal(nd_matmul_int8_pays(33025, 64), nd_isa_current() >= ND_ISA_AVX2);
    assert_false(nd_matmul_int8_pays(33026, 64));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantizing_rounds_to_even_and_saturates),
        cmocka_unit_test(rounding_gives_the_real_value_of_the_nearest_byte),
        cmocka_unit_test(the_chosen_range_holds_zero_and_every_number),
        cmocka_unit_test(products_are_exact_for_every_type_and_tile_shape),
        cmocka_unit_test(the_largest_products_do_not_saturate),
        cmocka_unit_test(convolutions_are_exact_for_any_window),
        cmocka_unit_test(bytes_in_and_out_stand_for_the_same_reals),
        cmocka_unit_test(groups_read_only_their_own_channels),
        cmocka_unit_test(a_product_that_could_overflow_is_left_to_floats),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
