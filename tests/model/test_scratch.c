/* The estimate of a request's memory against what a meter counts, for operators that declare scratch. */
#include "support/check.h"

#include <string.h>

#include "core/memory/meter.h"
#include "core/ops/nd4j.h"
#include "model/exec/batch.h"
#include "model/graph/edit.h"
#include "model/ops/table.h"
#include "model/passes/passes.h"

enum {
    MAX_INPUTS = 6,
    SLACK_BYTES = 128 << 10, /* the run's tables, and scratch that does not grow with the request */
};

static bd_error err;
#define OK(call) assert_ok(call, err)

typedef struct fixture {
    bd_graph *graph;
    bd_plan *plan;
    bd_value *values[MAX_INPUTS];
    nd_array inputs[MAX_INPUTS];
    size_t count;
} fixture;

static fixture f;

static int set_up(BD_UNUSED void **state)
{
    f = (fixture){calloc(1, sizeof(bd_graph))};
    return 0;
}

static int tear_down(BD_UNUSED void **state)
{
    bd_plan_free(f.plan);
    bd_graph_free(f.graph);
    while (f.count > 0)
        nd_release(&f.inputs[--f.count]);
    return 0;
}

static bd_value *input(nd_dtype dtype, const nd_shape *shape)
{
    bd_value **value = &f.values[f.count];
    OK(bd_graph_add_value(f.graph, "input", value, &err));
    OK(nd_ones(dtype, shape, ND_C, &f.inputs[f.count++], ND_HOST(&err)));
    (*value)->dtype = dtype;
    (*value)->rank = shape->rank;
    return *value;
}

static bd_value *constant(nd_dtype dtype, const nd_shape *shape)
{
    ND_AUTO ones = {0};
    bd_value *value = NULL;
    OK(nd_ones(dtype, shape, ND_C, &ones, ND_HOST(&err)));
    OK(bd_graph_add_constant(f.graph, "constant", &ones, &value, &err));
    return value;
}

/* Takes one attribute, or none if it has no name. */
#define APPLY(name, attribute, ...)                                                                          \
    apply(name, (bd_attribute[]){attribute}, (bd_value *[]){__VA_ARGS__},                                    \
          sizeof((bd_value *[]){__VA_ARGS__}) / sizeof(bd_value *))
#define PLAIN                                                                                                \
    {                                                                                                        \
        NULL                                                                                                 \
    }

static bd_value *apply(const char *name, bd_attribute *attribute, bd_value *const *inputs, size_t count)
{
    const bd_operator *op = bd_operator_find("", name, 23);
    bd_node_spec spec = {
        op, name, 23, inputs, NULL, attribute, count, BD_MAX(op->outputs.min, 1), attribute->name != NULL};
    bd_node *node = NULL;
    OK(bd_graph_add_node(f.graph, NULL, &spec, &node, &err));
    return node->outputs[0];
}

static bool grant(BD_UNUSED void *context, BD_UNUSED size_t bytes)
{
    return true;
}

/* The estimate counts scratch, is never above what the run takes, and is at least `part` of that. */
static void check_estimate(bd_value *output, double part)
{
    OK(bd_graph_set_inputs(f.graph, f.values, f.count, &err));
    OK(bd_graph_set_outputs(f.graph, &output, 1, &err));
    OK(bd_graph_optimize(f.graph, &err));
    OK(bd_plan_new(f.graph, "test", &f.plan, &err));
    const bd_shapes *shapes = NULL;
    OK(bd_shape_cache_get(f.plan, f.inputs, &shapes, &err));
    bd_cost cost = shapes->cost;
    bd_shapes_unref(shapes);

    nd_meter meter;
    ND_AUTO result = {0};
    nd_meter_start(&meter, 0, grant, NULL);
    meter.is_frugal = true;
    bd_status status = bd_plan_call(f.plan, f.inputs, &result,
                                    &(nd_context){&err, .allowance = &(nd_allowance){SIZE_MAX, 100, 1e14}});
    nd_meter_stop(&meter);

    OK(status);
    assert_true(cost.peak_bytes > cost.value_bytes + SLACK_BYTES);
    assert_in_range(meter.granted, cost.peak_bytes, (size_t)((double)cost.peak_bytes / part) + SLACK_BYTES);
}

static void a_general_convolution_declares_its_columns(BD_UNUSED void **state)
{
    check_estimate(
        APPLY("Conv", PLAIN, input(ND_F64, ND_SHAPE(2, 8, 60, 50)), input(ND_F64, ND_SHAPE(4, 8, 3, 3))), 1);
}

static void a_convolution_with_computed_weights_declares_its_repacked_copies(BD_UNUSED void **state)
{
    check_estimate(
        APPLY("Conv", PLAIN, input(ND_F32, ND_SHAPE(2, 8, 60, 50)), input(ND_F32, ND_SHAPE(4, 8, 3, 3))), 1);
}

static void a_transposed_convolution_declares_its_columns(BD_UNUSED void **state)
{
    check_estimate(APPLY("ConvTranspose", PLAIN, input(ND_F64, ND_SHAPE(1, 4, 300, 200)),
                         input(ND_F64, ND_SHAPE(4, 3, 3, 3))),
                   1);
}

static void an_integer_convolution_declares_its_widened_copies(BD_UNUSED void **state)
{
    check_estimate(
        APPLY("ConvInteger", PLAIN, input(ND_U8, ND_SHAPE(1, 8, 90, 90)), input(ND_U8, ND_SHAPE(4, 8, 3, 3))),
        1);
}

static void a_product_of_bytes_declares_its_widened_copies(BD_UNUSED void **state)
{
    check_estimate(
        APPLY("MatMulInteger", PLAIN, input(ND_U8, ND_SHAPE(900, 70)), input(ND_I8, ND_SHAPE(70, 80))), 1);
}

static void a_product_of_integers_declares_its_widened_copies(BD_UNUSED void **state)
{
    check_estimate(APPLY("MatMul", PLAIN, input(ND_I32, ND_SHAPE(900, 70)), input(ND_I32, ND_SHAPE(70, 80))),
                   1);
}

static void attention_declares_its_mask_its_past_and_its_scores(BD_UNUSED void **state)
{
    const nd_shape *now = ND_SHAPE(1, 2, 300, 16), *past = ND_SHAPE(1, 2, 700, 16);
    check_estimate(APPLY("Attention", PLAIN, input(ND_F64, now), input(ND_F64, now), input(ND_F64, now),
                         input(ND_BOOL, ND_SHAPE(300, 1000)), input(ND_F64, past), input(ND_F64, past)),
                   1);
}

static void a_recurrent_cell_declares_its_window_and_its_packed_weights(BD_UNUSED void **state)
{
    check_estimate(APPLY("LSTM", PLAIN, input(ND_F32, ND_SHAPE(9, 200, 100)),
                         input(ND_F32, ND_SHAPE(1, 512, 100)), input(ND_F32, ND_SHAPE(1, 512, 128))),
                   1);
}

static void einsum_declares_its_partial_products(BD_UNUSED void **state)
{
    check_estimate(APPLY("Einsum",
                         BD_ATTR("equation", &(nd_string){"ij,jk,kl->il", 12}, ND_STRING, ND_SCALAR),
                         input(ND_F32, ND_SHAPE(500, 8)), input(ND_F32, ND_SHAPE(8, 600)),
                         input(ND_F32, ND_SHAPE(600, 4))),
                   0.45);
}

static void top_k_declares_its_row(BD_UNUSED void **state)
{
    check_estimate(APPLY("TopK", PLAIN, input(ND_I32, ND_SHAPE(2, 100000)), constant(ND_I64, ND_SHAPE(1))),
                   1);
}

static void a_fused_step_that_does_not_fit_its_kernel_declares_its_stages(BD_UNUSED void **state)
{
    bd_value *product =
        APPLY("MatMul", PLAIN, input(ND_F32, ND_SHAPE(1, 64)), constant(ND_F32, ND_SHAPE(64, 64)));
    check_estimate(APPLY("Add", PLAIN, product, input(ND_F32, ND_SHAPE(4000, 64))), 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_general_convolution_declares_its_columns),
        TEST(a_convolution_with_computed_weights_declares_its_repacked_copies),
        TEST(a_transposed_convolution_declares_its_columns),
        TEST(an_integer_convolution_declares_its_widened_copies),
        TEST(a_product_of_bytes_declares_its_widened_copies),
        TEST(a_product_of_integers_declares_its_widened_copies),
        TEST(attention_declares_its_mask_its_past_and_its_scores),
        TEST(a_recurrent_cell_declares_its_window_and_its_packed_weights),
        TEST(einsum_declares_its_partial_products),
        TEST(top_k_declares_its_row),
        TEST(a_fused_step_that_does_not_fit_its_kernel_declares_its_stages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
