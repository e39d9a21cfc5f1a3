/* Convolution and pooling. */
#include "core/nn/conv/chain.h"
#include "core/nn/pool/pool.h"

#include "core/memory/allocator.h"
#include "support.h"

typedef struct layer {
    int64_t images, size[2], channels, out_channels, groups;
    nd_window window;
    nd_pads pads;
} layer;

static layer square_layer(int64_t images, int64_t side, int64_t channels, int64_t out_channels,
                          int64_t groups, int64_t window, int64_t stride)
{
    int64_t pad = window / 2;
    return (layer){images,
                   {side, side},
                   channels,
                   out_channels,
                   groups,
                   {{window, window}, {stride, stride}, {1, 1}},
                   {{pad, pad}, {pad, pad}}};
}

static layer random_layer(int64_t channels, int64_t out_channels, int64_t groups)
{
    layer l = {between(1, 3), {0}, channels, out_channels, groups};
    for (int axis = 0; axis < 2; axis++) {
        l.window.size[axis] = between(1, axis ? 7 : 3);
        l.window.stride[axis] = between(1, 3);
        l.window.dilation[axis] = between(0, 2) ? 1 : between(2, 3);
        l.pads.before[axis] = between(0, 1) * between(0, 3);
        l.pads.after[axis] = between(0, 1) * between(0, 3);
        l.size[axis] = (l.window.size[axis] - 1) * l.window.dilation[axis] + between(1, axis ? 17 : 5);
    }
    return l;
}

static nd_shape input_shape(const layer *l)
{
    return *ND_SHAPE(l->images, l->size[0], l->size[1], l->channels);
}

static nd_shape output_shape(const layer *l, bool ceil_mode)
{
    nd_shape shape = *ND_SHAPE(l->images, 0, 0, l->out_channels);
    for (int axis = 0; axis < 2; axis++) {
        int64_t room = l->size[axis] + l->pads.before[axis] + l->pads.after[axis] -
                       (l->window.size[axis] - 1) * l->window.dilation[axis] - 1;
        shape.dims[1 + axis] = (room + ceil_mode * (l->window.stride[axis] - 1)) / l->window.stride[axis] + 1;
    }
    return shape;
}

static nd_shape weights_shape(const layer *l)
{
    return *ND_SHAPE(l->out_channels, l->channels / l->groups, l->window.size[0], l->window.size[1]);
}

/* The pixel under a tap of the window at an output position, or NULL if that is outside the image. */
static const float *pixel_under(const layer *l, const nd_array *x, const nd_array *out, int64_t position,
                                int64_t tap, bool *is_within_pads)
{
    const int64_t *dims = out->shape.dims;
    int64_t at[2] = {position / dims[2] % dims[1], position % dims[2]};
    int64_t taps[2] = {tap / l->window.size[1], tap % l->window.size[1]};
    bool inside = true;
    *is_within_pads = true;
    for (int axis = 0; axis < 2; axis++) {
        at[axis] =
            at[axis] * l->window.stride[axis] - l->pads.before[axis] + taps[axis] * l->window.dilation[axis];
        inside &= at[axis] >= 0 && at[axis] < l->size[axis];
        *is_within_pads &= at[axis] < l->size[axis] + l->pads.after[axis];
    }
    int64_t image = position / dims[2] / dims[1];
    return inside ? floats(x) + ((image * l->size[0] + at[0]) * l->size[1] + at[1]) * l->channels : NULL;
}

static double convolved(const layer *l, const nd_array *x, const nd_array *w, const nd_array *out,
                        int64_t index)
{
    int64_t channel = index % l->out_channels;
    int64_t inputs = l->channels / l->groups;
    int64_t first_input = channel / (l->out_channels / l->groups) * inputs;
    int64_t taps = l->window.size[0] * l->window.size[1];
    double sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        bool unused = false;
        const float *pixel = pixel_under(l, x, out, index / l->out_channels, tap, &unused);
        for (int64_t i = 0; pixel && i < inputs; i++)
            sum += (double)pixel[first_input + i] * floats(w)[(channel * inputs + i) * taps + tap];
    }
    return sum;
}

/* Returns the bytes of the Winograd copy. */
static size_t check_conv(layer l)
{
    nd_shape shapes[] = {input_shape(&l), weights_shape(&l), output_shape(&l, false)};
    GUARDED x = noise(ND_F32, &shapes[0]);
    GUARDED w = noise(ND_F32, &shapes[1]);
    GUARDED bias = noise(ND_F32, ND_SHAPE(l.out_channels));
    GUARDED residual = noise(ND_F32, &shapes[2]);
    GUARDED out = blank(ND_F32, &shapes[2]);
    nd_epilogue epilogue = random_epilogue(&bias, &residual);
    nd_epilogue given = between(0, 1) ? in_place(epilogue, &out) : epilogue;
    BD_AUTO(nd_conv) conv = NULL;
    assert_ok(nd_conv_new(&w, &l.window, l.groups, &packing, &conv, &err), err);

    assert_ok(nd_conv_run(conv, &x, &l.pads, &given, &out, ND_HOST(&err)), err);

    if (l.groups == 1 && nd_conv_winograd_bytes(conv) == 0)
        round_as_multiplied(&x, &w, nd_shape_span(&w.shape, 1, 4), l.out_channels);
    double tolerance = 1e-5 * sqrt((double)nd_shape_span(&w.shape, 1, 4));
    for (int64_t i = 0, count = nd_count(&out); i < count; i++)
        assert_close(floats(&out)[i], finished(&epilogue, i, convolved(&l, &x, &w, &out, i)), tolerance);
    return nd_conv_winograd_bytes(conv);
}

static void any_window_and_grouping_matches_a_double_reference(BD_UNUSED void **state)
{
    for (int round = 0; round < 80; round++) {
        int64_t groups = between(0, 1) ? 1 : between(2, 3);
        check_conv(random_layer(groups * between(1, 9), groups * between(1, 20), groups));
    }
}

static void wider_layers_match_a_double_reference(BD_UNUSED void **state)
{
    for (int round = 0; round < 20; round++)
        check_conv(random_layer(between(3, 7), between(32, 40), 1));
    check_conv(square_layer(1, 5, 131, 33, 1, 3, 2)); /* several passes */
    check_conv(square_layer(1, 8, 8, 32, 1, 3, 1));   /* Winograd */
    check_conv(square_layer(1, 4, 64, 64, 2, 1, 1));
}

static void common_layers_match_a_double_reference(BD_UNUSED void **state)
{
    assert_int_equal(check_conv(square_layer(2, 23, 3, 20, 1, 7, 2)), 0);
    check_conv(square_layer(2, 9, 70, 24, 1, 3, 2)); /* a pass ends inside a run */
    check_conv(square_layer(3, 9, 24, 40, 1, 1, 1));
    check_conv(square_layer(2, 9, 20, 20, 5, 3, 1));  /* narrow groups, in several blocks */
    check_conv(square_layer(2, 3, 16, 16, 1, 3, 1));  /* too small for Winograd */
    check_conv(square_layer(5, 150, 4, 2, 1, 3, 11)); /* padded in several parts */
    check_conv((layer){2, {28, 42}, 3, 17, 1, {{14, 14}, {14, 14}, {1, 1}}}); /* patches */
}

static void depthwise_matches_a_double_reference(BD_UNUSED void **state)
{
    for (int round = 0; round < 60; round++) {
        int64_t channels = between(2, 40);
        check_conv(random_layer(channels, channels, channels));
    }
    for (int64_t window = 3; window <= 7; window += 2)
        for (int64_t stride = 1; stride <= 2; stride++)
            check_conv(square_layer(1, 17, 35, 35, 35, window, stride));
    check_conv(square_layer(2, 15, 150, 150, 150, 3, 1));
}

static void narrow_groups_and_multipliers_match_a_double_reference(BD_UNUSED void **state)
{
    for (int round = 0; round < 40; round++) {
        int64_t groups = between(2, 5), size = 1 << between(1, 4);
        layer l = round % 2 ? random_layer(groups * size, groups * size, groups)
                            : random_layer(groups, groups * between(2, 9), groups);
        check_conv(round % 4 < 2 ? l
                                 : square_layer(1, between(1, 16), l.channels, l.out_channels, groups,
                                                round % 2 ? 3 : 7, between(1, 2)));
    }
}

static void wide_and_dilated_depthwise_windows_match_a_double_reference(BD_UNUSED void **state)
{
    for (int round = 0; round < 40; round++) {
        int64_t channels = between(2, 35), taps = between(1, 15), gap = between(1, 4), pad = taps / 2 * gap;
        check_conv((layer){1,
                           {between(1, 3), between(gap + 1, 50)},
                           channels,
                           channels,
                           channels,
                           {{2, taps}, {1, between(0, 3) ? 1 : 2}, {1, gap}},
                           {{1, pad}, {0, pad}}});
    }
}

static void single_taps_and_lines_of_taps_match_a_double_reference(BD_UNUSED void **state)
{
    for (int round = 0; round < 16; round++) {
        layer l = random_layer(between(64, 70), between(1, round % 2 ? 3 : 20), 1);
        l.window.stride[1] = round % 2 ? 1 : l.window.stride[1];
        l.pads.before[round / 2 % 2] += 4;
        l.window.dilation[round / 2 % 2]++;
        l.pads.after[round / 2 % 2] += 2;
        check_conv(l);
    }
    check_conv((layer){1, {2, 1100}, 64, 2, 1, {{2, 5}, {1, 1}, {1, 3}}, {{1, 6}, {0, 6}}}); /* cut lines */
    check_conv((layer){1, {1, 1100}, 64, 9, 1, {{1, 2}, {1, 1}, {1, 70}}, {{0, 70}}});
}

static void winograd_matches_a_double_reference(BD_UNUSED void **state)
{
    for (int round = 0; round < 14; round++) {
        layer l = square_layer(between(1, 2), between(9, 14), between(8, 35), between(8, 35), 1, 3, 1);
        l.size[1] = between(9, 14);
        l.pads = (nd_pads){{between(0, 2), between(0, 2)}, {between(0, 2), between(0, 2)}};
        assert_true(check_conv(l) > 0);
    }
    check_conv(square_layer(1, 7, 530, 9, 1, 3, 1));
}

/* A layer of 3 by 3 on about 7 by 7 pixels for each step of the dilation. */
static layer dilated_layer(int64_t groups, int64_t channels, int64_t gap)
{
    return (layer){1,
                   {between(7 * gap, 8 * gap), BD_MAX(between(7 * gap, 9 * gap), 15)},
                   groups * channels,
                   groups * (groups > 1 ? 25 : 9),
                   groups,
                   {{3, 3}, {1, 1}, {gap, gap}},
                   {{between(gap, 3 * gap), gap}, {gap, between(gap, 3 * gap)}}};
}

static void winograd_takes_dilations_and_groups(BD_UNUSED void **state)
{
    for (int64_t gap = 2; gap <= 4; gap++)
        assert_true(check_conv(dilated_layer(1, between(8, 19), gap)) > 0);
    assert_true(check_conv(dilated_layer(3, 27, 1)) > 0);
    assert_true(check_conv(dilated_layer(2, 24, 2)) > 0);
    for (int64_t side = 1; side <= 4; side++) /* too small for it, and so by taps */
        check_conv(square_layer(2, side, 130, 9, 1, 3, 1));
}

static const float outliers[] = {NAN, INFINITY, -INFINITY, 1e9F, -9999, -1e34F};

/* Gives one channel or all, of one pixel or of a rectangle, the value. */
static void add_outliers(const layer *l, const nd_array *x, float value)
{
    int64_t image = between(0, l->images - 1), top = between(0, l->size[0] - 1),
            left = between(0, l->size[1] - 1);
    int64_t bottom = between(0, 2) ? top : between(top, l->size[0] - 1);
    int64_t right = between(0, 2) ? left : between(left, l->size[1] - 1);
    int64_t only = between(0, 1) ? -1 : between(0, l->channels - 1);
    for (int64_t y = top; y <= bottom; y++)
        for (int64_t i = left * l->channels; i < (right + 1) * l->channels; i++)
            if (only < 0 || i % l->channels == only)
                floats(x)[(image * l->size[0] + y) * l->size[1] * l->channels + i] = value;
}

/* Every output is as near to the reference as the values in its own window allow. */
static void check_outliers(layer l, float value, float background)
{
    nd_shape shapes[] = {input_shape(&l), weights_shape(&l), output_shape(&l, false)};
    GUARDED x = noise(ND_F32, &shapes[0]);
    GUARDED w = noise(ND_F32, &shapes[1]);
    GUARDED residual = noise(ND_F32, &shapes[2]);
    GUARDED out = blank(ND_F32, &shapes[2]);
    for (int64_t i = 0, count = nd_count(&x); i < count; i++)
        floats(&x)[i] *= background;
    add_outliers(&l, &x, value);
    nd_epilogue epilogue = {
        NULL, between(0, 1) ? &residual : NULL, {between(0, 1) ? ND_ACT_RELU : ND_ACT_NONE}};
    nd_epilogue given = in_place(epilogue, &out);
    BD_AUTO(nd_conv) conv = NULL;
    assert_ok(nd_conv_new(&w, &l.window, l.groups, &packing, &conv, &err), err);

    assert_ok(nd_conv_run(conv, &x, &l.pads, &given, &out, ND_HOST(&err)), err);

    int64_t depth = nd_shape_span(&w.shape, 1, 4), inputs = l.channels / l.groups;
    double tolerance = (uses_bf16() ? 2e-2 : 1e-5) * sqrt((double)depth);
    for (int64_t i = 0, count = nd_count(&out); i < count; i++) {
        int64_t first_input = i % l.out_channels / (l.out_channels / l.groups) * inputs;
        double largest = background + (epilogue.residual ? 0.01 : 0);
        for (int64_t tap = 0; tap < depth / inputs; tap++) {
            const float *pixel = pixel_under(&l, &x, &out, i / l.out_channels, tap, &(bool){false});
            for (int64_t channel = 0; pixel && channel < inputs; channel++)
                largest = fmax(largest, fabsf(pixel[first_input + channel]));
        }
        double got = floats(&out)[i], want = finished(&epilogue, i, convolved(&l, &x, &w, &out, i));
        if (isfinite(want) ? !(fabs(got - want) <= tolerance * largest)
            : isnan(want)  ? !isnan(got)
                           : got != want)
            fail_msg("beside %g, output %d is %g and not %g", value, (int)i, got, want);
    }
}

static void an_outlier_reaches_only_the_windows_that_hold_it(BD_UNUSED void **state)
{
    for (size_t round = 0; round < 6 * BD_COUNT(outliers); round++) {
        float value = outliers[round % BD_COUNT(outliers)];
        layer l = square_layer(between(1, 2), between(9, 12), between(8, 19), round % 5 ? between(8, 19) : 33,
                               1, 3, 1);
        l.size[1] = between(9, 12);
        l.pads = (nd_pads){{between(0, 3), between(0, 3)}, {between(0, 3), between(0, 3)}};
        check_outliers(l, value, (const float[]){1, 1, 1e-12F, 0}[between(0, 3)]);

        int64_t groups = between(1, 3), channels = between(2, 20);
        check_outliers(round % 5 ? random_layer(groups * between(1, 7), groups * between(1, 35), groups)
                                 : random_layer(channels, channels, channels),
                       value, 1);
    }
    for (size_t i = 0; i < BD_COUNT(outliers); i++)
        check_outliers(dilated_layer(i % 3 == 0 ? 2 : 1, i % 3 == 1 ? 64 : 24, i % 3 == 0 ? 1 : 2),
                       outliers[i], 1);
}

/* Padded, one image would take 160 TB. */
static void a_widely_dilated_window_needs_no_padded_copy(BD_UNUSED void **state)
{
    for (int64_t groups = 1; groups <= 2; groups++) {
        check_conv((layer){2,
                           {5, 7},
                           10,
                           34,
                           groups,
                           {{3, 3}, {1, 1}, {1000000, 1000000}},
                           {{1000000, 1000000}, {1000000, 1000000}}});
        check_conv((layer){1, {9, 6}, 10, 34, groups, {{3, 2}, {1, 2}, {2, 9000}}, {{1, 9000}, {2, 0}}});
    }
}

static void an_image_has_the_same_bits_in_any_batch_and_on_any_threads(BD_UNUSED void **state)
{
    const layer layers[] = {
        square_layer(5, 7, 70, 72, 1, 3, 1),
        square_layer(7, 22, 24, 40, 1, 3, 1),
        square_layer(3, 33, 5, 40, 1, 5, 2),
        square_layer(3, 21, 43, 43, 43, 5, 1),
        square_layer(2, 7, 140, 247, 1, 3, 1), /* alone, it transforms the weights on the fly */
        square_layer(3, 9, 20, 20, 5, 3, 1),
        square_layer(9, 11, 40, 3, 1, 5, 1),
        /* by taps, in one pass and in two */
        {9, {6, 5}, 70, 40, 1, {{3, 3}, {1, 1}, {2, 4}}, {{2, 4}, {2, 4}}},
        {3, {4, 3}, 520, 9, 1, {{3, 1}, {1, 1}, {2, 1}}, {{2, 0}, {2, 0}}},
        /* padded alone, and unfolded together */
        {9, {5, 5}, 63, 40, 1, {{3, 3}, {1, 1}, {20, 20}}, {{20, 20}, {20, 20}}}};
    for (const layer *l = layers; l < layers + BD_COUNT(layers); l++) {
        nd_shape shapes[] = {input_shape(l), weights_shape(l), output_shape(l, false)};
        GUARDED x = noise(ND_F32, &shapes[0]);
        GUARDED w = noise(ND_F32, &shapes[1]);
        GUARDED together = blank(ND_F32, &shapes[2]);
        GUARDED alone = blank(ND_F32, &shapes[2]);
        add_outliers(l, &x, 1e9F);
        nd_epilogue epilogue = {.activation = {ND_ACT_SWISH, 1}};
        BD_AUTO(nd_conv) conv = NULL;
        assert_ok(nd_conv_new(&w, &l->window, l->groups, &packing, &conv, &err), err);

        assert_ok_on_workers(nd_conv_run(conv, &x, &l->pads, &epilogue, &together, ND_HOST(&err)));
        for (int64_t image = 0; image < l->images; image++) {
            nd_array one = part_of(&x, image, 1);
            nd_array out = part_of(&alone, image, 1);
            assert_ok(nd_conv_run(conv, &one, &l->pads, &epilogue, &out, ND_HOST(&err)), err);
        }

        assert_same_bits(&together, &alone);
    }
}

/* Each layer takes its images and input size from the one before. */
static void check_chain(layer *layers, size_t count)
{
    nd_link links[ND_MAX_LINKS];
    nd_array values[ND_MAX_LINKS + 1], biases[ND_MAX_LINKS];
    nd_shape shape = input_shape(layers);
    values[0] = noise(ND_F32, &shape);
    for (size_t i = 0; i < count; i++) {
        layer *l = &layers[i];
        l->images = shape.dims[0];
        memcpy(l->size, shape.dims + 1, sizeof l->size);
        shape = weights_shape(l);
        GUARDED w = noise(ND_F32, &shape);
        nd_conv *conv;
        assert_ok(nd_conv_new(&w, &l->window, l->groups, &packing, &conv, &err), err);
        shape = output_shape(l, false);
        values[i + 1] = blank(ND_F32, &shape);
        biases[i] = noise(ND_F32, ND_SHAPE(l->out_channels));
        links[i] = (nd_link){conv, l->pads, random_epilogue(&biases[i], NULL), shape};
    }
    GUARDED residual = noise(ND_F32, &shape);
    GUARDED alone = blank(ND_F32, &shape);
    GUARDED shared = blank(ND_F32, &shape);
    links[count - 1].epilogue = random_epilogue(&biases[count - 1], &residual);

    assert_ok(nd_conv_chain(links, count, values, &alone, ND_HOST(&err)), err);
    assert_ok_on_workers(nd_conv_chain(links, count, values, &shared, ND_HOST(&err)));

    for (size_t i = 0; i < count; i++) {
        assert_ok(nd_conv_run(links[i].conv, &values[i], &links[i].pads, &links[i].epilogue, &values[i + 1],
                              ND_HOST(&err)),
                  err);
        nd_conv_free((nd_conv *)links[i].conv);
        check_and_unmap(&biases[i]);
        check_and_unmap(&values[i]);
    }
    GUARDED expected = values[count];
    assert_same_bits(&alone, &expected);
    assert_same_bits(&shared, &expected);
}

static void a_chain_has_the_bits_of_its_links_in_turn(BD_UNUSED void **state)
{
    for (int round = 0; round < 8; round++) {
        int64_t wide = between(30, 50);
        layer layers[] = {square_layer(between(1, 2), between(50, 70), 3, wide, 1, between(0, 1) ? 1 : 3, 1),
                          random_layer(wide, wide, wide), random_layer(wide, 3, 1)};
        layers[2].window.size[1] = 1;
        layers[1].pads.before[0] *= 5; /* some bands lie wholly in the padding */
        layers[1].pads.after[0] *= 5;
        check_chain(layers, (size_t)between(2, 3));
    }
    check_chain((layer[]){square_layer(45, 20, 2, 9, 1, 1, 1), square_layer(0, 0, 9, 9, 9, 3, 2)}, 2);
}

/* Under AMX a layer wide enough for Winograd's method does without it, and so can be a link. */
static void a_chain_of_deep_sums_has_the_bits_of_its_links(BD_UNUSED void **state)
{
    int64_t channels = nd_isa_current() == ND_ISA_AMX ? 12 : 5;
    check_chain((layer[]){square_layer(1, 40, channels, 35, 1, 3, 1), square_layer(0, 0, 35, 35, 35, 3, 2),
                          square_layer(0, 0, 35, 33, 1, 1, 1)},
                3);
}

static void a_chained_pool_has_the_bits_of_one_that_runs_apart(BD_UNUSED void **state)
{
    for (int round = 0; round < 24; round++) {
        layer first = square_layer(between(1, 2), between(40, 70), 3, between(30, 50), 1, 1, 1);
        layer second = random_layer(first.out_channels, first.out_channels, 1);
        second.images = first.images;
        memcpy(second.size, first.size, sizeof second.size);
        nd_shape shapes[] = {input_shape(&first), weights_shape(&first), input_shape(&second),
                             output_shape(&second, between(0, 1))};
        GUARDED x = noise(ND_F32, &shapes[0]);
        GUARDED w = noise(ND_F32, &shapes[1]);
        GUARDED inner = blank(ND_F32, &shapes[2]);
        GUARDED apart = blank(ND_F32, &shapes[3]);
        GUARDED alone = blank(ND_F32, &shapes[3]);
        GUARDED shared = blank(ND_F32, &shapes[3]);
        BD_AUTO(nd_conv) conv = NULL;
        assert_ok(nd_conv_new(&w, &first.window, 1, &packing, &conv, &err), err);
        nd_link links[] = {{conv, first.pads, random_epilogue(NULL, NULL), shapes[2]},
                           {NULL, second.pads, .pooling = (nd_pool_kind)(round % 3), second.window}};

        assert_ok(nd_conv_chain(links, 2, &x, &alone, ND_HOST(&err)), err);
        assert_ok_on_workers(nd_conv_chain(links, 2, &x, &shared, ND_HOST(&err)));

        assert_ok(nd_conv_run(conv, &x, &first.pads, &links[0].epilogue, &inner, ND_HOST(&err)), err);
        assert_ok(nd_pool2d(links[1].pooling, &inner, &second.window, &second.pads, &apart, ND_HOST(&err)),
                  err);
        assert_same_bits(&alone, &apart);
        assert_same_bits(&shared, &apart);
    }
}

static void bad_geometry_and_lack_of_memory_are_errors(BD_UNUSED void **state)
{
    layer l = square_layer(1, 8, 8, 8, 1, 3, 1);
    GUARDED w = noise(ND_F32, ND_SHAPE(8, 8, 3, 3));
    GUARDED x = noise(ND_F32, ND_SHAPE(1, 8, 8, 8));
    GUARDED thin = noise(ND_F32, ND_SHAPE(1, 8, 8, 3));
    GUARDED out = blank(ND_F32, &x.shape);
    const nd_epilogue none = {0};
    BD_AUTO(nd_conv) conv = NULL;

    assert_fails(nd_conv_new(&w, &l.window, 3, &packing, &conv, &err), err, BD_INVALID, "3 groups");
    assert_fails(nd_conv_new(&w, &(nd_window){{3, 3}, {0, 1}, {1, 1}}, 1, &packing, &conv, &err), err,
                 BD_INVALID, "a stride of 0");
    assert_ok(nd_conv_new(&w, &l.window, 1, &packing, &conv, &err), err);
    assert_fails(nd_conv_run(conv, &thin, &l.pads, &none, &out, ND_HOST(&err)), err, BD_INVALID,
                 "not 3 into 8");
    assert_fails(nd_conv_run(conv, &x, &(nd_pads){{INT64_MAX}}, &none, &out, ND_HOST(&err)), err, BD_INVALID,
                 "a pad");

    nd_allocator_trim();
    nd_allocator_inject_failures(0, 2);
    assert_int_equal(nd_conv_run(conv, &x, &l.pads, &none, &out, ND_HOST(&err)), BD_NO_MEMORY);
}

static double pooled(const layer *l, nd_pool_kind kind, const nd_array *x, const nd_array *out, int64_t index)
{
    double result = kind == ND_POOL_MAX ? -INFINITY : 0;
    int count = 0;
    for (int64_t tap = 0; tap < l->window.size[0] * l->window.size[1]; tap++) {
        bool is_within_pads = false;
        const float *pixel = pixel_under(l, x, out, index / l->channels, tap, &is_within_pads);
        count += kind == ND_POOL_AVERAGE_PADDED ? is_within_pads : pixel != NULL;
        double value = pixel ? pixel[index % l->channels] : 0;
        if (kind != ND_POOL_MAX)
            result += value;
        else if (pixel && (value > result || isnan(value)))
            result = value;
    }
    return kind == ND_POOL_MAX ? result : result / BD_MAX(count, 1);
}

static void pooling_matches_a_double_reference(BD_UNUSED void **state)
{
    for (int round = 0; round < 150; round++) {
        nd_pool_kind kind = (nd_pool_kind)(round % 3);
        bool global = round % 5 == 0;
        int64_t channels = round % 4 ? between(1, 40) : 1;
        layer l = random_layer(channels, channels, 1);
        if (global)
            l = (layer){
                2, {l.size[0], l.size[1]}, channels, channels, 1, {{l.size[0], l.size[1]}, {1, 1}, {1, 1}}};
        nd_shape shapes[] = {input_shape(&l), output_shape(&l, between(0, 1))};
        GUARDED x = noise(ND_F32, &shapes[0]);
        GUARDED out = blank(ND_F32, &shapes[1]);
        floats(&x)[between(0, nd_count(&x) - 1)] = NAN;

        assert_ok(global ? nd_global_pool2d(kind, &x, &out, ND_HOST(&err))
                         : nd_pool2d(kind, &x, &l.window, &l.pads, &out, ND_HOST(&err)),
                  err);

        for (int64_t i = 0, count = nd_count(&out); i < count; i++)
            assert_close(floats(&out)[i], pooled(&l, kind, &x, &out, i), kind == ND_POOL_MAX ? 0 : 1e-6);
    }
}

static void pooled_bytes_are_the_greatest_in_each_window(BD_UNUSED void **state)
{
    for (int round = 0; round < 40; round++) {
        layer l = random_layer(between(1, 140), 0, 1);
        l.out_channels = l.channels;
        nd_shape shapes[] = {input_shape(&l), output_shape(&l, between(0, 1))};
        GUARDED x = noise(ND_U8, &shapes[0]);
        GUARDED reals = blank(ND_F32, &shapes[0]);
        GUARDED out = blank(ND_U8, &shapes[1]);
        for (int64_t i = 0, count = nd_count(&x); i < count; i++)
            floats(&reals)[i] = ((const uint8_t *)x.data)[i];

        assert_ok(nd_pool2d(ND_POOL_MAX, &x, &l.window, &l.pads, &out, ND_HOST(&err)), err);

        for (int64_t i = 0, count = nd_count(&out); i < count; i++)
            assert_close(((const uint8_t *)out.data)[i], fmax(pooled(&l, ND_POOL_MAX, &reals, &out, i), 0),
                         0);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_window_and_grouping_matches_a_double_reference),
        cmocka_unit_test(common_layers_match_a_double_reference),
        cmocka_unit_test(depthwise_matches_a_double_reference),
        cmocka_unit_test(narrow_groups_and_multipliers_match_a_double_reference),
        cmocka_unit_test(wide_and_dilated_depthwise_windows_match_a_double_reference),
        cmocka_unit_test(single_taps_and_lines_of_taps_match_a_double_reference),
        cmocka_unit_test(winograd_takes_dilations_and_groups),
        cmocka_unit_test(winograd_matches_a_double_reference),
        cmocka_unit_test(an_outlier_reaches_only_the_windows_that_hold_it),
        cmocka_unit_test(a_widely_dilated_window_needs_no_padded_copy),
        cmocka_unit_test(an_image_has_the_same_bits_in_any_batch_and_on_any_threads),
        cmocka_unit_test(a_chain_has_the_bits_of_its_links_in_turn),
        cmocka_unit_test(bad_geometry_and_lack_of_memory_are_errors),
        cmocka_unit_test(a_chained_pool_has_the_bits_of_one_that_runs_apart),
        BF16_TEST(an_image_has_the_same_bits_in_any_batch_and_on_any_threads),
        BF16_TEST(an_outlier_reaches_only_the_windows_that_hold_it),
        BF16_TEST(a_widely_dilated_window_needs_no_padded_copy),
        BF16_TEST(a_chain_of_deep_sums_has_the_bits_of_its_links),
        BF16_TEST(wider_layers_match_a_double_reference),
        cmocka_unit_test(pooled_bytes_are_the_greatest_in_each_window),
        cmocka_unit_test(pooling_matches_a_double_reference),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
