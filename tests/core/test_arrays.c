/* Arrays, views, joins and stacks. */
#include "core/array/stack.h"
#include "core/fixture.h"

static void a_new_array_is_dense_in_its_order(BD_UNUSED void **state)
{
    assert_strides(MAKE(nd_empty, ND_F32, ND_SHAPE(2, 3, 4), ND_C), 12, 4, 1);
    assert_strides(MAKE(nd_empty, ND_F32, ND_SHAPE(2, 3, 4), ND_F), 1, 2, 6);
    assert_all(MAKE(nd_zeros, ND_I64, ND_SHAPE(2, 3), ND_F), 0);
    assert_all(MAKE(nd_ones, ND_U8, ND_SHAPE(1, 2, 1, 2, 1, 2, 1, 2), ND_C), 1);
    assert_values(MAKE(nd_linspace, ND_F32, 1, 2, 5), 1, 1.25, 1.5, 1.75, 2);
    assert_values(MAKE(nd_linspace, ND_F64, 0.1, 0.3, 1), 0.1);

    nd_array *listed = MAKE(nd_from_values, ((float[]){1, 2, 3, 4, 5, 6}), ND_F32, ND_SHAPE(2, 3), ND_F);
    assert_values(listed, 1, 2, 3, 4, 5, 6);
    assert_memory_equal(visible(listed)->data, ((float[]){1, 4, 2, 5, 3, 6}), 6 * sizeof(float));
}

static void impossible_sizes_are_refused(BD_UNUSED void **state)
{
    REFUSED(nd_empty(ND_F32, ND_SHAPE(INT64_MAX / 2, 3), ND_C, kept(), &ctx), "overflows");
    REFUSED(nd_empty(ND_F32, ND_SHAPE(0, 1LL << 40, 1LL << 40), ND_C, kept(), &ctx), "overflows");
    REFUSED(nd_zeros(ND_F32, ND_SHAPE(2, -1), ND_C, kept(), &ctx), "[2,-1] has a negative extent");
    REFUSED(nd_empty(ND_F32, &(nd_shape){9}, ND_C, kept(), &ctx), "rank 9");
    REFUSED(nd_linspace(ND_F32, 0, 1, -1, kept(), &ctx), "negative");
    assert_fails(nd_empty(ND_F32, ND_SHAPE(1LL << 60), ND_C, kept(), &ctx), err, BD_NO_MEMORY,
                 "out of memory");
}

static bool equal(const nd_array *a, const nd_array *b)
{
    bool answer = false;
    OK(nd_equal(a, b, &answer, &ctx));
    return answer;
}

static void equality_looks_at_shape_and_values_only(BD_UNUSED void **state)
{
    nd_array *a = counting(ND_C, ND_SHAPE(2, 3), 0);
    assert_true(equal(a, counting(ND_F, ND_SHAPE(2, 3), 0)));
    assert_false(equal(a, counting(ND_C, ND_SHAPE(3, 2), 0)));
    assert_false(equal(a, counting(ND_C, ND_SHAPE(2, 3), 1)));
}

static void a_view_keeps_its_parent_alive(BD_UNUSED void **state)
{
    nd_array *parent = counting(ND_C, ND_SHAPE(3, 2), 0), *row = KEEP(nd_slice, parent, 1);
    nd_release(parent);
    filled(ND_C, ND_SHAPE(3, 2), -1); /* would take over a freed block */
    assert_values(row, 2, 3);
}

static void a_write_changes_exactly_the_views_elements(BD_UNUSED void **state)
{
    uint64_t seed = 1;
    for (int round = 0; round < 300; round++, release_kept()) {
        nd_shape shape = random_shape(&seed, 0);
        nd_array *parent, *view = random_view(&seed, ND_F32, &shape, 0, 1, &parent);
        OK(nd_fill(view, 7, &ctx));
        assert_all(view, 7);
        int64_t changed = 0;
        for (int64_t i = 0; i < nd_count(parent); i++)
            changed += get(parent, i) == 7;
        assert_int_equal(changed, nd_count(view));
    }
}

static void element_wise_stride_follows_the_arrays_own_order(BD_UNUSED void **state)
{
    nd_array *c = counting(ND_C, ND_SHAPE(3, 4, 5), 0), *f = counting(ND_F, ND_SHAPE(3, 4, 5), 0);
    assert_int_equal(nd_ews(c), 1);
    assert_int_equal(nd_ews(f), 1);
    assert_int_equal(nd_ews(KEEP(nd_slice, c, 1)), 1);
    assert_int_equal(nd_ews(KEEP(nd_slice, f, 1)), 3);
    assert_int_equal(nd_ews(KEEP(nd_range, c, 2, 2, 1, 1)), 5); /* an axis of extent 1 is dropped */
    assert_int_equal(nd_ews(KEEP(nd_range, c, 2, 0, 4, 1)), 0);
    assert_int_equal(nd_ews(KEEP(permute, c, ((int[]){2, 1, 0}))), 0);
    assert_int_equal(nd_ews(KEEP(nd_range, KEEP(nd_tad, c, 0, ND_AXIS(0)), 0, 1, 1, 1)),
                     1); /* a lone element */
}

static void slice_and_transpose_are_views(BD_UNUSED void **state)
{
    nd_array *a = counting(ND_C, ND_SHAPE(2, 3), 0), *flipped = transposed(a);
    assert_shape(flipped, 3, 2);
    assert_int_equal(flipped->order, ND_F);
    assert_int_equal(nd_ews(flipped), 1);
    put(KEEP(nd_slice, a, 1), 0, 9);
    assert_values(flipped, 0, 9, 1, 4, 2, 5);
    assert_values(KEEP(nd_range, a, -1, 2, 2, -2), 2, 0, 5, 9);
    assert_values(KEEP(nd_broadcast, KEEP(nd_slice, a, 0), ND_SHAPE(2, 3)), 0, 1, 2, 0, 1, 2);
}

static void bad_views_are_refused(BD_UNUSED void **state)
{
    nd_array *a = counting(ND_C, ND_SHAPE(2, 3), 0);
    nd_axes axes;
    REFUSED(nd_slice(a, 2, kept(), &err), "no slice 2");
    REFUSED(nd_slice(blank(ND_F32, ND_SCALAR), 0, kept(), &err), "no slice 0");
    REFUSED(nd_range(a, 1, 1, 2, 2, kept(), &err), "do not fit axis 1");
    REFUSED(nd_range(a, 1, 1, 3, INT64_MIN, kept(), &err), "do not fit axis 1");
    REFUSED(nd_broadcast(a, ND_SHAPE(3), kept(), &err), "does not broadcast");
    REFUSED(nd_reshape(a, ND_C, ND_SHAPE(4), kept(), &ctx), "cannot be reshaped");
    REFUSED(nd_tad(a, 0, ND_AXIS(2), kept(), &err), "axis 2 does not exist");
    REFUSED(nd_tad(a, 2, ND_AXIS(1), kept(), &err), "TAD 2 does not exist");
    REFUSED(nd_axes_from_list((int64_t[]){1, -1}, 2, 2, &axes, &err), "axis 1 is listed twice");
    REFUSED(nd_axes_from_list((int64_t[]){-3}, 1, 2, &axes, &err), "axis -3 does not exist");
}

static void reshape_is_a_view_only_where_there_is_a_stride(BD_UNUSED void **state)
{
    nd_array *c = counting(ND_C, ND_SHAPE(2, 3), 0), *same = MAKE(nd_reshape, c, ND_C, ND_SHAPE(3, 2));
    assert_ptr_equal(same->data, c->data);
    assert_values(same, 0, 1, 2, 3, 4, 5);

    nd_array *other = MAKE(nd_reshape, c, ND_F, ND_SHAPE(3, 2));
    assert_ptr_not_equal(other->data, c->data);
    assert_int_equal(other->order, ND_F);
    assert_values(other, 0, 4, 3, 2, 1, 5);

    nd_array *spaced = KEEP(nd_tad, counting(ND_C, ND_SHAPE(4, 3), 0), 1, ND_AXIS(0));
    nd_array *square = MAKE(nd_reshape, spaced, ND_F, ND_SHAPE(2, 2));
    assert_ptr_equal(square->data, spaced->data);
    assert_int_equal(square->order, ND_F);
    assert_values(square, 1, 7, 4, 10);
}

static void tads_count_last_axis_fastest_in_either_order(BD_UNUSED void **state)
{
    for (nd_order order = ND_C; order <= ND_F; order++) {
        nd_array *a = counting(order, ND_SHAPE(2, 3, 4), 0), layout;
        int64_t count;
        OK(nd_tad_layout(a, ND_AXIS(1), &layout, &count, &err));
        assert_int_equal(count, 8);
        assert_values(KEEP(nd_tad, a, 5, ND_AXIS(1)), 13, 17, 21);
        OK(nd_tad_layout(a, ND_AXIS(0) | ND_AXIS(2), &layout, &count, &err));
        assert_int_equal(count, 3);
        nd_array *wide = KEEP(nd_tad, a, 1, ND_AXIS(0) | ND_AXIS(2));
        assert_shape(wide, 2, 4);
        assert_int_equal(wide->order, order);
        assert_values(wide, 4, 5, 6, 7, 16, 17, 18, 19);
    }
}

static void only_a_vector_tad_has_an_element_wise_stride(BD_UNUSED void **state)
{
    nd_array *a = counting(ND_C, ND_SHAPE(2, 3, 4), 0);
    assert_int_equal(nd_ews(KEEP(nd_tad, a, 0, ND_AXIS(1))), 4);
    assert_int_equal(nd_ews(KEEP(nd_tad, a, 0, ND_AXIS(1) | ND_AXIS(2))), 0);
}

static void dup_is_independent_strings_included(BD_UNUSED void **state)
{
    nd_array *a = counting(ND_C, ND_SHAPE(2, 2), 0), *copy = MAKE(nd_dup, a, ND_F);
    put(a, 0, 9);
    assert_strides(copy, 1, 2);
    assert_values(copy, 0, 1, 2, 3);

    char text[] = "a\0bc";
    nd_array words = nd_borrow((nd_string[]){{text, 3}, {NULL, 0}, {text + 3, 1}}, ND_STRING, ND_SHAPE(3));
    const nd_string *reversed = MAKE(nd_dup, KEEP(nd_range, &words, 0, 2, 3, -1), ND_C)->data;
    memset(text, '?', 4);
    assert_memory_equal(reversed[0].bytes, "c", 1);
    assert_int_equal(reversed[1].size, 0);
    assert_memory_equal(reversed[2].bytes, "a\0b", 3);
}

static void images_change_between_planes_and_pixels(BD_UNUSED void **state)
{
    for (int64_t channels = 1; channels <= 9; channels++, release_kept()) {
        nd_array *planes = counting(ND_C, ND_SHAPE(2, channels, 37, 41), 0);
        nd_array *view = KEEP(permute, planes, ((int[]){0, 2, 3, 1})), *pixels = MAKE(nd_dup, view, ND_C);
        check_same_bits(pixels, view, HERE);
        check_same_bits(MAKE(nd_dup, KEEP(permute, pixels, ((int[]){0, 3, 1, 2})), ND_C), planes, HERE);
    }
}

static void joins_take_views_and_mixed_orders(BD_UNUSED void **state)
{
    nd_array pair[] = {*counting(ND_C, ND_SHAPE(2, 2), 0), *transposed(counting(ND_C, ND_SHAPE(2, 2), 4))};
    nd_array rows[] = {*VECTOR(1, 2), *VECTOR(3, 4)};
    for (nd_order order = ND_C; order <= ND_F; order++) {
        assert_values(MAKE(nd_vstack, pair, 2, order), 0, 1, 2, 3, 4, 6, 5, 7);
        assert_values(MAKE(nd_hstack, pair, 2, order), 0, 1, 4, 6, 2, 3, 5, 7);
        assert_shape(MAKE(nd_stack_arrays, pair, 2, order), 2, 2, 2);
        assert_shape(MAKE(nd_vstack, rows, 2, order), 2, 2);
        assert_shape(MAKE(nd_hstack, rows, 2, order), 1, 4);
    }
    assert_values(MAKE(nd_flatten, pair, 2, ND_C), 0, 1, 2, 3, 4, 6, 5, 7);
    assert_values(MAKE(nd_flatten, pair, 2, ND_F), 0, 2, 1, 3, 4, 5, 6, 7);

    nd_array *line = VECTOR(1, 2, 3, 4);
    OK(nd_concat((nd_array[]){*KEEP(nd_range, line, 0, 2, 2, 1), *KEEP(nd_range, line, 0, 0, 2, 1)}, 2, 0,
                 line, &ctx));
    assert_values(line, 3, 4, 1, 2);
}

static void joins_refuse_what_does_not_fit(BD_UNUSED void **state)
{
    nd_array pair[] = {*filled(ND_C, ND_SHAPE(2, 3), 0), *filled(ND_C, ND_SHAPE(3, 2), 0)};
    REFUSED(nd_vstack(pair, 2, ND_C, kept(), &ctx), "cannot join shape [3,2] to [2,3]");
    REFUSED(nd_hstack(pair, 2, ND_C, kept(), &ctx), "along axis 1");
    REFUSED(nd_stack_arrays(pair, 2, ND_C, kept(), &ctx), "cannot join");
    REFUSED(nd_vstack(pair, 0, ND_C, kept(), &ctx), "at least one");
    REFUSED(nd_flatten((nd_array[]){pair[0], *VECTOR_OF(ND_I8, 1)}, 2, ND_C, kept(), &ctx), "INT8");
    REFUSED(nd_stack_arrays(blank(ND_U8, ND_SHAPE(1, 1, 1, 1, 1, 1, 1, 1)), 1, ND_C, kept(), &ctx), "rank 8");
    nd_array vast = *KEEP(nd_broadcast, VECTOR_OF(ND_U8, 1), ND_SHAPE(1, INT64_MAX));
    REFUSED(nd_hstack((nd_array[]){vast, vast}, 2, ND_C, kept(), &ctx), "overflows");
}

static void tearing_undoes_stacking(BD_UNUSED void **state)
{
    uint64_t seed = 2;
    for (int round = 0; round < 200; round++, release_kept()) {
        nd_shape shape = random_shape(&seed, 0);
        nd_dtype dtype = (nd_dtype[]){ND_U8, ND_I16, ND_F32, ND_F32, ND_F64}[round % 5];
        nd_array parts[3], pieces[3];
        for (int i = 0; i < 3; i++)
            parts[i] = *random_view(&seed, dtype, &shape, 0, 100, NULL);
        nd_array *whole = MAKE(nd_stack_arrays, parts, 3, (nd_order)(round % 2));

        OK(nd_tear(whole, ND_AXIS(shape.rank + 1) - 2, pieces, &ctx));

        OK(nd_fill(whole, 0, &ctx));
        for (int i = 0; i < 3; i++) {
            assert_true(nd_shape_equal(&pieces[i].shape, &shape));
            check_same_bits(&pieces[i], &parts[i], HERE);
            nd_release(&pieces[i]);
        }
    }
}

static void a_stack_holds_members_of_unlike_shapes_back_to_back(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    const nd_array *members[] = {counting(ND_F, ND_SHAPE(2, 2), 0), VECTOR(4, 5, 6)};
    nd_stack stack;
    OK(nd_stack_join(members, 2, &stack, &ctx));
    assert_memory_equal(stack.members[0].data, ((float[]){0, 1, 2, 3, 4, 5, 6}), 7 * sizeof(float));
    REFUSED(nd_stack_as_array(&stack, kept(), &err), "member 1 has shape [3]");
    nd_array *second = kept();
    *second = nd_stack_member(&stack, 1);
    nd_stack_release(&stack);
    assert_values(second, 4, 5, 6);

    OK(nd_stack_join(members + 1, 1, &stack, &ctx));
    assert_ptr_equal(stack.members[0].data, members[1]->data);
    nd_stack_release(&stack);

    OK(nd_stack_from_rows(members[0], &stack, &ctx));
    assert_values(KEEP(nd_stack_as_array, &stack), 0, 1, 2, 3);
    nd_stack_release(&stack);
    REFUSED(nd_stack_join((const nd_array *[]){members[0], VECTOR_OF(ND_I8, 1)}, 2, &stack, &ctx), "INT8");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_new_array_is_dense_in_its_order),
        TEST(impossible_sizes_are_refused),
        TEST(equality_looks_at_shape_and_values_only),
        TEST(a_view_keeps_its_parent_alive),
        TEST(a_write_changes_exactly_the_views_elements),
        TEST(element_wise_stride_follows_the_arrays_own_order),
        TEST(slice_and_transpose_are_views),
        TEST(bad_views_are_refused),
        TEST(reshape_is_a_view_only_where_there_is_a_stride),
        TEST(tads_count_last_axis_fastest_in_either_order),
        TEST(only_a_vector_tad_has_an_element_wise_stride),
        TEST(dup_is_independent_strings_included),
        TEST(images_change_between_planes_and_pixels),
        TEST(joins_take_views_and_mixed_orders),
        TEST(joins_refuse_what_does_not_fit),
        TEST(tearing_undoes_stacking),
        TEST(a_stack_holds_members_of_unlike_shapes_back_to_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
