/* Stacking, tearing and notifying, with no queue and no model. */
#include "support/check.h"

#include "base/util.h"
#include "batching/batch.h"
#include "core/array/view.h"
#include "core/memory/allocator.h"
#include "core/ops/create.h"
#include "core/ops/nd4j.h"

enum {
    COUNT = 32
};

typedef struct caller {
    bd_request request;
    nd_array inputs[2], outputs[2];
    int done_calls;
    bool saw_every_result;
} caller;

static caller callers[COUNT];
static bd_error err;

static void fill(const nd_array *a, float value)
{
    for (int64_t i = 0; i < nd_count(a); i++)
        ((float *)a->data)[i] = value;
}

static void assert_filled(const nd_array *a, const nd_shape *shape, float value)
{
    assert_string_equal(nd_shape_text(&a->shape).text, nd_shape_text(shape).text);
    ND_AUTO dense = {0};
    assert_ok(nd_dup(a, ND_C, &dense, ND_HOST(&err)), err);
    for (int64_t i = 0; i < nd_count(&dense); i++)
        assert_close(((float *)dense.data)[i], value, 0);
}

static void observe(bd_request *request)
{
    caller *self = request->context;
    self->done_calls++;
    self->saw_every_result = callers[0].outputs[0].data && callers[COUNT - 1].outputs[1].data;
}

/* Caller i brings an array of each shape: the first all i, the second all 100 + i. */
static bd_batch gather(const bd_runner *runner, size_t count, const nd_shape *first, const nd_shape *second)
{
    bd_batch batch = {.runner = runner};
    for (size_t i = 0; i < count; i++) {
        caller *self = &callers[i];
        for (size_t input = 0; input < runner->input_count; input++) {
            assert_ok(nd_empty(ND_F32, input ? second : first, ND_C, &self->inputs[input], ND_HOST(&err)),
                      err);
            fill(&self->inputs[input], (float)(100 * input + i));
        }
        self->request =
            (bd_request){.inputs = self->inputs, .outputs = self->outputs, .done = observe, .context = self};
        bd_batch_add(&batch, &self->request);
    }
    return batch;
}

static void finish(bd_batch *batch)
{
    assert_int_equal(bd_batch_stack(batch), BD_OK);
    bd_batch_run(batch);
    bd_batch_tear(batch);
    bd_batch_notify(batch);
}

static int release_callers(BD_UNUSED void **state)
{
    for (size_t i = 0; i < COUNT; i++)
        for (size_t k = 0; k < 2; k++) {
            nd_release(&callers[i].inputs[k]);
            nd_release(&callers[i].outputs[k]);
        }
    memset(callers, 0, sizeof callers);
    return nd_allocator_read_stats().live_blocks == 0 ? 0 : -1;
}

/* The stack is one array of `shape`, whose TAD i on the other axes is all base + i. */
static void assert_stacked(const nd_stack *stack, const nd_shape *shape, const nd_shape *each, float base)
{
    ND_AUTO whole = {0};
    assert_ok(nd_stack_as_array(stack, &whole, &err), err);
    assert_true(nd_shape_equal(&whole.shape, shape));
    for (int64_t i = 0; i < shape->dims[0]; i++) {
        ND_AUTO tad = {0};
        assert_ok(nd_tad(&whole, i, ND_AXIS(shape->rank) - 2, &tad, &err), err);
        assert_filled(&tad, each, base + (float)i);
    }
}

static void vectors_stack_vertically_in_arrival_order(BD_UNUSED void **state)
{
    bd_batch batch = gather(&(bd_runner){.input_count = 1}, COUNT, ND_SHAPE(100), NULL);
    assert_int_equal(bd_batch_stack(&batch), BD_OK);
    assert_stacked(&batch.inputs[0], ND_SHAPE(32, 100), ND_SHAPE(100), 0);
    bd_batch_tear(&batch);
}

static void images_stack_vertically(BD_UNUSED void **state)
{
    bd_batch batch = gather(&(bd_runner){.input_count = 1}, COUNT, ND_SHAPE(3, 72, 72), NULL);
    assert_int_equal(bd_batch_stack(&batch), BD_OK);
    assert_stacked(&batch.inputs[0], ND_SHAPE(32, 3, 72, 72), ND_SHAPE(3, 72, 72), 0);
    bd_batch_tear(&batch);
}

static void each_of_two_inputs_stacks_on_its_own(BD_UNUSED void **state)
{
    bd_batch batch = gather(&(bd_runner){.input_count = 2}, COUNT, ND_SHAPE(3, 72, 72), ND_SHAPE(100, 100));
    assert_int_equal(bd_batch_stack(&batch), BD_OK);
    assert_stacked(&batch.inputs[0], ND_SHAPE(32, 3, 72, 72), ND_SHAPE(3, 72, 72), 0);
    assert_stacked(&batch.inputs[1], ND_SHAPE(32, 100, 100), ND_SHAPE(100, 100), 100);
    bd_batch_tear(&batch);
}

static void asking_again_gives_the_same_stacks(BD_UNUSED void **state)
{
    bd_batch batch = gather(&(bd_runner){.input_count = 1}, COUNT, ND_SHAPE(100), NULL);
    assert_int_equal(bd_batch_stack(&batch), BD_OK);
    const void *first = batch.inputs[0].members[0].data;

    assert_int_equal(bd_batch_stack(&batch), BD_OK);

    assert_ptr_equal(batch.inputs[0].members[0].data, first);
    bd_batch_tear(&batch);
}

/* Gives [count,10] and [count,15], row i set to i through its TAD, and fails member *context. */
static void number_rows(void *context, BD_UNUSED const nd_stack *inputs, size_t count,
                        BD_UNUSED const nd_caller *members, nd_stack *outputs, bd_error *const *errors)
{
    for (int64_t output = 0; output < 2; output++) {
        ND_AUTO rows = {0};
        assert_ok(nd_empty(ND_F32, ND_SHAPE((int64_t)count, 10 + 5 * output), ND_C, &rows, ND_HOST(&err)),
                  err);
        for (size_t i = 0; i < count; i++) {
            ND_AUTO row = {0};
            assert_ok(nd_tad(&rows, (int64_t)i, ND_AXIS(1), &row, &err), err);
            fill(&row, (float)i);
            errors[i]->status = BD_OK;
        }
        assert_ok(nd_stack_from_rows(&rows, &outputs[output], ND_HOST(&err)), err);
    }
    if (context)
        bd_error_set(errors[*(size_t *)context], BD_INVALID, "index out of range");
}

static const bd_runner two_outputs = {number_rows, NULL, 1, 2};

static void each_request_gets_its_own_row_of_every_output(BD_UNUSED void **state)
{
    bd_batch batch = gather(&two_outputs, COUNT, ND_SHAPE(4), NULL);

    finish(&batch);

    for (size_t i = 0; i < COUNT; i++) {
        assert_int_equal(callers[i].request.error.status, BD_OK);
        assert_filled(&callers[i].outputs[0], ND_SHAPE(10), (float)i);
        assert_filled(&callers[i].outputs[1], ND_SHAPE(15), (float)i);
    }
}

static void observers_fire_once_and_after_all_tearing(BD_UNUSED void **state)
{
    bd_batch batch = gather(&two_outputs, COUNT, ND_SHAPE(4), NULL);

    finish(&batch);
    bd_batch_notify(&batch);

    for (size_t i = 0; i < COUNT; i++) {
        assert_int_equal(callers[i].done_calls, 1);
        assert_true(callers[i].saw_every_result);
    }
}

static void a_batch_needs_no_observers(BD_UNUSED void **state)
{
    bd_batch batch = gather(&two_outputs, 2, ND_SHAPE(4), NULL);
    callers[0].request.done = callers[1].request.done = NULL;
    finish(&batch);
    assert_filled(&callers[1].outputs[0], ND_SHAPE(10), 1);
}

static void a_member_fails_alone(BD_UNUSED void **state)
{
    size_t bad = 3;
    bd_batch batch = gather(&(bd_runner){number_rows, &bad, 1, 2}, 8, ND_SHAPE(4), NULL);

    finish(&batch);

    assert_fails(callers[bad].request.error.status, callers[bad].request.error, BD_INVALID, "out of range");
    assert_null(callers[bad].outputs[0].data);
    for (size_t i = 0; i < 8; i++) {
        assert_int_equal(callers[i].done_calls, 1);
        if (i != bad)
            assert_filled(&callers[i].outputs[1], ND_SHAPE(15), (float)i);
    }
}

static void identity(BD_UNUSED void *context, const nd_stack *inputs, size_t count,
                     BD_UNUSED const nd_caller *members, nd_stack *outputs, BD_UNUSED bd_error *const *errors)
{
    assert_ok(nd_stack_new(ND_F32, count, outputs, &err), err);
    memcpy(outputs->members, inputs->members, count * sizeof(nd_member));
    outputs->buffer = nd_buffer_retain(inputs->buffer);
}

static void members_keep_their_shapes_and_only_bare_ones_lose_a_leading_one(BD_UNUSED void **state)
{
    const struct {
        nd_shape given, wanted;
        bool is_bare;
    } cases[] = {
        {{4, {1, 3, 4, 4}}, {4, {1, 3, 4, 4}}, false},
        {{4, {1, 3, 4, 4}}, {3, {3, 4, 4}}, true},
        {{3, {1, 1, 1}}, {2, {1, 1}}, true},
        {{2, {3, 5}}, {2, {3, 5}}, false},
        {{2, {2, 5}}, {2, {2, 5}}, true},
        {{2, {0, 5}}, {2, {0, 5}}, false},
        {{1, {1}}, {0}, true},
        {{0}, {0}, true},
    };
    const bd_runner runner = {identity, NULL, 1, 1};
    for (size_t count = 1; count <= BD_COUNT(cases); count++) {
        bd_batch batch = gather(&runner, count, ND_SHAPE(48), NULL);
        for (size_t i = 0; i < count; i++) {
            callers[i].inputs[0].shape = cases[i].given;
            nd_array shaped = nd_borrow(NULL, ND_F32, &cases[i].given);
            memcpy(callers[i].inputs[0].strides, shaped.strides, sizeof shaped.strides);
            callers[i].request.is_bare = cases[i].is_bare;
        }

        finish(&batch);

        for (size_t i = 0; i < count; i++)
            assert_filled(&callers[i].outputs[0], &cases[i].wanted, (float)i);
        assert_int_equal(release_callers(NULL), 0);
    }
}

static void every_member_hears_when_stacking_finds_no_memory(BD_UNUSED void **state)
{
    nd_allocator_set_model(ND_DIRECT);
    uint64_t successes = 0;
    for (bd_status status = BD_NO_MEMORY; status != BD_OK; successes++) {
        bd_batch batch = gather(&(bd_runner){.input_count = 2}, 3, ND_SHAPE(4), ND_SHAPE(5));
        nd_allocator_inject_failures(successes, 2);
        status = bd_batch_stack(&batch);
        nd_allocator_inject_failures(0, 0);
        if (status == BD_OK)
            bd_batch_tear(&batch);
        bd_batch_notify(&batch);

        for (size_t i = 0; i < 3; i++) {
            assert_int_equal(callers[i].request.error.status, status == BD_OK ? BD_OK : BD_NO_MEMORY);
            assert_int_equal(callers[i].done_calls, 1);
        }
        assert_int_equal(release_callers(NULL), 0);
    }
    assert_true(successes > 3); /* the tables, and each of the two stacks */
    nd_allocator_set_model(ND_CACHE_ALL);
}

#define TEST(name) cmocka_unit_test_teardown(name, release_callers)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(vectors_stack_vertically_in_arrival_order),
        TEST(images_stack_vertically),
        TEST(each_of_two_inputs_stacks_on_its_own),
        TEST(asking_again_gives_the_same_stacks),
        TEST(each_request_gets_its_own_row_of_every_output),
        TEST(observers_fire_once_and_after_all_tearing),
        TEST(a_batch_needs_no_observers),
        TEST(a_member_fails_alone),
        TEST(members_keep_their_shapes_and_only_bare_ones_lose_a_leading_one),
        TEST(every_member_hears_when_stacking_finds_no_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
