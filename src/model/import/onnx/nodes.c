#include <stdio.h>
#include <string.h>

#include "model/graph/check.h"
#include "model/graph/load_memory.h"
#include "model/import/onnx/importer.h"
#include "model/ops/ml/ml.h"
#include "model/ops/quantized/quantized.h"

enum {
    NAME_SIZE = 320,
    NODE_BYTES = 1024,
    OPERAND_BYTES = 256,
    TABLE_GROWTH = 2,
    /* A folded result may be this large, or this many times its inputs, as INT8 weights widen to FP64. */
    ALWAYS_FOLDED_BYTES = 1 << 20,
    FOLDED_GROWTH = 8,
    FOLDED_WORK_PER_BYTE =
        64, /* of the limit on folded bytes. What is left unfolded runs with each request */
};

static bool is_standard(const bd_operator *op, const char *name)
{
    return !op->domain && strcmp(op->name, name) == 0;
}

/* Folding may add this much to the constants that are held. */
static uint64_t folding_limit(const bd_importer *importer)
{
    return ((uint64_t)256 << 20) + FOLDED_GROWTH * importer->store.files.stored_bytes;
}

/* The spec lists the node's inputs and outputs, and outlives it. */
static bd_status fold(bd_scope *scope, bd_node *node, const bd_node_spec *spec, bd_error *err)
{
    bd_importer *importer = scope->importer;
    uint64_t limit = folding_limit(importer);
    if (importer->folded_bytes >= limit || strcmp(node->op->name, "ZipMap") == 0)
        return BD_OK;
    size_t input_bytes = bd_constant_bytes(spec->inputs, spec->input_count);
    size_t max_bytes = BD_MAX(ALWAYS_FOLDED_BYTES, FOLDED_GROWTH * input_bytes);
    double work = (double)limit * FOLDED_WORK_PER_BYTE - importer->folded_work;
    nd_allowance allowance = {.bytes = BD_MIN(max_bytes, limit - importer->folded_bytes), .work = work};
    bool folded;
    bd_status status = bd_graph_fold(scope->graph, node, &allowance, &folded, err);
    importer->folded_work += work - allowance.work;
    if (folded && !(spec->op->flags & BD_OP_RESHAPES)) {
        size_t freed = input_bytes - bd_constant_bytes(spec->inputs, spec->input_count);
        importer->folded_bytes += bd_constant_bytes(spec->outputs, spec->output_count);
        importer->folded_bytes -= BD_MIN(freed, importer->folded_bytes);
    }

    /* A subgraph may never run, so its node is left to fail if it does. */
    bool is_fatal = scope->graph == importer->main_graph || status == BD_NO_MEMORY || status == BD_PANIC;
    return is_fatal ? status : BD_OK;
}

static bool waits_for_reader(const bd_node *node)
{
    return bd_dequantizes_weights(node) || bd_transposes_weights(node);
}

bd_status bd_fold_weights(bd_scope *scope, bd_value *value, bd_error *err)
{
    if (!value || !waits_for_reader(value->producer))
        return BD_OK;
    bd_node *node = value->producer;
    bd_value *inputs[] = {node->inputs[0], bd_node_input(node, 1), bd_node_input(node, 2)};
    bd_node_spec spec = {node->op, .inputs = inputs, .input_count = BD_COUNT(inputs), .outputs = &value,
                         .output_count = 1};
    return fold(scope, node, &spec, err);
}

/* Whether the passes can give the operator, as its second input, the weights that `producer` reads. */
static bool takes_unfolded(const bd_operator *op, const bd_node *producer)
{
    return is_standard(op, "MatMul") ||
           (bd_dequantizes_weights(producer) && (is_standard(op, "Gemm") || is_standard(op, "Conv")));
}

static bd_status fold_other_weights(bd_scope *scope, const bd_operator *op, bd_value *const *inputs,
                                    size_t count, bd_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (i != 1 || !inputs[0] || inputs[0]->is_constant || !inputs[1] ||
            !takes_unfolded(op, inputs[1]->producer))
            BD_TRY(bd_fold_weights(scope, inputs[i], err));
    return BD_OK;
}

/* The node, its values and its step, and the tables that an operator such as a label encoder builds from
 * lists of integers and strings. Floats are weights, which are counted when they are packed. */
static size_t bytes_to_build(const bd_node_spec *spec)
{
    size_t bytes = NODE_BYTES + OPERAND_BYTES * (spec->input_count + spec->output_count);
    for (size_t i = 0; i < spec->attribute_count; i++) {
        const nd_array *list = &spec->attributes[i].value;
        if (list->data && list->dtype != ND_F32)
            bytes += TABLE_GROWTH * nd_array_bytes(list);
    }
    return bytes;
}

static bd_status add_node(bd_scope *scope, const onnx_node *proto, bd_node_spec *spec, bd_value **outputs,
                          bd_error *err)
{
    BD_TRY(bd_load_reserve(bytes_to_build(spec), err));
    for (size_t i = 0; i < spec->output_count; i++)
        if (*proto->output[i])
            BD_TRY(bd_graph_add_value(scope->graph, proto->output[i], &outputs[i], err));
    bd_node *node;
    BD_TRY(bd_graph_add_node(scope->graph, NULL, spec, &node, err));
    bd_hold_all(outputs, spec->output_count);
    bd_scope_finish_reading(scope, proto);
    return waits_for_reader(node) ? BD_OK : fold(scope, node, spec, err);
}

/* For a node that only gives a value another name. */
static bd_status pass_on(bd_scope *scope, const onnx_node *proto, bd_value *value, bd_value **outputs)
{
    outputs[0] = value;
    bd_value_hold(value);
    bd_scope_finish_reading(scope, proto);
    return BD_OK;
}

static bd_status add_constant(bd_scope *scope, const onnx_node *proto, const bd_node_spec *spec,
                              bd_value **outputs, bd_error *err)
{
    BD_TRY(bd_node_spec_check(spec, err));
    if (spec->attribute_count != 1)
        return bd_fail(err, BD_INVALID, "needs exactly one value attribute, not %zu", spec->attribute_count);
    bd_value *value;
    BD_TRY(bd_load_reserve(OPERAND_BYTES, err));
    BD_TRY(bd_graph_add_constant(scope->graph, proto->output[0], &spec->attributes[0].value, &value, err));
    return pass_on(scope, proto, value, outputs);
}

/* Only the type of the second input matters. Reading it would make a constant depend on the request. */
static bd_status add_cast_like(bd_scope *scope, const onnx_node *proto, const bd_node_spec *spec,
                               bd_value **outputs, bd_error *err)
{
    BD_TRY(bd_node_spec_check(spec, err));
    if (spec->inputs[1]->narrow_bits)
        return bd_fail(err, BD_UNSUPPORTED, "a cast to %d bits is not supported",
                       spec->inputs[1]->narrow_bits);
    if (spec->inputs[0]->dtype == spec->inputs[1]->dtype && !spec->inputs[0]->narrow_bits)
        return pass_on(scope, proto, spec->inputs[0], outputs);
    bd_node_spec cast = *spec;
    cast.op = bd_operator_find("", "Cast", spec->opset);
    cast.input_count = 1;
    cast.attributes = (bd_attribute[]){BD_ATTR_INT("to", bd_onnx_type(spec->inputs[1]->dtype))};
    cast.attribute_count = 1;
    return add_node(scope, proto, &cast, outputs, err);
}

static bd_status import_operator(bd_scope *scope, const onnx_node *proto, bd_node_spec *spec,
                                 bd_value ***inputs, bd_value **outputs, bd_error *err)
{
    /* An optional input or output at the end may be absent or have no name: operators see one form. */
    while (spec->input_count && !spec->inputs[spec->input_count - 1])
        spec->input_count--;
    while (spec->op->outputs.max != BD_VARIADIC && spec->output_count > (size_t)bd_outputs_of(spec->op).min &&
           !*proto->output[spec->output_count - 1])
        spec->output_count--;
    BD_TRY(bd_import_attributes(scope, proto, spec, err));
    BD_TRY(bd_import_subgraphs(scope, proto, spec, inputs, err));

    if (bd_ml_reads_map(spec->op))
        BD_TRY(bd_open_map(spec, err));
    if (is_standard(spec->op, "Constant"))
        return add_constant(scope, proto, spec, outputs, err);
    if (is_standard(spec->op, "CastLike"))
        return add_cast_like(scope, proto, spec, outputs, err);
    if (!is_standard(spec->op, "Identity"))
        return add_node(scope, proto, spec, outputs, err);
    BD_TRY(bd_node_spec_check(spec, err));
    return pass_on(scope, proto, spec->inputs[0], outputs);
}

static bd_status inline_function(bd_scope *scope, const bd_frame *frame, bd_value *const *inputs,
                                 bd_value **outputs, bd_error *err)
{
    const onnx_function *function = frame->function;
    const onnx_node *call = frame->call;
    if (call->n_input > function->n_input || call->n_output > function->n_output)
        return bd_fail(err, BD_INVALID, "its function has only %zu inputs and %zu outputs", function->n_input,
                       function->n_output);
    BD_AUTO_SCOPE body = {.importer = scope->importer, .graph = scope->graph, .frame = frame};
    for (size_t i = 0; i < function->n_input; i++)
        BD_TRY(bd_scope_define(&body, function->input[i], i < call->n_input ? inputs[i] : NULL, err));
    bd_scope_finish_reading(scope, call);
    BD_TRY(bd_scope_import_function(&body, function, call->n_output, outputs, err));
    bd_hold_all(outputs, call->n_output);
    return BD_OK;
}

/* NULL unless the node is an If whose branch is already known. */
static const bool *known_condition(const bd_operator *op, bd_value *const *inputs, size_t count)
{
    if (!is_standard(op, "If") || count != 1 || !inputs[0] || !inputs[0]->is_constant)
        return NULL;
    const nd_array *condition = &inputs[0]->constant;
    return condition->dtype == ND_BOOL && nd_count(condition) == 1 ? condition->data : NULL;
}

static bd_status import_named(bd_scope *scope, const onnx_node *proto, const char *name, bd_value **outputs,
                              bd_error *err)
{
    if (scope->importer->depth > BD_ONNX_MAX_DEPTH)
        return bd_fail(err, BD_TOO_LARGE, "is nested too deeply: the limit is %d", BD_ONNX_MAX_DEPTH);
    BD_AUTO_FREE bd_value **inputs = calloc(proto->n_input + 1, sizeof(bd_value *));
    if (!inputs)
        return bd_no_memory(err);
    for (size_t i = 0; i < proto->n_input; i++)
        BD_TRY(bd_scope_find(scope, proto->input[i], &inputs[i], err));

    const onnx_function *within = scope->frame ? scope->frame->function : NULL;
    bd_onnx_callee callee = bd_onnx_catalog_find(scope->importer->catalog, within, proto);
    if (callee.function)
        return inline_function(scope, &(bd_frame){callee.function, proto, name, scope->frame}, inputs,
                               outputs, err);
    BD_TRY(fold_other_weights(scope, callee.op, inputs, proto->n_input, err));
    const bool *condition = known_condition(callee.op, inputs, proto->n_input);
    if (condition) {
        BD_TRY(bd_inline_branch(scope, proto, *condition, outputs, err));
        bd_scope_finish_reading(scope, proto);
        return BD_OK;
    }

    bd_node_spec spec = {.op = callee.op,
                         .name = name,
                         .opset = callee.opset,
                         .inputs = inputs,
                         .outputs = outputs,
                         .input_count = proto->n_input,
                         .output_count = proto->n_output};
    bd_status status = import_operator(scope, proto, &spec, &inputs, outputs, err);
    bd_release_attributes(&spec);
    return status;
}

/* Its own, or one made from its operator and first output; in a function, after the call's. */
static void name_node(const bd_scope *scope, const onnx_node *proto, char name[NAME_SIZE])
{
    size_t length = scope->frame ? (size_t)snprintf(name, NAME_SIZE, "%.120s/", scope->frame->name) : 0;
    if (*onnx_text(proto->name))
        snprintf(name + length, NAME_SIZE - length, "%s", proto->name);
    else
        snprintf(name + length, NAME_SIZE - length, "%s_%s", onnx_text(proto->op_type),
                 proto->n_output ? proto->output[0] : "");
}

bd_status bd_import_node(bd_scope *scope, const onnx_node *proto, bd_value **outputs, bd_error *err)
{
    bd_importer *importer = scope->importer;
    char name[NAME_SIZE];
    name_node(scope, proto, name);
    importer->depth++;
    bd_status status = import_named(scope, proto, name, outputs, err);
    importer->depth--;
    if (status == BD_OK || importer->error_has_place)
        return status;
    importer->error_has_place = true;
    return bd_error_prefix(err, "node '%s' (%s)", name, onnx_text(proto->op_type));
}
