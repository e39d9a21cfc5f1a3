#include "model/model.h"

#include <string.h>

#include "core/memory/allocator.h"
#include "core/nn/weights/counted.h"
#include "core/profiler/record.h"
#include "model/exec/batch.h"
#include "model/exec/placement.h"
#include "model/import/import.h"
#include "model/ops/nn/layer.h"
#include "model/passes/passes.h"

static const nd_allowance DEFAULT_ALLOWANCE = {.bytes = (size_t)2 << 30, .steps = 10000000, .work = 1e14};

enum {
    BYTES_PER_VALUE = 1024 /* with its node and its step */
};

struct bd_model {
    char *name;
    nd_allowance allowance;
    bd_import_options import;
    bd_signature signature;
    bd_graph *graph;
    bd_plan *plan;
    size_t packed_bytes;
};

/* Makes a model of the graph that it was given. */
static bd_status plan_model(bd_model *model, bd_error *err)
{
    BD_TRY(bd_fix_extents(model->graph, &model->signature, err));
    BD_TRY(bd_graph_optimize(model->graph, err));
    BD_TRY(bd_plan_new(model->graph, model->name, &model->plan, err));
    model->signature.is_random = model->plan->random_steps > 0;
    nd_stream *stream = model->graph->target.stream;
    return stream ? bd_plan_offload(model->plan, &(nd_context){err, stream}) : BD_OK;
}

static bd_status build(bd_model *model, const char *path, nd_precision precision, nd_device *device,
                       bd_error *err)
{
    bd_model_target target = {precision};
    if (device)
        BD_TRY(nd_stream_open(device, &target.stream, err));
    bd_status status = bd_import(path, &model->import, &target, &model->graph, &model->signature, err);
    if (status == BD_OK)
        status = plan_model(model, err);
    if (device)
        BD_TRY(nd_stream_close(target.stream, err));
    return status;
}

static bd_status load(const char *path, const bd_model_options *options, nd_device *device, bd_model **out,
                      bd_error *err)
{
    BD_AUTO(bd_model) model = calloc(1, sizeof *model);
    if (model)
        model->name = strdup(options->name ? options->name : path);
    if (!model || !model->name)
        return bd_no_memory(err);
    model->import = options->import;
    model->allowance.bytes = options->request_bytes ? options->request_bytes : DEFAULT_ALLOWANCE.bytes;
    model->allowance.steps = options->loop_steps ? options->loop_steps : DEFAULT_ALLOWANCE.steps;
    model->allowance.step_limit = model->allowance.steps;
    model->allowance.work = options->request_work > 0 ? options->request_work : DEFAULT_ALLOWANCE.work;

    /* Loading is no invocation, and an infinity among the weights is no reason to panic. */
    size_t packed_before = nd_weights_counted();
    bd_status status = ND_UNPROFILED(build(model, path, options->precision, device, err));
    model->packed_bytes = nd_weights_counted() - packed_before;
    /* The file, its parse tree and the weights before packing are several times what stays. */
    if (status != BD_OK || bd_model_stored_bytes(model) >= BD_BYTES_WORTH_TRIMMING)
        nd_allocator_trim();
    if (status == BD_OK)
        *out = BD_TAKE(model);
    else
        bd_error_prefix(err, "%s", path);
    return status;
}

bd_status bd_model_load(const char *path, const bd_model_options *options, bd_model **out, bd_error *err)
{
    return load(path, options, NULL, out, err);
}

bd_status bd_model_check_device(const bd_model *model, bd_error *err)
{
    return bd_plan_check_device(model->plan, err);
}

static bool have_same_types(bd_value *const *a, size_t a_count, bd_value *const *b, size_t b_count)
{
    bool holds = a_count == b_count;
    for (size_t i = 0; holds && i < a_count; i++)
        holds = a[i]->dtype == b[i]->dtype;
    return holds;
}

bd_status bd_model_copy_to(const bd_model *model, const char *path, nd_device *device, bd_model **out,
                           bd_error *err)
{
    BD_AUTO(bd_model) copy = NULL;
    bd_model_options options = {model->name,           model->allowance.bytes,         model->allowance.steps,
                                model->allowance.work, model->graph->target.precision, model->import};
    BD_TRY(load(path, &options, device, &copy, err));
    const bd_graph *a = model->graph, *b = copy->graph;
    if (!have_same_types(a->inputs, a->input_count, b->inputs, b->input_count) ||
        !have_same_types(a->outputs, a->output_count, b->outputs, b->output_count))
        return bd_fail(err, BD_UNAVAILABLE, "%s changed while it was read", path);
    *out = BD_TAKE(copy);
    return BD_OK;
}

void bd_model_trade_places(bd_model *model, bd_model *copy)
{
    bd_model was = *model;
    *model = (bd_model){copy->name, was.allowance, was.import, was.signature, copy->graph, copy->plan};
    *copy = (bd_model){was.name, copy->allowance, copy->import, copy->signature, was.graph, was.plan};
}

nd_precision bd_model_precision(const bd_model *model)
{
    return model->graph->target.precision;
}

nd_device *bd_model_device(const bd_model *model)
{
    return model->plan->device;
}

void bd_model_free(bd_model *model)
{
    if (!model)
        return;
    bd_plan_free(model->plan);
    bd_graph_free(model->graph);
    bd_signature_release(&model->signature);
    free(model->name);
    free(model);
}

uint64_t bd_model_stored_bytes(const bd_model *model)
{
    return model->graph->stored_bytes;
}

uint64_t bd_model_resident_bytes(const bd_model *model)
{
    const bd_graph *graph = model->graph;
    uint64_t weights = model->packed_bytes + bd_constant_bytes(graph->values, graph->value_count);
    return BD_MAX(weights, graph->stored_bytes) + graph->value_count * BYTES_PER_VALUE;
}

double bd_model_row_work(const bd_model *model)
{
    double weights = 0;
    for (const bd_node *node = model->graph->nodes; node; node = node->next) {
        const bd_node *layer = bd_layer_within(node, &(bd_tail){0});
        weights += layer ? (double)nd_shape_count(&bd_as_layer(layer)->weights) : 0;
    }
    return 2 * weights;
}

const bd_signature *bd_model_signature(const bd_model *model)
{
    return &model->signature;
}

bd_status bd_model_estimate(bd_model *model, const nd_array *inputs, bd_cost *cost, bd_error *err)
{
    const bd_shapes *shapes;
    BD_TRY(bd_shape_cache_get(model->plan, inputs, &shapes, err));
    *cost = shapes->cost;
    bd_shapes_unref(shapes);
    return bd_check_allowance(&model->allowance, cost->value_bytes, cost->work, err);
}

void bd_model_run(bd_model *model, const nd_stack *inputs, size_t count, const nd_caller *callers,
                  nd_stack *outputs, bd_error *const *errors)
{
    (model->plan->device ? bd_plan_run_offloaded : bd_plan_run)(model->plan, inputs, count, &model->allowance,
                                                                callers, outputs, errors);
}

size_t bd_model_step_count(const bd_model *model)
{
    return model->plan->step_count;
}

bd_status bd_model_describe(bd_model *model, const nd_array *inputs, bd_step_info *steps, bd_error *err)
{
    const bd_plan *plan = model->plan;
    const bd_shapes *shapes;
    BD_TRY(bd_shape_cache_get(plan, inputs, &shapes, err));
    for (size_t s = 0; s < plan->step_count; s++) {
        const bd_step *step = &plan->steps[s];
        const bd_value *first = step->node->outputs[0];
        steps[s] = (bd_step_info){
            .node = step->node->name,
            .op = step->label,
            .kind = shapes->steps[s].kind,
            .shape = first ? shapes->slots[bd_slot_of(plan, first)].shape : (nd_shape){.rank = -1},
        };
    }
    bd_shapes_unref(shapes);
    return BD_OK;
}
