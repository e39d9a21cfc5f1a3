/* Operations on bytes. Scales are powers of two, so that floats hold each step exactly and ties occur. */
#include <math.h>

#include "core/nn/bytes/bytes.h"
#include "core/nn/quantize/quantize.h"
#include "core/ops/copy.h"
#include "support.h"

static uint8_t *bytes(const nd_array *a)
{
    return a->data;
}

static nd_quantization random_grid(int least_power, int greatest_power)
{
    return (nd_quantization){ldexpf(1, (int)between(least_power, greatest_power)), (int32_t)between(0, 255)};
}

static nd_activation random_clip(nd_quantization grid)
{
    return (nd_activation){(nd_activation_kind)between(ND_ACT_NONE, ND_ACT_CLIP), -20.3F * grid.scale,
                           70.6F * grid.scale, .after = grid};
}

static int nearest_byte(nd_activation a, double real)
{
    return (int)clipped(nearbyint(activated(a, real) / a.after.scale) + a.after.zero_point, 0, 255);
}

static void a_table_maps_every_byte_at_every_length(BD_UNUSED void **state)
{
    for (int64_t count = 1; count < 200000; count += count < 140 ? 1 : count) {
        GUARDED table = noise(ND_U8, ND_SHAPE(ND_BYTE_VALUES));
        GUARDED x = noise(ND_U8, ND_SHAPE(count));
        GUARDED out = blank(ND_U8, &x.shape);

        assert_ok_on_workers(nd_look_up_bytes(&x, table.data, &out, ND_HOST(&err)));

        for (int64_t i = 0; i < count; i++)
            assert_int_equal(bytes(&out)[i], bytes(&table)[bytes(&x)[i]]);
        assert_ok(nd_look_up_bytes(&x, table.data, &x, ND_HOST(&err)), err);
        assert_same_bits(&x, &out);
    }
}

/* What an operand of the same rank stands for at an index of the result. */
static double real_at(nd_reals operand, const nd_shape *shape, int64_t index, double none)
{
    if (!operand.array)
        return none;
    int64_t at = 0;
    for (int axis = shape->rank - 1; axis >= 0; index /= shape->dims[axis--])
        at += index % shape->dims[axis] % operand.array->shape.dims[axis] * operand.array->strides[axis];
    return operand.array->dtype == ND_F32
               ? floats(operand.array)[at]
               : (bytes(operand.array)[at] - operand.grid.zero_point) * (double)operand.grid.scale;
}

static void check_arithmetic(const nd_shape *shape, const nd_shape *other)
{
    int64_t form = between(0, 2);
    GUARDED x = noise(ND_U8, shape);
    GUARDED factor = noise(form < 2 && between(0, 2) ? ND_U8 : ND_F32, other);
    GUARDED addend = noise(factor.dtype, other);
    GUARDED out = blank(ND_U8, shape);
    for (int i = 0; i < 2 && factor.dtype == ND_F32; i++)
        assert_ok(nd_round_to(i ? &factor : &addend, (nd_quantization){0x1p-7F, 128}, i ? &factor : &addend,
                              ND_HOST(&err)),
                  err);
    nd_byte_arithmetic a = {{&x, random_grid(-7, -5)},
                            {form != 0 ? &factor : NULL, random_grid(-7, -5)},
                            {form != 1 ? &addend : NULL, random_grid(-7, -5)},
                            between(0, 1) ? 1 : -1,
                            random_clip(random_grid(-6, -4))};
    assert_true(nd_byte_arithmetic_fits(&a, shape));

    assert_ok_on_workers(nd_byte_arithmetic_run(&a, &out, ND_HOST(&err)));

    for (int64_t i = 0; i < nd_count(&out); i++) {
        double real = real_at(a.x, shape, i, 0) * real_at(a.factor, shape, i, 1) +
                      a.sign * real_at(a.addend, shape, i, 0);
        assert_int_equal(bytes(&out)[i], nearest_byte(a.activation, real));
    }
    assert_ok(nd_byte_arithmetic_run(&a, &x, ND_HOST(&err)), err);
    assert_same_bits(&x, &out);
}

static void arithmetic_rounds_once_however_an_operand_repeats(BD_UNUSED void **state)
{
    for (int round = 0; round < 150; round++) {
        nd_shape shape = *ND_SHAPE(between(1, 3), between(1, 9), between(1, 80)), other = shape;
        for (int axis = 0; axis < shape.rank && round % 3; axis++)
            other.dims[axis] = between(0, 1) ? 1 : other.dims[axis];
        check_arithmetic(&shape, &other);
    }
    check_arithmetic(ND_SHAPE(2, 3000, 24), ND_SHAPE(2, 1, 24));  /* several pieces of rows */
    check_arithmetic(ND_SHAPE(2, 3, 4100), ND_SHAPE(1, 1, 4100)); /* and of columns */
}

static void arithmetic_refuses_operands_that_repeat_in_more_ways(BD_UNUSED void **state)
{
    nd_array x = nd_borrow(NULL, ND_U8, ND_SHAPE(2, 3, 4, 5)),
             other = nd_borrow(NULL, ND_U8, ND_SHAPE(2, 1, 4, 1));

    assert_false(nd_byte_arithmetic_fits(&(nd_byte_arithmetic){{&x}, {&other}}, &x.shape));
    assert_false(nd_byte_arithmetic_fits(&(nd_byte_arithmetic){{&other}, {&x}}, &x.shape));
}

static void a_mean_counts_every_pixel(BD_UNUSED void **state)
{
    for (int round = 0; round < 40; round++) {
        int64_t pixels = round == 0 ? 5000 : between(1, 300),
                channels = between(1, round % 4 == 1 ? 600 : 70);
        GUARDED x = noise(ND_U8, ND_SHAPE(2, pixels, channels));
        GUARDED out = blank(ND_F32, ND_SHAPE(2, channels));
        memset(x.data, UINT8_MAX, round % 5 ? 0 : bytes_of(&x) / 2);
        nd_quantization grid = random_grid(-7, 0);

        assert_ok_on_workers(nd_mean_of_bytes(&x, grid, &out, ND_HOST(&err)));

        for (int64_t i = 0; i < 2 * channels; i++) {
            int64_t sum = 0;
            for (int64_t pixel = 0; pixel < pixels; pixel++)
                sum += bytes(&x)[(i / channels * pixels + pixel) * channels + i % channels] - grid.zero_point;
            assert_close(floats(&out)[i], (float)sum * grid.scale / (float)pixels, 0);
        }
    }
}

static void a_transpose_moves_every_byte(BD_UNUSED void **state)
{
    for (int round = 0; round < 200; round++) {
        int64_t rows = between(1, round % 2 ? 5 : 40), columns = between(1, round % 10 ? 40 : 3000);
        GUARDED x = noise(ND_U8, ND_SHAPE(2, rows, columns));
        GUARDED out = blank(ND_U8, ND_SHAPE(2, columns, rows));
        nd_array view = swapped(x, 1, 2);

        assert_ok(nd_copy(&view, &out, ND_HOST(&err)), err);

        for (int64_t i = 0, size = rows * columns; i < 2 * size; i++)
            assert_int_equal(bytes(&out)[i],
                             bytes(&x)[i / size * size + i % rows * columns + i % size / rows]);
    }
}

static double filtered(const nd_filter_source *s, const nd_array *x, const nd_pads *pads, const nd_shape *out,
                       int64_t index)
{
    const int64_t *from = x->shape.dims, *to = out->dims, *size = s->window.size;
    int64_t channel = index % to[3], position = index / to[3], sum = 0;
    for (int64_t tap = 0; tap < size[0] * size[1]; tap++) {
        int64_t down = position / to[2] % to[1] * s->window.stride[0] - pads->before[0] +
                       tap / size[1] * s->window.dilation[0];
        int64_t across =
            position % to[2] * s->window.stride[1] - pads->before[1] + tap % size[1] * s->window.dilation[1];
        if (down >= 0 && down < from[1] && across >= 0 && across < from[2])
            sum +=
                (int64_t)(bytes(
                              x)[((position / to[2] / to[1] * from[1] + down) * from[2] + across) * from[3] +
                                 channel] -
                          s->input.zero_point) *
                (nd_zero_point_at(s->weights, channel * size[0] * size[1] + tap) -
                 nd_zero_point_at(s->zero_points, channel));
    }
    return (double)sum * s->input.scale * floats(s->scales)[0] + floats(s->bias)[channel];
}

static void check_filters(nd_window window, int64_t side, int64_t channels)
{
    nd_pads pads = {{between(0, 4), between(0, 4)}};
    nd_shape from = *ND_SHAPE(between(1, 2), between(1, side), between(side / 2, side), channels), to = from;
    for (int axis = 0; axis < 2; axis++)
        to.dims[1 + axis] = (from.dims[1 + axis] + between(0, 4)) / window.stride[axis] + 1;
    GUARDED x = noise(ND_U8, &from);
    GUARDED w = noise(between(0, 2) ? ND_I8 : ND_U8, ND_SHAPE(channels, window.size[0], window.size[1]));
    GUARDED zero_points = noise(w.dtype, ND_SHAPE(channels));
    GUARDED bias = noise(ND_F32, ND_SHAPE(channels));
    GUARDED out = blank(ND_U8, &to);
    assert_ok(nd_round_to(&bias, (nd_quantization){0x1p-7F, 128}, &bias, ND_HOST(&err)), err);
    nd_array scale = nd_borrow(&(float){0x1p-8F}, ND_F32, ND_SCALAR);
    nd_filter_source source = {&w,
                               &scale,
                               between(0, 2) ? NULL : &zero_points,
                               &bias,
                               window,
                               random_grid(-7, -7),
                               random_clip(random_grid(-7, -5))};
    BD_AUTO_FREE nd_byte_filters *filters = NULL;
    assert_ok(nd_byte_filters_new(&source, &filters, &err), err);

    assert_ok_on_workers(nd_byte_filters_run(filters, &x, &pads, &out, ND_HOST(&err)));

    for (int64_t i = 0; i < nd_count(&out); i++)
        assert_int_equal(bytes(&out)[i],
                         nearest_byte(source.activation, filtered(&source, &x, &pads, &to, i)));
}

static void filters_are_exact_for_any_window(BD_UNUSED void **state)
{
    for (int round = 0; round < 80; round++) {
        nd_window window = {
            {between(1, 5), between(1, 9)}, {between(1, 3), between(1, 3)}, {between(1, 2), between(1, 3)}};
        check_filters(window, 8, between(1, 40));
    }
    check_filters((nd_window){{3, 3}, {1, 1}, {1, 1}}, 50, 20); /* several tiles */
    check_filters((nd_window){{3, 3}, {2, 2}, {1, 1}}, 60, 16);
    check_filters((nd_window){{3, 3}, {1, 1}, {1, 1}}, 4, 300); /* several slices of channels */
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_maps_every_byte_at_every_length),
        cmocka_unit_test(arithmetic_rounds_once_however_an_operand_repeats),
        cmocka_unit_test(arithmetic_refuses_operands_that_repeat_in_more_ways),
        cmocka_unit_test(a_mean_counts_every_pixel),
        cmocka_unit_test(a_transpose_moves_every_byte),
        cmocka_unit_test(filters_are_exact_for_any_window),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
