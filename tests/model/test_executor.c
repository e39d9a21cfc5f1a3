/* The executor against operators of the test's own, which count how they are called. */
#include "support/check.h"

#include <pthread.h>
#include <stdatomic.h>

#include "core/memory/allocator.h"
#include "model/exec/batch.h"
#include "model/graph/edit.h"

enum {
    MAX_MEMBERS = 8
};

static _Atomic int runs, inferences, overwrites;
static const atomic_bool *seen_flags[MAX_MEMBERS];

static bd_status same_shape(BD_UNUSED const bd_node *node, const nd_array *in, nd_array *out,
                            BD_UNUSED bd_error *err)
{
    inferences++;
    out[0].shape = in[0].shape;
    return BD_OK;
}

static void stack_rows(BD_UNUSED const bd_node *node, const nd_array *in, BD_UNUSED const nd_array *out,
                       bd_stacking *stacking)
{
    stacking->leading = in[0].shape.rank - 1;
}

static void stack_elements(BD_UNUSED const bd_node *node, const nd_array *in, BD_UNUSED const nd_array *out,
                           bd_stacking *stacking)
{
    stacking->leading = in[0].shape.rank;
}

/* Each element becomes the sum of its row up to it. A negative element is refused. */
static bd_status running_sum(BD_UNUSED const bd_node *node, const nd_array *in, nd_array *out,
                             nd_context *ctx)
{
    const float *x = in[0].data;
    float *y = out[0].data;
    int64_t width = in[0].shape.dims[in[0].shape.rank - 1];
    runs++;
    for (int64_t i = 0; i < nd_count(&in[0]); i++) {
        if (x[i] < 0)
            return bd_fail(ctx->err, BD_INVALID, "%g is negative", x[i]);
        y[i] = x[i] + (i % width ? y[i - 1] : 0);
    }
    return BD_OK;
}

/* Adds the first element of the second input to every element of the first. */
static bd_status shift(BD_UNUSED const bd_node *node, const nd_array *in, nd_array *out,
                       BD_UNUSED nd_context *ctx)
{
    runs++;
    overwrites += out[0].data == in[0].data;
    for (int64_t i = 0; i < nd_count(&in[0]); i++)
        ((float *)out[0].data)[i] = ((const float *)in[0].data)[i] + *(const float *)in[1].data;
    return BD_OK;
}

static double thrice_the_input(BD_UNUSED const bd_node *node, const nd_array *in,
                               BD_UNUSED const nd_array *out)
{
    return 3.0 * (double)nd_array_bytes(in);
}

static bd_status note_context(BD_UNUSED const bd_node *node, BD_UNUSED const nd_array *in,
                              BD_UNUSED nd_array *out, nd_context *ctx)
{
    seen_flags[runs++] = ctx->is_cancelled;
    return ctx->allowance || !ctx->is_cancelled ? BD_OK : bd_fail(ctx->err, BD_INTERNAL, "no allowance");
}

static const bd_operator view_op = {
    .name = "View",
    .inputs = {1, 1},
    .outputs = {1, 1},
    .dtypes = ND_FLOATS,
    .flags = BD_OP_RESHAPES,
    .infer = same_shape,
};
static const bd_operator scratch_op = {
    .name = "NeedsScratch",
    .inputs = {1, 1},
    .outputs = {1, 1},
    .dtypes = ND_FLOATS,
    .infer = same_shape,
    .stacking = stack_rows,
    .scratch = thrice_the_input,
    .run = note_context,
};
static const bd_operator sum_op = {
    .name = "RunningSum",
    .inputs = {1, 1},
    .outputs = {1, 1},
    .dtypes = ND_FLOATS,
    .infer = same_shape,
    .stacking = stack_rows,
    .run = running_sum,
};
static const bd_operator shift_op = {
    .name = "Shift",
    .inputs = {2, 2},
    .outputs = {1, 1},
    .dtypes = ND_FLOATS,
    .in_place = BD_INPUT(0),
    .infer = same_shape,
    .stacking = stack_elements,
    .run = shift,
};

/* A graph of inputs x and by, with one output, and a batch for it. */
typedef struct fixture {
    bd_graph *graph;
    bd_plan *plan;
    bd_value *x, *by;
    nd_allowance allowance;
    bd_error err;
} fixture;

typedef struct batch {
    size_t count;
    nd_array x[MAX_MEMBERS], by[MAX_MEMBERS];
    nd_stack inputs[2], output;
    bd_error errors[MAX_MEMBERS];
} batch;

static int set_up(void **state)
{
    fixture *f = *state = calloc(1, sizeof *f);
    f->graph = calloc(1, sizeof *f->graph);
    f->allowance = (nd_allowance){.bytes = SIZE_MAX, .work = 1e9};
    assert_ok(bd_graph_add_value(f->graph, "x", &f->x, &f->err), f->err);
    assert_ok(bd_graph_add_value(f->graph, "by", &f->by, &f->err), f->err);
    f->x->dtype = f->by->dtype = ND_F32;
    assert_ok(bd_graph_set_inputs(f->graph, (bd_value *[]){f->x, f->by}, 2, &f->err), f->err);
    runs = inferences = overwrites = 0;
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    bd_plan_free(f->plan);
    bd_graph_free(f->graph);
    free(f);
    nd_allocator_set_model(ND_CACHE_ALL);
    assert_int_equal(nd_allocator_read_stats().live_blocks, 0);
    return 0;
}

static bd_value *apply(fixture *f, const bd_operator *op, bd_value *first, bd_value *second)
{
    bd_node_spec spec = {
        .op = op,
        .name = "step",
        .inputs = (bd_value *[]){first, second},
        .input_count = second ? 2 : 1,
        .output_count = 1,
    };
    bd_node *node = NULL;
    assert_ok(bd_graph_add_node(f->graph, NULL, &spec, &node, &f->err), f->err);
    return node->outputs[0];
}

static void plan(fixture *f, bd_value *output)
{
    assert_ok(bd_graph_set_outputs(f->graph, &output, 1, &f->err), f->err);
    assert_ok(bd_plan_new(f->graph, "test", &f->plan, &f->err), f->err);
}

/* Adds a member whose x is [rows, width], all `value`. */
static void add(batch *b, int64_t rows, int64_t width, float value, float by)
{
    bd_error err;
    size_t m = b->count++;
    assert_ok(nd_empty(ND_F32, ND_SHAPE(rows, width), ND_C, &b->x[m], ND_HOST(&err)), err);
    assert_ok(nd_empty(ND_F32, ND_SCALAR, ND_C, &b->by[m], ND_HOST(&err)), err);
    for (int64_t i = 0; i < rows * width; i++)
        ((float *)b->x[m].data)[i] = value;
    *(float *)b->by[m].data = by;
}

static void stack(batch *b)
{
    bd_error err;
    const nd_array *x[MAX_MEMBERS], *by[MAX_MEMBERS];
    for (size_t m = 0; m < b->count; m++) {
        x[m] = &b->x[m];
        by[m] = &b->by[m];
    }
    assert_ok(nd_stack_join(x, b->count, &b->inputs[0], ND_HOST(&err)), err);
    assert_ok(nd_stack_join(by, b->count, &b->inputs[1], ND_HOST(&err)), err);
}

static void run_stacked(const fixture *f, batch *b)
{
    bd_error *errors[MAX_MEMBERS];
    for (size_t m = 0; m < b->count; m++)
        errors[m] = &b->errors[m];
    nd_stack_release(&b->output);
    bd_plan_run(f->plan, b->inputs, b->count, &f->allowance, NULL, &b->output, errors);
}

static void run(const fixture *f, batch *b)
{
    stack(b);
    run_stacked(f, b);
}

static void release(batch *b)
{
    for (size_t m = 0; m < b->count; m++) {
        nd_release(&b->x[m]);
        nd_release(&b->by[m]);
    }
    nd_stack_release(&b->inputs[0]);
    nd_stack_release(&b->inputs[1]);
    nd_stack_release(&b->output);
    *b = (batch){0};
}

/* Whether the member has x's shape, and each of its rows goes first, first + step, and so on. */
static bool has_rows(const batch *b, size_t m, float first, float step)
{
    if (b->errors[m].status != BD_OK || !nd_shape_equal(&b->output.members[m].shape, &b->x[m].shape))
        return false;
    for (int64_t i = 0; i < nd_count(&b->x[m]); i++)
        if (((const float *)b->output.members[m].data)[i] !=
            first + step * (float)(i % b->x[m].shape.dims[1]))
            return false;
    return true;
}

static void members_with_different_row_counts_share_one_call(void **state)
{
    fixture *f = *state;
    plan(f, apply(f, &sum_op, f->x, NULL));
    batch b = {0};
    for (int m = 0; m < 4; m++)
        add(&b, m, 3, (float)m, 0);

    run(f, &b);

    assert_int_equal(runs, 1);
    for (int m = 0; m < 4; m++)
        assert_true(has_rows(&b, (size_t)m, (float)m, (float)m));
    release(&b);
}

static void members_are_copied_together_by_trailing_shape(void **state)
{
    fixture *f = *state;
    plan(f, apply(f, &sum_op, apply(f, &shift_op, f->x, f->by), NULL));
    batch b = {0};
    for (int m = 0; m < 6; m++)
        add(&b, 2, 3 + m % 2, (float)m, 1);

    run(f, &b);

    assert_int_equal(runs, 1 + 2);
    for (int m = 0; m < 6; m++)
        assert_true(has_rows(&b, (size_t)m, (float)m + 1, (float)m + 1));
    release(&b);
}

static void members_share_a_call_only_if_their_parameters_are_equal(void **state)
{
    fixture *f = *state;
    plan(f, apply(f, &shift_op, f->x, f->by));
    batch b = {0};
    add(&b, 1, 3, 1, 10);
    add(&b, 1, 3, 2, 20);
    add(&b, 1, 3, 3, 10);

    run(f, &b);

    assert_int_equal(runs, 2);
    assert_true(has_rows(&b, 0, 11, 0) && has_rows(&b, 1, 22, 0) && has_rows(&b, 2, 13, 0));
    release(&b);
}

static void a_member_that_fails_drops_out_alone(void **state)
{
    fixture *f = *state;
    plan(f, apply(f, &shift_op, apply(f, &sum_op, f->x, NULL), f->by));
    batch b = {0};
    add(&b, 2, 3, 1, 5);
    add(&b, 2, 3, -7, 5);
    add(&b, 2, 3, 2, 5);

    run(f, &b);

    assert_fails(b.errors[1].status, b.errors[1], BD_INVALID, "node \"step\" (RunningSum): -7 is negative");
    assert_true(has_rows(&b, 0, 6, 1) && has_rows(&b, 2, 7, 2));
    release(&b);
}

static void a_member_past_its_allowance_drops_out_alone(void **state)
{
    fixture *f = *state;
    plan(f, apply(f, &sum_op, f->x, NULL));
    f->allowance.bytes = 100 * sizeof(float);
    batch b = {0};
    add(&b, 1, 101, 1, 0);
    add(&b, 1, 100, 1, 0);

    run(f, &b);

    assert_fails(b.errors[0].status, b.errors[0], BD_TOO_LARGE, "needs 404 bytes");
    assert_true(has_rows(&b, 1, 1, 1));
    release(&b);
}

static void the_peak_adds_scratch_to_buffers_and_the_allowance_limits_values_alone(void **state)
{
    fixture *f = *state;
    bd_value *sums = apply(f, &sum_op, f->x, NULL);
    bd_value *view = apply(f, &view_op, apply(f, &view_op, sums, NULL), NULL);
    plan(f, apply(f, &scratch_op, view, NULL));
    f->allowance.bytes = 800;
    batch b = {0};
    add(&b, 1, 100, 1, 0);
    const bd_shapes *shapes = NULL;

    assert_ok(bd_shape_cache_get(f->plan, (nd_array[]){b.x[0], b.by[0]}, &shapes, &f->err), f->err);
    run(f, &b);

    assert_int_equal(shapes->cost.value_bytes, 2 * 400);
    assert_int_equal(shapes->cost.peak_bytes, 2 * 400 + 1200);
    assert_ok(b.errors[0].status, b.errors[0]);
    bd_shapes_unref(shapes);
    release(&b);
}

static void only_a_call_for_one_member_sees_its_cancellation(void **state)
{
    fixture *f = *state;
    plan(f, apply(f, &scratch_op, f->x, NULL));
    batch b = {0};
    add(&b, 1, 3, 1, 0);
    add(&b, 1, 3, 1, 0);
    add(&b, 1, 4, 1, 0);
    stack(&b);
    atomic_bool flags[3] = {false};

    bd_plan_run(f->plan, b.inputs, b.count, &f->allowance, (nd_caller[]){{flags}, {flags + 1}, {flags + 2}},
                &b.output, (bd_error *[]){b.errors, b.errors + 1, b.errors + 2});

    assert_int_equal(runs, 2);
    assert_null(seen_flags[0]);
    assert_ptr_equal(seen_flags[1], &flags[2]);
    assert_ok(b.errors[2].status, b.errors[2]);
    release(&b);
}

static void only_a_value_that_dies_is_overwritten(void **state)
{
    fixture *f = *state;
    bd_value *a = apply(f, &shift_op, f->x, f->by); /* the caller's input */
    bd_value *b = apply(f, &shift_op, a, f->by);    /* a is read again */
    bd_value *c = apply(f, &shift_op, b, a);        /* b dies */
    plan(f, apply(f, &shift_op, c, c));             /* c dies, but is a parameter too */
    batch one = {0};
    add(&one, 2, 3, 1, 1);

    run(f, &one);

    assert_int_equal(overwrites, 1);
    assert_true(has_rows(&one, 0, 10, 0));
    assert_close(*(float *)one.x[0].data, 1, 0);
    release(&one);
}

static bd_status one_number(BD_UNUSED const bd_node *node, BD_UNUSED const nd_array *in, nd_array *out,
                            BD_UNUSED bd_error *err)
{
    out[0].shape = *ND_SCALAR;
    return BD_OK;
}

static bd_status count_elements(BD_UNUSED const bd_node *node, const nd_array *in, nd_array *out,
                                BD_UNUSED nd_context *ctx)
{
    *(float *)out[0].data = (float)nd_count(in);
    return BD_OK;
}

static void a_value_whose_last_reader_is_cached_is_freed_there(void **state)
{
    static const bd_operator size_op = {.name = "Size",
                                        .inputs = {1, 1},
                                        .dtypes = ND_TYPE(ND_F32),
                                        .flags = BD_OP_READS_SHAPE,
                                        .infer = one_number,
                                        .run = count_elements};
    fixture *f = *state;
    plan(f, apply(f, &shift_op, f->x, apply(f, &size_op, apply(f, &sum_op, f->x, NULL), NULL)));
    f->allowance.bytes = sizeof(float[2][3]); /* one value at a time */
    batch b = {0};
    add(&b, 2, 3, 1, 0);
    add(&b, 1, 3, 1, 0);

    run(f, &b);

    assert_true(has_rows(&b, 0, 7, 0));
    assert_true(has_rows(&b, 1, 4, 0));
    release(&b);
}

static void a_long_chain_reuses_two_buffers(void **state)
{
    fixture *f = *state;
    bd_value *value = f->x;
    for (int i = 0; i < 50; i++)
        value = apply(f, &sum_op, value, NULL);
    plan(f, value);
    nd_allocator_set_model(ND_DIRECT);
    batch b = {0};
    add(&b, 1000, 1, 3, 0);
    stack(&b);
    uint64_t before = nd_allocator_read_stats().misses;

    run_stacked(f, &b);

    /* Besides those two: the run's tables, the result and its table. */
    assert_int_equal(nd_allocator_read_stats().misses - before, 2 + 3);
    assert_true(has_rows(&b, 0, 3, 0));
    release(&b);
}

static void run_shape(const fixture *f, int64_t width)
{
    batch b = {0};
    add(&b, 0, width, 0, 0);
    run(f, &b);
    release(&b);
}

static void shapes_are_inferred_once_until_the_cache_overflows(void **state)
{
    fixture *f = *state;
    bd_value *value = f->x;
    for (int i = 0; i < 100; i++)
        value = apply(f, &sum_op, value, NULL);
    plan(f, value);

    for (int i = 0; i < 10; i++)
        run_shape(f, 1 + i % 2);
    assert_int_equal(inferences, 2 * 100);

    /* Shape 1 stays in use while 2,000 others, about 28 MB of them, push shape 2 out. */
    for (int i = 0; i < 2000; i++) {
        run_shape(f, 1);
        run_shape(f, 3 + i);
    }
    assert_int_equal(inferences, 2002 * 100);
    run_shape(f, 2);
    assert_int_equal(inferences, 2003 * 100);
}

static void a_failed_allocation_gives_an_error_or_the_right_answer(void **state)
{
    fixture *f = *state;
    plan(f, apply(f, &sum_op, apply(f, &shift_op, f->x, f->by), NULL));
    nd_allocator_set_model(ND_DIRECT);
    batch b = {0};
    for (int m = 0; m < 4; m++)
        add(&b, 2, 3 + m % 2, (float)m, 1);
    stack(&b);

    int refused = 0, answered = 0;
    for (uint64_t successes = 0; successes < 10; successes++) {
        nd_allocator_inject_failures(successes, 2);
        run_stacked(f, &b);
        nd_allocator_inject_failures(0, 0);
        for (size_t m = 0; m < b.count; m++) {
            refused += b.errors[m].status == BD_NO_MEMORY;
            answered += has_rows(&b, m, (float)m + 1, (float)m + 1);
        }
    }

    assert_int_equal(refused + answered, 10 * 4);
    assert_in_range(refused, 1, 2 * 4); /* without its tables a run fails; without a stack it does not */
    release(&b);
}

typedef struct worker {
    const fixture *fixture;
    batch batch;
    int right;
} worker;

static void *run_repeatedly(void *argument)
{
    worker *w = argument;
    for (int i = 0; i < 200; i++) {
        run_stacked(w->fixture, &w->batch);
        w->right += has_rows(&w->batch, 0, 2, 2) && has_rows(&w->batch, 1, 3, 3);
    }
    return NULL;
}

static void threads_share_a_plan(void **state)
{
    fixture *f = *state;
    plan(f, apply(f, &sum_op, apply(f, &shift_op, f->x, f->by), NULL));
    worker *workers = calloc(4, sizeof *workers);
    pthread_t threads[4];
    for (int t = 0; t < 4; t++) {
        workers[t].fixture = f;
        add(&workers[t].batch, 2, 3, 1, 1);
        add(&workers[t].batch, 1 + t, 3, 2, 1);
        stack(&workers[t].batch);
    }

    for (int t = 0; t < 4; t++)
        assert_int_equal(pthread_create(&threads[t], NULL, run_repeatedly, &workers[t]), 0);
    for (int t = 0; t < 4; t++)
        pthread_join(threads[t], NULL);

    for (int t = 0; t < 4; t++) {
        assert_int_equal(workers[t].right, 200);
        release(&workers[t].batch);
    }
    free(workers);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(members_with_different_row_counts_share_one_call),
        TEST(members_are_copied_together_by_trailing_shape),
        TEST(members_share_a_call_only_if_their_parameters_are_equal),
        TEST(a_member_that_fails_drops_out_alone),
        TEST(a_member_past_its_allowance_drops_out_alone),
        TEST(the_peak_adds_scratch_to_buffers_and_the_allowance_limits_values_alone),
        TEST(only_a_call_for_one_member_sees_its_cancellation),
        TEST(only_a_value_that_dies_is_overwritten),
        TEST(a_value_whose_last_reader_is_cached_is_freed_there),
        TEST(a_long_chain_reuses_two_buffers),
        TEST(shapes_are_inferred_once_until_the_cache_overflows),
        TEST(a_failed_allocation_gives_an_error_or_the_right_answer),
        TEST(threads_share_a_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
