#include "core/fixture.h"

#include <pthread.h>
#include <stdio.h>

#include "core/profiler/penalty.h"
#include "core/profiler/snapshot.h"

static nd_profile profile;

static const nd_profile *taken(void)
{
    nd_profile_release(&profile);
    OK(nd_profile_take(&profile, &err));
    return &profile;
}

/* The row whose first two labels are these, or all zeros. */
static nd_tally row(nd_table table, const char *first, const char *second)
{
    const struct nd_tallies *tallies = &taken()->tables[table];
    for (size_t i = 0; i < tallies->count; i++)
        if (strcmp(tallies->rows[i].labels[0], first) == 0 && strcmp(tallies->rows[i].labels[1], second) == 0)
            return tallies->rows[i];
    return (nd_tally){0};
}

static void check_dashboard(const nd_profile *shown, const char *text, bool is_there)
{
    static char dashboard[8192];
    FILE *file = fmemopen(dashboard, sizeof dashboard, "w");
    nd_profile_print(shown, 3, file);
    fclose(file);
    if ((strstr(dashboard, text) != NULL) != is_there)
        fail_msg("\"%s\" should%s be in:\n%s", text, is_there ? "" : " not", dashboard);
}
#define assert_shows(text) check_dashboard(taken(), text, true)

static void assign_and_halve(void)
{
    nd_array *x = MAKE(nd_empty, ND_F32, ND_SHAPE(100), ND_C);
    OK(nd_fill(x, 10, &ctx));
    OK(nd_scalar(ND_DIV, x, 2, x, &ctx));
    assert_all(x, 5);
}

static void an_assign_and_a_divide_are_two_invocations(BD_UNUSED void **state)
{
    nd_profiler_set_mode(ND_PROFILER_OPERATIONS);
    assign_and_halve();
    assert_int_equal(taken()->invocations, 2);
    assert_int_equal(row(ND_BY_FAMILY, "scalar", "").calls, 2);
    assert_int_equal(row(ND_BY_OP, "scalar", "div").calls, 1);
    assert_true(row(ND_BY_OP, "scalar", "div").ns > 0);
    assert_int_equal(row(ND_BY_PAIR, "assign", "div").in_place, 1);
    assert_shows("assign -> div  (could fuse)");
}

static void three_assigns_are_three_and_a_reset_keeps_the_mode(BD_UNUSED void **state)
{
    nd_profiler_set_mode(ND_PROFILER_ALL);
    assign_and_halve();
    nd_profiler_reset();
    assert_shows("Profiler: all, 0 invocations");
    assert_shows("Time by op: none");

    nd_array *x = MAKE(nd_empty, ND_F32, ND_SHAPE(100), ND_C);
    for (int value = 10; value <= 30; value += 10)
        OK(nd_fill(x, value, &ctx));
    assert_all(x, 30);
    assert_shows("Profiler: all, 3 invocations");
    assert_shows("####################         3  scalar / assign");
    assert_int_equal(taken()->tables[ND_BY_PAIR].count, 1);
    assert_int_equal(row(ND_BY_PAIR, "assign", "assign").calls, 2);
    assert_int_equal(row(ND_BY_PAIR, "assign", "assign").in_place, 0);
}

static void one_op_is_one_invocation_and_a_new_array_or_view_is_none(BD_UNUSED void **state)
{
    nd_profiler_set_mode(ND_PROFILER_OPERATIONS);
    nd_array *x = MAKE(nd_reshape, MAKE(nd_ones, ND_F32, ND_SHAPE(4, 4), ND_C), ND_F, ND_SHAPE(2, 8));
    MAKE(nd_linspace, ND_F32, 0, 1, 5);
    assert_int_equal(taken()->invocations, 0);
    OK(nd_assign_if(x, MAKE(nd_dup, x, ND_C), (nd_condition){ND_IF_LESS, 1}, &ctx));
    reduced(ND_REDUCE_STD, x, ND_AXIS(1));
    MAKE(nd_vstack, x, 1, ND_C);
    assert_int_equal(taken()->invocations, 3);
}

static void each_mode_records_only_its_own_figures(BD_UNUSED void **state)
{
    for (nd_profiler_mode mode = 0; mode < ND_PROFILER_MODE_COUNT; mode++, nd_profiler_reset()) {
        nd_profiler_set_mode(mode);
        nd_site site = {"model", "node", "Op"};
        nd_site_enter(&site);
        assign_and_halve();
        nd_site_leave(&site, ctx.stream, 0, 1, 1);
        assert_int_equal(taken()->invocations,
                         mode == ND_PROFILER_OPERATIONS || mode == ND_PROFILER_ALL ? 2 : 0);
        assert_int_equal(row(ND_BY_SITE, "model", "node").runs,
                         mode == ND_PROFILER_METHODS || mode == ND_PROFILER_ALL);
    }
}

static void a_site_gets_its_penalties_and_not_the_time_of_sites_within_it(BD_UNUSED void **state)
{
    nd_array *x = counting(ND_C, ND_SHAPE(4, 4), 0);
    nd_profiler_set_mode(ND_PROFILER_ALL);
    nd_site outer = {"m", "loop", "Loop"}, inner = {"m", "flip\033[2J", "Transpose"};
    nd_site_enter(&outer);
    nd_site_enter(&inner);
    OK(nd_copy(transposed(x), x, &ctx));
    inner.started_ns -= 1000000000; /* as if both had begun a second earlier */
    outer.started_ns -= 1000000000;
    nd_site_leave(&inner, ctx.stream, 64, 4, 1);
    reduced(ND_REDUCE_SUM, x, ND_AXIS(0));
    nd_site_leave(&outer, ctx.stream, 0, 4, 4);

    assert_true(row(ND_BY_SITE, "m", "loop").ns < 1000000000);
    assert_true(row(ND_BY_SITE, "m", inner.node).ns >= 1000000000);
    assert_int_equal(row(ND_BY_SITE, "m", inner.node).flops, 64);
    assert_shows("MIXED_ORDER in copy  m: flip\\x1");
    assert_shows("TAD_STRIDED_ACCESS in sum  m: loop");
}

static void the_dashboard_shows_rates_stacking_and_slow_ops(BD_UNUSED void **state)
{
    ND_AUTO_PROFILE made = {0};
    const nd_tally sites[] = {
        {{"m", "a", "MatMul"}, .calls = 2, .ns = 2000000, .runs = 2, .members = 8, .flops = 50000000},
        {{"m", "b", "Gather"}, .calls = 8, .ns = 1000000, .runs = 2, .members = 8},
        {{"m", "c", "Add"}, .calls = 4, .ns = 1000000, .runs = 2, .members = 8},
        {{"m", "d", "Relu"}, .calls = 2, .runs = 2, .members = 2},
    };
    for (size_t i = 0; i < BD_COUNT(sites); i++)
        OK(nd_profile_append(&made, ND_BY_SITE, &sites[i], &err));
    check_dashboard(&made, "2.0 ms  50.0% ####################         2     25.0  yes      MatMul  m: a",
                    true);
    check_dashboard(&made, "25.0% ##########                   8           no       Gather  m: b", true);
    check_dashboard(&made, "partly   Add  m: c\n  and 1 more", true);
    check_dashboard(&made, "Relu", false);

    nd_profiler_set_mode(ND_PROFILER_OPERATIONS);
    uint64_t started = nd_invocation_begin() - ND_SLOW_NS - 1;
    OK(nd_invocation_end(&(nd_invocation){"nn", "conv"}, started, BD_OK, &ctx));
    assert_shows("longest     calls  family / op");
    assert_int_equal(row(ND_BY_OP, "nn", "conv").slow_calls, 1);
}

static void order_strings_list_the_operands(BD_UNUSED void **state)
{
    nd_array *plain = counting(ND_C, ND_SHAPE(10, 10), 0);
    const nd_array *c = MAKE(nd_reshape, plain, ND_C, &plain->shape),
                   *f = MAKE(nd_reshape, plain, ND_F, &plain->shape);
    assert_string_equal(nd_order_text((const nd_array *[]){f, c, f}, 3).text, "F x C x F");
    assert_string_equal(nd_order_text((const nd_array *[]){c, c, f}, 3).text, "C x C x F");
    assert_string_equal(nd_order_text((const nd_array *[]){c, c, c}, 3).text, "C x C x C");

    nd_profiler_set_mode(ND_PROFILER_ALL);
    nd_array *ones = filled(ND_F, ND_SHAPE(10, 10), 1);
    OK(nd_mmul(ones, ones, plain, &ctx));
    assert_all(plain, 10);
    assert_shows("1  F x F x C");
    assert_shows("1  blas / gemm");
}

static bd_status triple(nd_profiler_mode mode, double last)
{
    nd_array *x = VECTOR(1, 2, 3, last);
    nd_profiler_set_mode(mode);
    bd_status status = nd_scalar(ND_MUL, x, 3, x, &ctx);
    assert_values(x, 3, 6, 9, 3 * last);
    return status;
}

static void panic_modes_fail_the_op_that_made_their_kind_of_value(BD_UNUSED void **state)
{
    assert_fails(triple(ND_PROFILER_NAN_PANIC, NAN), err, BD_PANIC, "mul produced 1 NaN value");
    assert_fails(triple(ND_PROFILER_INF_PANIC, INFINITY), err, BD_PANIC, "mul produced 1 infinite value");
    assert_fails(triple(ND_PROFILER_ANY_PANIC, -INFINITY), err, BD_PANIC, "1 NaN or infinite value");
    assert_int_equal(triple(ND_PROFILER_ANY_PANIC, NAN), BD_PANIC);
    OK(triple(ND_PROFILER_ANY_PANIC, 4));
    OK(triple(ND_PROFILER_NAN_PANIC, INFINITY));
    OK(triple(ND_PROFILER_INF_PANIC, NAN));
    for (nd_profiler_mode mode = 0; mode < ND_PROFILER_NAN_PANIC; mode++) {
        OK(triple(mode, NAN));
        OK(triple(mode, INFINITY));
    }
}

static void a_panic_counts_the_values_of_the_output_alone(BD_UNUSED void **state)
{
    nd_profiler_set_mode(ND_PROFILER_INF_PANIC);
    nd_array *parent = filled(ND_F, ND_SHAPE(3, 2, 2), INFINITY), *view = KEEP(nd_slice, parent, 1);
    OK(nd_fill(view, 1, &ctx));
    assert_int_equal(nd_panic_count(parent, ctx.stream), 8);
    assert_fails(nd_vstack(parent, 1, ND_C, kept(), &ctx), err, BD_PANIC,
                 "vstack produced 8 infinite values");
    assert_fails(nd_cast(VECTOR(1, 1e6), blank(ND_F16, ND_SHAPE(2)), &ctx), err, BD_PANIC,
                 "cast produced 1 ");

    nd_site site = {"model", "node", "Op"};
    nd_site_enter(&site);
    bd_status within_a_site = nd_fill(view, INFINITY, &ctx);
    nd_site_leave(&site, ctx.stream, 0, 1, 1);
    assert_int_equal(within_a_site, BD_OK);
}

#define CAUSES(...)                                                                                          \
    nd_operand_penalties((const nd_array *[]){__VA_ARGS__},                                                  \
                         sizeof((const nd_array *[]){__VA_ARGS__}) / sizeof(nd_array *))

static void operands_get_exactly_their_penalties(BD_UNUSED void **state)
{
    nd_array *c = filled(ND_C, ND_SHAPE(10, 10), 0), *f = filled(ND_F, ND_SHAPE(10, 10), 0);
    nd_array *tad = KEEP(nd_tad, filled(ND_C, ND_SHAPE(3, 3, 3), 0), 0, ND_AXIS(1) | ND_AXIS(2));
    nd_array *slice = KEEP(nd_slice, filled(ND_F, ND_SHAPE(3, 3, 3), 0), 1);
    assert_strides(tad, 3, 1);
    assert_strides(slice, 3, 9);
    nd_penalties mixed = ND_PENALTY(ND_MIXED_ORDER);
    assert_int_equal(CAUSES(filled(ND_C, ND_SHAPE(100), 0), filled(ND_F, ND_SHAPE(100), 0)), ND_NO_PENALTY);
    assert_int_equal(CAUSES(f, c), mixed);
    assert_int_equal(CAUSES(tad, f), mixed | ND_PENALTY(ND_NON_EWS_ACCESS));
    assert_int_equal(CAUSES(tad, f, f), mixed | ND_PENALTY(ND_NON_EWS_ACCESS));
    assert_int_equal(CAUSES(c, c, f, c), mixed);
    assert_int_equal(CAUSES(slice, f), ND_PENALTY(ND_STRIDED_ACCESS));
}

static void tad_layouts_get_exactly_their_penalties(BD_UNUSED void **state)
{
    nd_array *c = filled(ND_C, ND_SHAPE(2, 4, 5, 6), 0), *f = filled(ND_F, ND_SHAPE(2, 4, 5, 6, 7), 0);
    const struct {
        const nd_array *parent;
        const char *shape;
        int64_t strides[3];
        nd_axes axes;
        nd_penalties causes;
    } cases[] = {
        {c, "[2,5]", {120, 6}, ND_AXIS(0) | ND_AXIS(2), ND_PENALTY(ND_TAD_NON_EWS_ACCESS)},
        {c, "[5,6]", {6, 1}, ND_AXIS(2) | ND_AXIS(3), ND_PENALTY(ND_TAD_NON_EWS_ACCESS)},
        {f, "[2,5,7]", {1, 8, 240}, ND_AXIS(0) | ND_AXIS(2) | ND_AXIS(4), ND_PENALTY(ND_TAD_NON_EWS_ACCESS)},
        {c, "[6]", {1}, ND_AXIS(3), ND_NO_PENALTY},
        {f, "[7]", {240}, ND_AXIS(4), ND_PENALTY(ND_TAD_STRIDED_ACCESS)},
    };
    for (size_t i = 0; i < BD_COUNT(cases); i++) {
        nd_array layout;
        int64_t count;
        OK(nd_tad_layout(cases[i].parent, cases[i].axes, &layout, &count, &err));
        assert_string_equal(nd_shape_text(&layout.shape).text, cases[i].shape);
        assert_memory_equal(layout.strides, cases[i].strides, (size_t)layout.shape.rank * sizeof(int64_t));
        assert_int_equal(nd_tad_penalties(&layout), cases[i].causes);
    }
}

static void *assign_often(void *array)
{
    bd_error own;
    for (int i = 0; i < 2000; i++)
        if (nd_fill(array, i, ND_HOST(&own)) != BD_OK)
            break;
    return NULL;
}

static void no_count_is_lost_between_threads(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    nd_profiler_set_mode(ND_PROFILER_ALL);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, assign_often, VECTOR(0)), 0);
    for (int i = 0; i < 4; i++) {
        taken();
        pthread_join(threads[i], NULL);
    }
    assert_int_equal(taken()->invocations, 4 * 2000);
    assert_int_equal(row(ND_BY_PAIR, "assign", "assign").calls, 4 * 1999);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_assign_and_a_divide_are_two_invocations),
        TEST(three_assigns_are_three_and_a_reset_keeps_the_mode),
        TEST(one_op_is_one_invocation_and_a_new_array_or_view_is_none),
        TEST(each_mode_records_only_its_own_figures),
        TEST(a_site_gets_its_penalties_and_not_the_time_of_sites_within_it),
        TEST(the_dashboard_shows_rates_stacking_and_slow_ops),
        TEST(order_strings_list_the_operands),
        TEST(panic_modes_fail_the_op_that_made_their_kind_of_value),
        TEST(a_panic_counts_the_values_of_the_output_alone),
        TEST(operands_get_exactly_their_penalties),
        TEST(tad_layouts_get_exactly_their_penalties),
        TEST(no_count_is_lost_between_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
