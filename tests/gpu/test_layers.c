/* The device's layers against the CPU's, on seeded random shapes. */
#include "twins.h"

#include "core/nn/attention/attention.h"
#include "core/nn/conv/conv.h"
#include "core/nn/matmul/matmul.h"
#include "core/nn/norm/norm.h"
#include "core/nn/pool/pool.h"

static nd_array *maybe(uint64_t *seed, const nd_shape *shape)
{
    return random_int(seed, 0, 2) ? random_dense(seed, shape) : NULL;
}

/* Scaled so that sums of `depth` products stay near 1. */
static nd_array *random_weights(uint64_t *seed, const nd_shape *shape, int64_t depth)
{
    nd_array *weights = random_dense(seed, shape);
    OK(nd_scalar(ND_MUL, weights, 3 / sqrt((double)BD_MAX(depth, 1)), weights, &ctx));
    return weights;
}

static nd_epilogue random_epilogue(uint64_t *seed, const nd_array *out)
{
    nd_activation_kind kind = (nd_activation_kind)random_int(seed, ND_ACT_NONE, ND_ACT_HARD_SWISH);
    return (nd_epilogue){maybe(seed, ND_SHAPE(out->shape.dims[out->shape.rank - 1])),
                         random_int(seed, 0, 3) ? maybe(seed, &out->shape) : out,
                         {random_int(seed, 0, 3) ? kind : ND_ACT_NONE, 0.25F, 0.625F}};
}

static nd_epilogue twin_of(nd_epilogue epilogue)
{
    return (nd_epilogue){twin(epilogue.bias), twin(epilogue.residual), epilogue.activation};
}

static void products_agree_with_every_epilogue(BD_UNUSED void **state)
{
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++, release_kept()) {
        int64_t rows = ONE_OF(&seed, 1, 5, 70), depth = ONE_OF(&seed, 0, 1, 7, 64),
                columns = ONE_OF(&seed, 1, 6, 8, 132);
        nd_array *x = random_dense(&seed, ND_SHAPE(rows, depth)),
                 *out = random_dense(&seed, ND_SHAPE(rows, columns));
        nd_array *weights = random_weights(&seed, ND_SHAPE(depth, columns), depth);
        nd_epilogue epilogue = random_epilogue(&seed, out);
        if (depth > 0 && round % 4 == 0)
            put(x, 0, NAN);
        ON_BOTH (1e-5, "round %d", round) {
            BD_AUTO(nd_packed) packed = NULL;
            nd_epilogue own = twin_of(epilogue);
            OK(nd_packed_new(weights, &(nd_pack_options){.stream = ctx.stream}, &packed, &err));
            OK(nd_matmul_packed(packed, twin(x), &own, twin(out), &ctx));
        }
    }
}

typedef struct geometry {
    nd_window window;
    nd_pads pads;
    int64_t images, size[2], out_size[2];
} geometry;

/* A size or a stride of 0 is chosen at random, and so is the dilation then. */
static geometry random_geometry(uint64_t *seed, int64_t size, int64_t stride)
{
    geometry g = {.images = random_int(seed, 1, 3)};
    for (int axis = 0; axis < 2; axis++) {
        g.window.size[axis] = size ? size : ONE_OF(seed, 1, 2, 3, 3, 5);
        g.window.stride[axis] = stride ? stride : ONE_OF(seed, 1, 1, 2, 3);
        g.window.dilation[axis] = size ? 1 : ONE_OF(seed, 1, 1, 2);
        int64_t reach = (g.window.size[axis] - 1) * g.window.dilation[axis] + 1;
        int64_t most_padding = random_int(seed, 0, 5) ? reach / 2 : reach;
        g.pads.before[axis] = random_int(seed, 0, most_padding);
        g.pads.after[axis] = random_int(seed, 0, most_padding);
        int64_t padding = g.pads.before[axis] + g.pads.after[axis];
        g.size[axis] = BD_MAX(reach - padding, 1) + random_int(seed, 0, 11);
        g.out_size[axis] = (g.size[axis] + padding - reach) / g.window.stride[axis] + 1;
    }
    return g;
}

static void check_convolution(uint64_t *seed, geometry g, int64_t groups, int64_t group_channels,
                              int64_t group_outputs)
{
    const nd_shape *filters =
        ND_SHAPE(groups * group_outputs, group_channels, g.window.size[0], g.window.size[1]);
    nd_array *weights = random_weights(seed, filters, nd_shape_span(filters, 1, 4));
    nd_array *x = random_dense(seed, ND_SHAPE(g.images, g.size[0], g.size[1], groups * group_channels));
    nd_array *out =
        random_dense(seed, ND_SHAPE(g.images, g.out_size[0], g.out_size[1], groups * group_outputs));
    nd_epilogue epilogue = random_epilogue(seed, out);
    ON_BOTH (5e-5, "%s by %s", nd_shape_text(&x->shape).text, nd_shape_text(filters).text) {
        BD_AUTO(nd_conv) conv = NULL;
        nd_epilogue own = twin_of(epilogue);
        OK(nd_conv_new(weights, &g.window, groups, &(nd_pack_options){.stream = ctx.stream}, &conv, &err));
        OK(nd_conv_run(conv, twin(x), &g.pads, &own, twin(out), &ctx));
    }
    release_kept();
}

static void convolutions_of_any_window_agree(BD_UNUSED void **state)
{
    uint64_t seed = 2;
    for (int round = 0; round < 60; round++)
        check_convolution(&seed, random_geometry(&seed, 0, 0), ONE_OF(&seed, 1, 1, 2, 3),
                          ONE_OF(&seed, 1, 3, 4, 8), ONE_OF(&seed, 16, 18, 20, 68));
    check_convolution(&seed, random_geometry(&seed, 7, 2), 1, 3, 64);
}

static void narrow_and_depthwise_convolutions_agree(BD_UNUSED void **state)
{
    uint64_t seed = 3;
    for (int round = 0; round < 40; round++) {
        check_convolution(&seed, random_geometry(&seed, 0, 0), ONE_OF(&seed, 3, 4, 16), 1, 1);
        check_convolution(&seed, random_geometry(&seed, 0, 0), ONE_OF(&seed, 1, 2, 4), ONE_OF(&seed, 1, 4),
                          ONE_OF(&seed, 1, 2, 4));
    }
}

static void pointwise_convolutions_agree(BD_UNUSED void **state)
{
    uint64_t seed = 4;
    for (int round = 0; round < 40; round++)
        check_convolution(&seed, random_geometry(&seed, 1, round % 4 ? 1 : 2), 1, ONE_OF(&seed, 5, 16),
                          ONE_OF(&seed, 3, 32));
}

static void convolutions_by_winograd_agree(BD_UNUSED void **state)
{
    uint64_t seed = 5;
    for (int round = 0; round < 30; round++)
        check_convolution(&seed, random_geometry(&seed, 3, 1), 1, ONE_OF(&seed, 32, 35),
                          ONE_OF(&seed, 32, 41));
    check_convolution(&seed, (geometry){{{3, 3}, {1, 1}, {1, 1}}, {{1, 1}, {1, 1}}, 1, {7, 7}, {7, 7}}, 1,
                      512, 64);
}

/* The weights are positive, so that a window which holds the outlier has no small sum of large terms. */
static void an_outlier_spoils_no_more_of_a_winograd_tile_than_on_the_cpu(BD_UNUSED void **state)
{
    static const double outliers[] = {NAN, INFINITY, -INFINITY, 1e9, -99999, -1e34};
    uint64_t seed = 9;
    for (size_t round = 0; round < 4 * BD_COUNT(outliers); round++, release_kept()) {
        geometry g = random_geometry(&seed, 3, 1);
        int64_t channels = ONE_OF(&seed, 32, 35);
        nd_array *weights = random_weights(&seed, ND_SHAPE(32, channels, 3, 3), 9 * channels);
        OK(nd_unary(ND_ABS, weights, weights, &ctx));
        OK(nd_scalar(ND_ADD, weights, 0.05, weights, &ctx));
        nd_array *x = random_dense(&seed, ND_SHAPE(g.images, g.size[0], g.size[1], channels));
        nd_array *out = random_dense(&seed, ND_SHAPE(g.images, g.out_size[0], g.out_size[1], 32));
        put(x, random_int(&seed, 0, nd_count(x) - 1), outliers[round % BD_COUNT(outliers)]);
        ON_BOTH (1e-4, "round %zu", round) {
            BD_AUTO(nd_conv) conv = NULL;
            OK(nd_conv_new(weights, &g.window, 1, &(nd_pack_options){.stream = ctx.stream}, &conv, &err));
            OK(nd_conv_run(conv, twin(x), &g.pads, &(nd_epilogue){.residual = twin(out)}, twin(out), &ctx));
        }
    }
}

static void poolings_agree(BD_UNUSED void **state)
{
    uint64_t seed = 6;
    for (int round = 0; round < 150; round++, release_kept()) {
        geometry g = random_geometry(&seed, 0, 0);
        g.out_size[1] += round % 5 == 0; /* as under ceil_mode */
        int64_t channels = ONE_OF(&seed, 1, 3, 8, 36);
        nd_array *x = random_dense(&seed, ND_SHAPE(g.images, g.size[0], g.size[1], channels));
        nd_array *out = random_dense(&seed, ND_SHAPE(g.images, g.out_size[0], g.out_size[1], channels));
        nd_array *global = random_dense(&seed, ND_SHAPE(g.images, channels));
        put(x, random_int(&seed, 0, nd_count(x) - 1), round % 2 ? NAN : -INFINITY);
        ON_BOTH (1e-6, "round %d", round) {
            OK(nd_pool2d((nd_pool_kind)(round % 3), twin(x), &g.window, &g.pads, twin(out), &ctx));
            OK(nd_global_pool2d((nd_pool_kind)(round % 3), twin(x), twin(global), &ctx));
        }
    }
}

static void norms_agree_whichever_operands_coincide(BD_UNUSED void **state)
{
    enum {
        MOST_MEMBERS = 3
    };
    uint64_t seed = 7;
    for (int round = 0; round < 80; round++, release_kept()) {
        int members = (int)random_int(&seed, 1, MOST_MEMBERS);
        const nd_array *x[MOST_MEMBERS], *out[MOST_MEMBERS];
        nd_norm norms[MOST_MEMBERS];
        for (int i = 0; i < members; i++) {
            int64_t length = ONE_OF(&seed, 1, 7, 32, 384, 1024, 1300, 301);
            nd_shape shape = *ND_SHAPE(random_int(&seed, 1, 11), length);
            x[i] = random_dense(&seed, &shape);
            out[i] = random_int(&seed, 0, 1) ? random_dense(&seed, &shape) : x[i];
            norms[i] = (nd_norm){1, 1e-5F, round % 3 == 0, maybe(&seed, ND_SHAPE(length)),
                                 maybe(&seed, ND_SHAPE(length))};
        }
        ON_BOTH (1e-5, "round %d", round)
            for (int i = 0; i < members; i++) {
                const nd_norm *n = &norms[i];
                nd_norm own = {1, n->epsilon, n->rms, twin(n->scale), twin(n->bias)};
                next_member();
                OK(nd_layer_norm(twin(x[i]), &own, twin(out[i]), &ctx));
            }
    }
}

/* [batch, heads, rows, depth], lying as it does in a model: with the heads side by side in each row. */
static nd_array heads_view(uint64_t *seed, int64_t batch, int64_t heads, int64_t rows, int64_t depth)
{
    return *KEEP(permute, random_dense(seed, ND_SHAPE(batch, rows, heads, depth)), ((int[]){0, 2, 1, 3}));
}

static nd_array random_mask(uint64_t *seed, int64_t batch, int64_t heads, int64_t queries, int64_t keys)
{
    const nd_shape *shape =
        ND_SHAPE(ONE_OF(seed, 1, batch), ONE_OF(seed, 1, heads), ONE_OF(seed, 1, queries), keys);
    nd_array *mask = random_view(seed, ND_F32, shape, -2, 2, NULL);
    /* A row hides a run of keys from its start, which may be all of them. */
    for (int64_t row = 0; row < nd_count(mask); row += keys)
        for (int64_t key = ONE_OF(seed, 0, 1, keys / 2, keys - 1, keys) - 1; key >= 0; key--)
            put(mask, row + key, row % 3 ? -INFINITY : -3e38);
    return *mask;
}

static nd_attention_member random_member(uint64_t *seed, int64_t depth, int64_t value_depth)
{
    int64_t batch = ONE_OF(seed, 1, 1, 2), shared_heads = random_int(seed, 1, 2),
            heads = shared_heads * ONE_OF(seed, 1, 2);
    int64_t queries = ONE_OF(seed, 1, 9, 16, 17, 64, 70), keys = ONE_OF(seed, 0, 1, 5, 32, 33, 70);
    nd_attention_member m = {heads_view(seed, batch, heads, queries, depth),
                             heads_view(seed, batch, shared_heads, keys, depth),
                             heads_view(seed, batch, shared_heads, keys, value_depth),
                             .out = heads_view(seed, batch, heads, queries, value_depth)};
    if (keys > 0 && random_int(seed, 0, 2) == 0) {
        m.k = *random_view(seed, ND_F32, &m.k.shape, -1, 1, NULL);
        m.v = *random_view(seed, ND_F32, &m.v.shape, -1, 1, NULL);
    }
    if (keys > 0 && random_int(seed, 0, 1))
        m.masks[0] = random_mask(seed, batch, heads, queries, keys);
    if (random_int(seed, 0, 4) == 0)
        put(&m.q, 0, NAN);
    return m;
}

static void ragged_attention_agrees(BD_UNUSED void **state)
{
    enum {
        MOST_MEMBERS = 4
    };
    uint64_t seed = 8;
    for (int round = 0; round < 50; round++, release_kept()) {
        int64_t depth = ONE_OF(&seed, 1, 6, 32, 32, 64, 80, 130),
                value_depth = round % 4 ? depth : ONE_OF(&seed, 3, 72);
        size_t count = (size_t)random_int(&seed, 1, MOST_MEMBERS);
        nd_attention_member members[MOST_MEMBERS], own[MOST_MEMBERS];
        for (size_t i = 0; i < count; i++)
            members[i] = random_member(&seed, depth, value_depth);
        ON_BOTH (1e-5, "round %d", round) {
            for (size_t i = 0; i < count; i++) {
                const nd_attention_member *m = &members[i];
                own[i] = (nd_attention_member){
                    *twin(&m->q), *twin(&m->k), *twin(&m->v), *twin(&m->out), {*twin(&m->masks[0])}};
            }
            OK(nd_attention(own, count, &(nd_attention_options){4 / sqrtf((float)depth), round % 3}, &ctx));
        }
    }
}

static void bounded_attention_agrees(BD_UNUSED void **state)
{
    uint64_t seed = 9;
    for (int round = 0; round < 60; round++, release_kept()) {
        int64_t depth = ONE_OF(&seed, 3, 32, 70), queries = ONE_OF(&seed, 1, 17, 64, 140),
                keys = ONE_OF(&seed, 5, 33, 150);
        nd_attention_member m = {heads_view(&seed, 2, 2, queries, depth),
                                 heads_view(&seed, 2, 1, keys, depth), heads_view(&seed, 2, 1, keys, depth),
                                 heads_view(&seed, 2, 2, queries, depth)};
        nd_attention_options options = {2 / sqrtf((float)depth), round % 3, round % 4 ? 0 : 0.5F, -2,
                                        round % 5 == 0};
        m.window = nd_key_window_around(ONE_OF(&seed, -1, 0, 7, 100), ONE_OF(&seed, -1, 0, 0, 40),
                                        ONE_OF(&seed, 0, 0, -9, 20));
        if (random_int(&seed, 0, 2) == 0) {
            int64_t counts[] = {random_int(&seed, -1, keys + 2), random_int(&seed, 0, keys)};
            m.key_counts = *MAKE(nd_from_values, counts, ND_I64, ND_SHAPE(2), ND_C);
            m.window = nd_key_window_moved(m.window, -queries);
        }
        if (random_int(&seed, 0, 2) == 0)
            m.hidden = *random_view(&seed, ND_BOOL, ND_SHAPE(queries, ONE_OF(&seed, 1, keys)), 0, 1, NULL);
        if (random_int(&seed, 0, 2) == 0)
            m.masks[1] = *random_dense(&seed, ND_SHAPE(queries, 1));
        put(&m.k, random_int(&seed, 0, nd_count(&m.k) - 1), NAN);
        /* Where a row's weights are zeroed, only the CPU multiplies them by the values. */
        if (random_int(&seed, 0, 1))
            m.masks[0] = random_mask(&seed, 2, 2, queries, keys);
        else if (options.zeroed != ND_ZERO_NAN_ROWS)
            put(&m.v, random_int(&seed, 0, nd_count(&m.v) - 1), NAN);
        ON_BOTH (1e-5, "round %d", round) {
            nd_attention_member own = {*twin(&m.q),
                                       *twin(&m.k),
                                       *twin(&m.v),
                                       *twin(&m.out),
                                       {*twin(&m.masks[0]), *twin(&m.masks[1])},
                                       *twin(&m.hidden),
                                       m.window,
                                       *twin(&m.key_counts)};
            OK(nd_attention(&own, 1, &options, &ctx));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TWIN_TEST(products_agree_with_every_epilogue),
        TWIN_TEST(convolutions_of_any_window_agree),
        TWIN_TEST(narrow_and_depthwise_convolutions_agree),
        TWIN_TEST(pointwise_convolutions_agree),
        TWIN_TEST(convolutions_by_winograd_agree),
        TWIN_TEST(poolings_agree),
        TWIN_TEST(an_outlier_spoils_no_more_of_a_winograd_tile_than_on_the_cpu),
        TWIN_TEST(norms_agree_whichever_operands_coincide),
        TWIN_TEST(ragged_attention_agrees),
        TWIN_TEST(bounded_attention_agrees),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
