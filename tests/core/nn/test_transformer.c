/* Layer normalisation and attention. */
#include "core/nn/attention/attention.h"
#include "core/nn/norm/norm.h"

#include "support.h"

static void check_norm_row(const nd_norm *norm, const nd_array *x, const nd_array *out, int64_t row)
{
    int64_t length = x->strides[0];
    double values[330];
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0, at = row * length; i < length; i++, at++) {
        values[i] = floats(x)[at];
        mean += norm->rms ? 0 : values[i] / (double)length;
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
    for (int64_t length = 1; length < 330; length++) {
        GUARDED x = noise(ND_F32, ND_SHAPE(6, 1, length));
        GUARDED scale = noise(ND_F32, ND_SHAPE(length));
        GUARDED bias = noise(ND_F32, ND_SHAPE(length));
        GUARDED out = blank(ND_F32, &x.shape);
        nd_norm norm = {(int)between(1, 2), 0.01F, between(0, 1), between(0, 1) ? &scale : NULL,
                        between(0, 1) ? &bias : NULL};

        assert_ok(nd_layer_norm(&x, &norm, &out, ND_HOST(&err)), err);

        for (int64_t row = 0; row < 6; row++)
            check_norm_row(&norm, &x, &out, row);
        nd_array first = part_of(&x, 0, 1), rest = part_of(&x, 1, 5);
        assert_ok(nd_layer_norm(&first, &norm, &first, ND_HOST(&err)), err);
        assert_ok(nd_layer_norm(&rest, &norm, &rest, ND_HOST(&err)), err);
        assert_same_bits(&x, &out);
    }
}

static void a_large_mean_does_not_swamp_the_variance(BD_UNUSED void **state)
{
    GUARDED x = blank(ND_F32, ND_SHAPE(2000, 100));
    for (int64_t i = 0; i < nd_count(&x); i++)
        floats(&x)[i] = i % 2 ? 10001 : 9999;

    assert_ok_on_workers(nd_layer_norm(&x, &(nd_norm){.axes = 1}, &x, ND_HOST(&err)));

    for (int64_t i = 0; i < nd_count(&x); i++)
        assert_close(floats(&x)[i], i % 2 ? 1 : -1, 1e-6);
}

/* An element of an array that broadcasts to rank 4, or that has fewer heads than `heads`. 0 of none. */
static double element(const nd_array *a, int64_t heads, const int64_t at[4])
{
    int64_t offset = 0;
    for (int axis = 0, own = a->shape.rank - 4; axis < 4; axis++, own++) {
        if (own >= 0 && a->shape.dims[own] > 1)
            offset += (axis == 1 ? at[1] / (heads / a->shape.dims[own]) : at[axis]) * a->strides[own];
    }
    return !a->data ? 0.0 : a->dtype == ND_BOOL ? (double)((bool *)a->data)[offset] : floats(a)[offset];
}

/* `at` is the example, the head, the query and the key. */
static bool is_seen(const nd_attention_member *m, const int64_t at[4])
{
    const int64_t *counts = m->key_counts.data;
    int64_t distance = at[3] - at[2] - (counts ? counts[at[0]] : 0);
    return (!counts || at[3] < counts[at[0]]) &&
           (!m->window.is_set || (distance >= m->window.first && distance <= m->window.last));
}

static double mask_term(const nd_attention_member *m, const int64_t at[4])
{
    return element(&m->masks[0], m->q.shape.dims[1], at) + element(&m->masks[1], m->q.shape.dims[1], at);
}

static double score_of(const nd_attention_member *m, const nd_attention_options *options, const int64_t at[4])
{
    int64_t heads = m->q.shape.dims[1];
    double score = 0;
    for (int64_t i = 0; i < m->q.shape.dims[3]; i++)
        score += options->scale * element(&m->q, heads, (int64_t[]){at[0], at[1], at[2], i}) *
                 element(&m->k, heads, (int64_t[]){at[0], at[1], at[3], i});
    if (options->softcap > 0)
        score = options->softcap * tanh(score / options->softcap);
    return element(&m->hidden, heads, at) ? options->fill : score + mask_term(m, at);
}

static void check_query(const nd_attention_member *m, const nd_attention_options *options, int64_t batch,
                        int64_t head, int64_t query)
{
    int64_t heads = m->q.shape.dims[1];
    int64_t keys = m->k.shape.dims[2];
    int64_t seen[600];
    int64_t count = 0;
    double weights[600];
    double total = 0;
    bool is_masked_out = true, is_closed = true;
    for (int64_t key = 0; key < keys; key++) {
        int64_t at[] = {batch, head, query, key};
        if (!is_seen(m, at))
            continue;
        is_masked_out &= mask_term(m, at) == -INFINITY;
        double score = score_of(m, options, at);
        is_closed &= score <= options->fill;
        total += weights[count] = exp(score);
        seen[count++] = key;
    }
    if (is_closed && options->averages_masked_rows)
        for (count = 0, total = 0; count < keys; total++, count++)
            seen[count] = count, weights[count] = 1;
    bool is_zeroed =
        !(total > 0) && (options->zeroed == ND_ZERO_NAN_ROWS ||
                         (options->zeroed == ND_ZERO_MASKED_ROWS && (total == 0 || is_masked_out)));
    for (int64_t i = 0; i < m->v.shape.dims[3]; i++) {
        double sum = 0;
        for (int64_t j = 0; j < count; j++)
            sum += (is_zeroed ? 0 : weights[j] / total) *
                   element(&m->v, heads, (int64_t[]){batch, head, seen[j], i});
        assert_close(element(&m->out, heads, (int64_t[]){batch, head, query, i}), sum, 2e-6);
    }
}

static nd_shape any_mask_shape(int64_t batch, int64_t heads, int64_t queries, int64_t keys)
{
    nd_shape shapes[] = {*ND_SCALAR,
                         *ND_SHAPE(keys),
                         *ND_SHAPE(queries, keys),
                         *ND_SHAPE(batch, 1, 1, keys),
                         *ND_SHAPE(heads, queries, 1),
                         *ND_SHAPE(batch, heads, queries, keys)};
    return shapes[between(0, BD_COUNT(shapes) - 1)];
}

static void spoil_one(const nd_array *a, float value)
{
    if (nd_count(a) > 0 && between(0, 1))
        floats(a)[between(0, nd_count(a) - 1)] = value;
}

static void check_attention(int64_t batch, int64_t queries, int64_t keys, int64_t depth, nd_key_window window)
{
    int64_t shared_heads = between(1, 2);
    int64_t heads = shared_heads * between(1, 2);
    int64_t value_depth = between(0, 7) ? between(1, 36) : 16 * between(1, 5);
    bool keys_transposed = between(0, 1);
    nd_shape shapes[3];
    for (size_t i = 0; i < BD_COUNT(shapes); i++)
        shapes[i] = any_mask_shape(batch, heads, queries, keys);
    GUARDED q = noise(ND_F32, ND_SHAPE(batch, queries, heads, depth));
    GUARDED k = noise(ND_F32, keys_transposed ? ND_SHAPE(batch, shared_heads, depth, keys)
                                              : ND_SHAPE(batch, keys, shared_heads, depth));
    GUARDED v = noise(ND_F32, ND_SHAPE(batch, keys, shared_heads, value_depth));
    GUARDED mask = noise(ND_F32, &shapes[0]);
    GUARDED bias = noise(ND_F32, &shapes[1]);
    GUARDED hidden = blank(ND_BOOL, &shapes[2]);
    GUARDED out = blank(ND_F32, ND_SHAPE(batch, queries, heads, value_depth));
    for (int64_t i = between(0, 1); i < nd_count(&mask); i += between(1, 5))
        floats(&mask)[i] = -INFINITY;
    for (int64_t i = 0; i < nd_count(&hidden); i++)
        ((bool *)hidden.data)[i] = between(0, 3) == 0;
    nd_attention_member m = {swapped(q, 1, 2),
                             keys_transposed ? swapped(k, 2, 3) : swapped(k, 1, 2),
                             swapped(v, 1, 2),
                             swapped(out, 1, 2),
                             {between(0, 3) ? mask : (nd_array){0}, between(0, 2) ? (nd_array){0} : bias},
                             between(0, 2) ? (nd_array){0} : hidden,
                             window};
    nd_attention_options options = {0.3F, (nd_zeroed_rows)between(ND_ZERO_NO_ROWS, ND_ZERO_NAN_ROWS),
                                    between(0, 3) ? 0 : 0.5F, -2, between(0, 3) == 0};
    int64_t counts[] = {between(-1, keys + 2), between(0, keys)};
    if (!options.averages_masked_rows && between(0, 2) == 0) {
        m.key_counts = nd_borrow(counts, ND_I64, ND_SHAPE(batch));
        m.window = nd_key_window_moved(window, -queries);
    }
    spoil_one(&q, NAN);
    spoil_one(&k, NAN);
    spoil_one(&v, between(0, 1) ? NAN : INFINITY);

    assert_ok(nd_attention(&m, 1, &options, ND_HOST(&err)), err);

    for (int64_t i = 0; i < batch * heads * queries; i++)
        check_query(&m, &options, i / queries / heads, i / queries % heads, i % queries);
}

static void attention_matches_a_double_reference(BD_UNUSED void **state)
{
    nd_key_window none = {0};
    for (int round = 0; round < 100; round++)
        check_attention(between(1, 2), between(1, 9), between(1, 35), between(0, 1) ? 8 : between(1, 18),
                        none);
    check_attention(1, 101, 21, 4, none);
    check_attention(1, 3, 555, 8, none);
    check_attention(1, 14, 113, 100, none);
}

static nd_key_window any_window(int64_t size)
{
    int64_t left = between(0, 2) ? between(0, size) : -1;
    int64_t right = between(0, 1) ? 0 : between(-1, size);
    return nd_key_window_around(left, right, between(0, 1) ? 0 : between(-size, size));
}

static void a_window_hides_keys_and_values_even_if_they_are_not_finite(BD_UNUSED void **state)
{
    for (int round = 0; round < 60; round++)
        check_attention(between(1, 2), between(1, 110), between(1, 130), between(1, 4), any_window(40));
    check_attention(1, 50, 599, 2, nd_key_window_around(540, 0, 545));
    check_attention(1, 50, 50, 2, nd_key_window_around(INT64_MAX, INT64_MAX, 0));
}

static void the_mean_of_keys_seen_is_that_of_counting_them(BD_UNUSED void **state)
{
    for (int round = 0; round < 300; round++) {
        int64_t queries = between(1, 20), keys = between(0, 20);
        nd_attention_member m = {.window = any_window(25)};
        double pairs = 0;
        for (int64_t i = 0; i < queries * keys; i++)
            pairs += is_seen(&m, (int64_t[]){0, 0, i / keys, i % keys});

        assert_close(nd_mean_keys_seen(&m.window, queries, keys), pairs / (double)queries, 1e-12);
    }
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
        members[i] = (nd_attention_member){x, x, x, x, .window = nd_key_window_around(i % 2 ? 9 : -1, -1, 0)};
        members[i].out.data = part_of(&alone, first, lengths[i]).data;
        assert_ok(nd_attention(&members[i], 1, &options, ND_HOST(&err)), err);
        members[i].out.data = part_of(&together, first, lengths[i]).data;
    }

    assert_ok_on_workers(nd_attention(members, BD_COUNT(members), &options, ND_HOST(&err)));

    assert_same_bits(&together, &alone);
}

static void threads_that_share_one_head_change_no_bit(BD_UNUSED void **state)
{
    GUARDED x = noise(ND_F32, ND_SHAPE(1, 1, 301, 8));
    GUARDED shared = blank(ND_F32, &x.shape);
    GUARDED alone = blank(ND_F32, &x.shape);
    nd_attention_member m = {x, x, x, alone, .window = nd_key_window_around(200, 70, 0)};
    nd_attention_options options = {0.2F};
    assert_ok(nd_attention(&m, 1, &options, ND_HOST(&err)), err);
    m.out = shared;

    assert_ok_on_workers(nd_attention(&m, 1, &options, ND_HOST(&err)));

    assert_same_bits(&shared, &alone);
}

static void scores_far_below_the_greatest_weigh_nothing(BD_UNUSED void **state)
{
    float ones[] = {1}, gaps[] = {0, -80, -88, -1e4F, -INFINITY}, values[] = {0, 1e30F, 1e38F, 1e38F, 1e38F};
    GUARDED out = blank(ND_F32, ND_SHAPE(1, 1, 1, 1));
    nd_attention_member m = {nd_borrow(ones, ND_F32, &out.shape),
                             nd_borrow(gaps, ND_F32, ND_SHAPE(1, 1, 5, 1)),
                             nd_borrow(values, ND_F32, ND_SHAPE(1, 1, 5, 1)), out};

    assert_ok(nd_attention(&m, 1, &(nd_attention_options){1}, ND_HOST(&err)), err);

    assert_close(floats(&out)[0] / (exp(-80) * 1e30), 1, 2e-5);
}

static void shapes_that_do_not_fit_are_refused(BD_UNUSED void **state)
{
    GUARDED x = noise(ND_F32, ND_SHAPE(1, 2, 3, 4));
    GUARDED other = noise(ND_F32, ND_SHAPE(1, 2, 5, 4));
    nd_attention_options options = {1};

    assert_fails(nd_attention(&(nd_attention_member){x, other, x, .out = x}, 1, &options, ND_HOST(&err)), err,
                 BD_INVALID, "keys [1,2,5,4]");
    assert_fails(nd_attention(&(nd_attention_member){x, x, x, x, {other}}, 1, &options, ND_HOST(&err)), err,
                 BD_INVALID, "the mask");
    assert_fails(nd_layer_norm(&x, &(nd_norm){1, .scale = &other}, &x, ND_HOST(&err)), err, BD_INVALID,
                 "the scale");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(norms_match_a_double_reference_also_in_place),
        cmocka_unit_test(a_large_mean_does_not_swamp_the_variance),
        cmocka_unit_test(attention_matches_a_double_reference),
        cmocka_unit_test(a_window_hides_keys_and_values_even_if_they_are_not_finite),
        cmocka_unit_test(the_mean_of_keys_seen_is_that_of_counting_them),
        cmocka_unit_test(a_member_has_the_same_bits_in_any_batch_and_on_any_threads),
        cmocka_unit_test(threads_that_share_one_head_change_no_bit),
        cmocka_unit_test(scores_far_below_the_greatest_weigh_nothing),
        cmocka_unit_test(shapes_that_do_not_fit_are_refused),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
