/* Layer normalisation and attention. */
#include "core/nn/attention.h"
#include "core/nn/norm.h"

#include "support.h"

static void check_norm_row(const nd_norm *norm, const nd_array *x, const nd_array *out, int64_t row)
{
    int64_t length = x->strides[0];
    double values[200];
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0, at = row * length; i < length; i++, at++) {
        values[i] = floats(x)[at] + (norm->residual ? floats(norm->residual)[at] : 0);
        mean += norm->rms ? 0 : values[i] / (double)length;
        if (norm->sum)
            assert_close(floats(norm->sum)[at], values[i], 0);
    }
    for (int64_t i = 0; i < length; i++)
        variance += (values[i] - mean) * (values[i] - mean) / (double)length;
    for (int64_t i = 0; i < length; i++) {
        double scaled =
            (values[i] - mean) / sqrt(variance + norm->epsilon) * (norm->scale ? floats(norm->scale)[i] : 1);
        assert_close(floats(out)[row * length + i], scaled + (norm->bias ? floats(norm->bias)[i] : 0), 3e-6);
    }
}

static void norms_match_a_double_reference_also_in_place(BD_UNUSED void **state)
{
    for (int64_t length = 1; length < 200; length++) {
        GUARDED x = noise(ND_F32, ND_SHAPE(3, 1, length));
        GUARDED residual = noise(ND_F32, &x.shape);
        GUARDED scale = noise(ND_F32, ND_SHAPE(length));
        GUARDED bias = noise(ND_F32, ND_SHAPE(length));
        GUARDED sum = blank(ND_F32, &x.shape);
        GUARDED out = blank(ND_F32, &x.shape);
        nd_norm norm = {(int)between(1, 2),
                        0.01F,
                        between(0, 1),
                        between(0, 1) ? &scale : NULL,
                        between(0, 1) ? &bias : NULL,
                        between(0, 1) ? &residual : NULL};
        norm.sum = norm.residual && between(0, 1) ? &sum : NULL;

        assert_ok(nd_layer_norm(&x, &norm, &out, &err), err);

        for (int64_t row = 0; row < 3; row++)
            check_norm_row(&norm, &x, &out, row);
        assert_ok(nd_layer_norm(&x, &norm, &x, &err), err);
        assert_same_bits(&x, &out);
    }
}

static void a_large_mean_does_not_swamp_the_variance(BD_UNUSED void **state)
{
    GUARDED x = blank(ND_F32, ND_SHAPE(2000, 100));
    for (int64_t i = 0; i < nd_count(&x); i++)
        floats(&x)[i] = i % 2 ? 10001 : 9999;

    assert_ok_on_workers(nd_layer_norm(&x, &(nd_norm){.axes = 1}, &x, &err));

    for (int64_t i = 0; i < nd_count(&x); i++)
        assert_close(floats(&x)[i], i % 2 ? 1 : -1, 1e-6);
}

/* An element of an array that broadcasts to rank 4, or that has fewer heads than `heads`. */
static double element(const nd_array *a, int64_t heads, const int64_t at[4])
{
    const float *p = a->data;
    for (int axis = 0, own = a->shape.rank - 4; axis < 4; axis++, own++) {
        if (own >= 0 && a->shape.dims[own] > 1)
            p += (axis == 1 ? at[1] / (heads / a->shape.dims[own]) : at[axis]) * a->strides[own];
    }
    return *p;
}

static void check_query(const nd_attention_member *m, const nd_attention_options *options, int64_t batch,
                        int64_t head, int64_t query)
{
    int64_t heads = m->q.shape.dims[1];
    int64_t keys = m->k.shape.dims[2];
    double weights[600];
    double total = 0;
    for (int64_t key = 0; key < keys; key++) {
        double score = m->mask.data ? element(&m->mask, heads, (int64_t[]){batch, head, query, key}) : 0;
        for (int64_t i = 0; i < m->q.shape.dims[3]; i++)
            score += options->scale * element(&m->q, heads, (int64_t[]){batch, head, query, i}) *
                     element(&m->k, heads, (int64_t[]){batch, head, key, i});
        total += weights[key] = exp(score);
    }
    bool is_zeroed =
        total == 0 ? options->zeroed != ND_ZERO_NO_ROWS : isnan(total) && options->zeroed == ND_ZERO_NAN_ROWS;
    for (int64_t i = 0; i < m->v.shape.dims[3]; i++) {
        double sum = 0;
        for (int64_t key = 0; key < keys; key++)
            sum += weights[key] * element(&m->v, heads, (int64_t[]){batch, head, key, i});
        assert_close(element(&m->out, heads, (int64_t[]){batch, head, query, i}), is_zeroed ? 0 : sum / total,
                     2e-6);
    }
}

static void check_attention(int64_t batch, int64_t queries, int64_t keys, int64_t depth)
{
    int64_t shared_heads = between(1, 2);
    int64_t heads = shared_heads * between(1, 2);
    int64_t value_depth = between(1, 36);
    bool keys_transposed = between(0, 1);
    nd_shape masks[] = {*ND_SHAPE(keys), *ND_SHAPE(queries, keys), *ND_SHAPE(batch, 1, 1, keys),
                        *ND_SHAPE(heads, queries, 1), *ND_SHAPE(batch, heads, queries, keys)};
    GUARDED q = noise(ND_F32, ND_SHAPE(batch, queries, heads, depth));
    GUARDED k = noise(ND_F32, keys_transposed ? ND_SHAPE(batch, shared_heads, depth, keys)
                                              : ND_SHAPE(batch, keys, shared_heads, depth));
    GUARDED v = noise(ND_F32, ND_SHAPE(batch, keys, shared_heads, value_depth));
    GUARDED mask = noise(ND_F32, &masks[between(0, BD_COUNT(masks) - 1)]);
    GUARDED out = blank(ND_F32, ND_SHAPE(batch, queries, heads, value_depth));
    for (int64_t i = 0; i < nd_count(&mask); i += between(1, 5))
        floats(&mask)[i] = -INFINITY;
    nd_attention_member m = {swapped(q, 1, 2), keys_transposed ? swapped(k, 2, 3) : swapped(k, 1, 2),
                             swapped(v, 1, 2), between(0, 3) ? mask : (nd_array){0}, swapped(out, 1, 2)};
    nd_attention_options options = {0.3F, (nd_zeroed_rows)between(ND_ZERO_NO_ROWS, ND_ZERO_NAN_ROWS)};
    if (nd_count(&q) > 0 && between(0, 1))
        floats(&q)[between(0, nd_count(&q) - 1)] = NAN;

    assert_ok(nd_attention(&m, 1, &options, &err), err);

    for (int64_t i = 0; i < batch * heads * queries; i++)
        check_query(&m, &options, i / queries / heads, i / queries % heads, i % queries);
}

static void attention_matches_a_double_reference(BD_UNUSED void **state)
{
    for (int round = 0; round < 60; round++)
        check_attention(between(1, 2), between(1, 9), between(1, 35), between(0, 1) ? 8 : between(1, 18));
    check_attention(1, 101, 21, 4);
    check_attention(1, 3, 555, 8);
}

static void a_member_has_the_same_bits_in_any_batch_and_on_any_threads(BD_UNUSED void **state)
{
    const int64_t lengths[] = {5, 70, 0, 1, 33};
    GUARDED tokens = noise(ND_F32, ND_SHAPE(109, 1, 6, 32));
    GUARDED together = blank(ND_F32, &tokens.shape);
    GUARDED alone = blank(ND_F32, &tokens.shape);
    nd_attention_member members[BD_COUNT(lengths)];
    nd_attention_options options = {0.2F};
    for (int64_t i = 0, first = 0; i < (int64_t)BD_COUNT(lengths); first += lengths[i++]) {
        nd_array x = swapped(swapped(part_of(&tokens, first, lengths[i]), 0, 1), 1, 2);
        members[i] = (nd_attention_member){x, x, x, .out = x};
        members[i].out.data = part_of(&alone, first, lengths[i]).data;
        assert_ok(nd_attention(&members[i], 1, &options, &err), err);
        members[i].out.data = part_of(&together, first, lengths[i]).data;
    }

    assert_ok_on_workers(nd_attention(members, BD_COUNT(members), &options, &err));

    assert_same_bits(&together, &alone);
}

static void shapes_that_do_not_fit_are_refused(BD_UNUSED void **state)
{
    GUARDED x = noise(ND_F32, ND_SHAPE(1, 2, 3, 4));
    GUARDED other = noise(ND_F32, ND_SHAPE(1, 2, 5, 4));
    nd_attention_options options = {1};

    assert_fails(nd_attention(&(nd_attention_member){x, other, x, .out = x}, 1, &options, &err), err,
                 BD_INVALID, "keys [1,2,5,4]");
    assert_fails(nd_attention(&(nd_attention_member){x, x, x, other, x}, 1, &options, &err), err, BD_INVALID,
                 "the mask");
    assert_fails(nd_layer_norm(&x, &(nd_norm){1, .scale = &other}, &x, &err), err, BD_INVALID, "the scale");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(norms_match_a_double_reference_also_in_place),
        cmocka_unit_test(a_large_mean_does_not_swamp_the_variance),
        cmocka_unit_test(attention_matches_a_double_reference),
        cmocka_unit_test(a_member_has_the_same_bits_in_any_batch_and_on_any_threads),
        cmocka_unit_test(shapes_that_do_not_fit_are_refused),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
