/* Group norms, joins, resizes and shuffles of channels-last images, against plain loops. */
#include "core/array/layout.h"
#include "core/array/view.h"
#include "core/nn/conv/conv.h"
#include "core/nn/norm/groups.h"
#include "core/nn/norm/parts.h"
#include "core/nn/resize/resize.h"
#include "core/ops/copy.h"
#include "support.h"

static void expect_near(float actual, double expected, double tolerance)
{
    if (!(fabs(actual - expected) <= tolerance * fmax(1, fabs(expected))))
        fail_msg("%.9g is not %.9g", actual, expected);
}

static void check_group(const nd_array *x, const nd_group_norm *norm, int64_t image, int64_t group,
                        const nd_array *out)
{
    int64_t pixels = x->shape.dims[1], channels = x->shape.dims[2], width = channels / norm->groups;
    int64_t start = image * pixels * channels + group * width, count = pixels * width;
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < count; i++)
        mean += floats(x)[start + i / width * channels + i % width] / (double)count;
    for (int64_t i = 0; i < count; i++)
        variance += pow(floats(x)[start + i / width * channels + i % width] - mean, 2) / (double)count;
    for (int64_t i = 0; i < count; i++) {
        int64_t at = start + i / width * channels + i % width;
        int64_t own = nd_count(norm->scale) == channels ? at % channels : group;
        double normal = (floats(x)[at] - mean) / sqrt(variance + norm->epsilon);
        expect_near(floats(out)[at],
                    activated(norm->activation, normal * floats(norm->scale)[own] + floats(norm->bias)[own]),
                    1e-4);
    }
}

static void group_norms_match_a_double_reference_also_in_place_and_on_threads(BD_UNUSED void **state)
{
    for (int trial = 0; trial < 24; trial++) {
        int64_t groups = between(1, 9), channels = groups * between(1, 7);
        GUARDED x = noise(ND_F32, ND_SHAPE(between(1, 3), trial ? between(1, 300) : 9000, channels));
        GUARDED scale = noise(ND_F32, ND_SHAPE(trial % 2 ? groups : channels));
        GUARDED bias = noise(ND_F32, &scale.shape);
        GUARDED out = blank(ND_F32, &x.shape);
        for (int64_t i = 0; trial % 3 == 0 && i < nd_count(&x); i++)
            floats(&x)[i] += 50;
        nd_group_norm norm = {groups, 1e-2F, &scale, &bias, random_epilogue(NULL, NULL).activation};

        assert_ok(nd_normalize_groups(&x, &norm, &out, ND_HOST(&err)), err);

        for (int64_t i = 0; i < x.shape.dims[0] * groups; i++)
            check_group(&x, &norm, i / groups, i % groups, &out);
        assert_ok_on_workers(nd_normalize_groups(&x, &norm, &x, ND_HOST(&err)));
        assert_same_bits(&x, &out);
    }
}

static void parts_are_joined_and_scaled_whether_or_not_they_are_in_place(BD_UNUSED void **state)
{
    for (int trial = 0; trial < 24; trial++) {
        int64_t rows = between(1, 200), left = between(0, 40), middle = between(1, 40),
                width = left + middle + between(1, 40);
        GUARDED a = noise(ND_F32, ND_SHAPE(rows, left));
        GUARDED c = noise(ND_F32, ND_SHAPE(rows, width - left - middle));
        GUARDED before = noise(ND_F32, ND_SHAPE(rows, width));
        GUARDED out = blank(ND_F32, &before.shape);
        GUARDED scale = noise(ND_F32, ND_SHAPE(width));
        GUARDED shift = noise(ND_F32, ND_SHAPE(width));
        memcpy(out.data, before.data, bytes_of(&out));
        nd_array arrays[] = {a, nd_borrow(NULL, ND_F32, ND_SHAPE(rows, middle)), c};
        nd_parts parts = {arrays, 3, trial % 2 ? &scale : NULL, trial % 2 ? &shift : NULL,
                          random_epilogue(NULL, NULL).activation};

        assert_ok(nd_join_parts(&parts, &out, ND_HOST(&err)), err);

        for (int64_t i = 0; i < rows * width; i++) {
            int64_t row = i / width, column = i % width;
            double x = column < left ? floats(&a)[row * left + column] : floats(&before)[i];
            x = column >= left + middle ? floats(&c)[row * c.shape.dims[1] + column - left - middle] : x;
            x = parts.scale ? x * floats(&scale)[column] + floats(&shift)[column] : x;
            expect_near(floats(&out)[i], activated(parts.activation, x), 1e-5);
        }
    }
}

static void a_convolution_writes_some_channels_and_leaves_the_others(BD_UNUSED void **state)
{
    for (int trial = 0; trial < 36; trial++) {
        int64_t channels = between(8, 20), side = trial % 3 * 2 + 1, dilation = trial % 4 ? 1 : 3,
                pad = side / 2 * dilation;
        int64_t groups = trial % 2 ? channels : 1, width = trial % 2 ? channels : between(1, 40),
                first = between(0, 9);
        GUARDED x = noise(ND_F32, ND_SHAPE(2, between(1, 16), between(1, 16), channels));
        GUARDED weights = noise(ND_F32, ND_SHAPE(width, channels / groups, side, side));
        GUARDED dense = blank(ND_F32, ND_SHAPE(2, x.shape.dims[1], x.shape.dims[2], width));
        GUARDED residual = noise(ND_F32, &dense.shape);
        GUARDED wide = blank(ND_F32, ND_SHAPE(2, x.shape.dims[1], x.shape.dims[2], width + 9));
        GUARDED expected = blank(ND_F32, &wide.shape);
        nd_array place = nd_borrow_range(&wide, 3, first, width, 1),
                 same = nd_borrow_range(&expected, 3, first, width, 1);
        nd_epilogue epilogue = random_epilogue(NULL, &residual);
        nd_pads pads = {{pad, pad}, {pad, pad}};
        BD_AUTO(nd_conv) conv = NULL;
        assert_ok(nd_conv_new(&weights, &(nd_window){{side, side}, {1, 1}, {dilation, dilation}}, groups,
                              &packing, &conv, &err),
                  err);
        assert_ok(nd_conv_run(conv, &x, &pads, &epilogue, &dense, ND_HOST(&err)), err);
        assert_ok(nd_copy(&dense, &same, ND_HOST(&err)), err);

        assert_ok(nd_conv_run(conv, &x, &pads, &epilogue, &place, ND_HOST(&err)), err);

        assert_same_bits(&wide, &expected);
    }
}

static nd_resize_geometry resizing(const nd_resize_method *method, const nd_shape *from, const nd_shape *to)
{
    nd_resize_geometry g = {method};
    for (int axis = 0; axis < from->rank; axis++) {
        int64_t before = from->dims[axis], after = to->dims[axis];
        g.spans[axis] = (nd_resize_span){before, after, {(double)after, (double)before}, {0, 1}, {1, 1}};
        g.changed |= before != after ? ND_AXIS(axis) : 0;
    }
    return g;
}

/* Doubles go through plain loops, one axis at a time. */
static void floats_and_bytes_are_resized_as_doubles_are(BD_UNUSED void **state)
{
    static const int64_t channels[] = {1, 1, 2, 3, 4, 5, 16, 35};
    for (int trial = 0; trial < 64; trial++) {
        nd_resize_method method = {(int)between(ND_RESIZE_LINEAR, ND_RESIZE_CUBIC),
                                   ND_COORDINATES_ALIGN_CORNERS, .antialias = trial % 5 == 0,
                                   .cubic_a = -0.75F};
        int64_t most = trial < 8 ? 90 : 40;
        GUARDED x = noise(trial % 3 ? ND_F32 : ND_U8,
                          ND_SHAPE(2, between(1, most), between(1, most), channels[trial % 8]));
        GUARDED out = blank(ND_F32, ND_SHAPE(2, between(1, most), between(1, most), channels[trial % 8]));
        GUARDED shared = blank(ND_F32, &out.shape);
        GUARDED wide = blank(ND_F64, &x.shape);
        GUARDED exact = blank(ND_F64, &out.shape);
        nd_resize_geometry g = resizing(&method, &x.shape, &out.shape);
        assert_ok(nd_cast(&x, &wide, ND_HOST(&err)), err);
        assert_ok(nd_resize(&g, &wide, &exact, ND_HOST(&err)), err);

        assert_ok(nd_resize(&g, &x, &out, ND_HOST(&err)), err);

        for (int64_t i = 0; i < nd_count(&out); i++)
            expect_near(floats(&out)[i], ((double *)exact.data)[i], x.dtype == ND_U8 ? 2e-4 : 2e-6);
        assert_ok_on_workers(nd_resize(&g, &x, &shared, ND_HOST(&err)));
        assert_same_bits(&shared, &out);
    }
}

static void a_pixel_of_no_weight_is_not_read(BD_UNUSED void **state)
{
    nd_resize_method method = {ND_RESIZE_LINEAR, ND_COORDINATES_ASYMMETRIC};
    for (int64_t channels = 1; channels < 20; channels += 2) {
        GUARDED x = noise(ND_F32, ND_SHAPE(20, channels));
        GUARDED out = blank(ND_F32, ND_SHAPE(40, channels));
        floats(&x)[7 * channels] = NAN;
        nd_resize_geometry g = resizing(&method, &x.shape, &out.shape);

        assert_ok(nd_resize(&g, &x, &out, ND_HOST(&err)), err);

        for (int64_t i = 0; i < nd_count(&out); i++)
            assert_int_equal(isnan(floats(&out)[i]) != 0, i % channels == 0 && llabs(i / channels - 14) <= 1);
    }
}

static void any_permutation_is_copied_element_for_element(BD_UNUSED void **state)
{
    for (int trial = 0; trial < 100; trial++) {
        GUARDED x = noise(trial % 4 ? ND_F32 : ND_U8, ND_SHAPE(between(1, 3), between(2, 40), between(1, 4),
                                                               between(2, 70), between(1, 4)));
        nd_array view = trial % 7 ? x : nd_borrow_range(&x, 3, x.shape.dims[3] - 1, x.shape.dims[3] / 2, -2);
        for (int swap = 0; swap < 3; swap++)
            view = swapped(view, (int)between(0, 4), (int)between(0, 4));
        GUARDED out = blank(x.dtype, &view.shape);
        int64_t size = (int64_t)nd_dtype_size(x.dtype);

        assert_ok(nd_copy(&view, &out, ND_HOST(&err)), err);

        for (int64_t i = 0, count = nd_count(&out); i < count; i++)
            if (memcmp((char *)out.data + i * size, (char *)view.data + nd_offset_of(&view, i, 5) * size,
                       (size_t)size) != 0)
                fail_msg("an element of %s is wrong", nd_shape_text(&view.shape).text);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(group_norms_match_a_double_reference_also_in_place_and_on_threads),
        cmocka_unit_test(parts_are_joined_and_scaled_whether_or_not_they_are_in_place),
        cmocka_unit_test(a_convolution_writes_some_channels_and_leaves_the_others),
        cmocka_unit_test(floats_and_bytes_are_resized_as_doubles_are),
        cmocka_unit_test(a_pixel_of_no_weight_is_not_read),
        cmocka_unit_test(any_permutation_is_copied_element_for_element),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
