/* The main graph's inputs: tensors, optional tensors, maps, and initializers that a request may replace. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "core/ops/copy.h"
#include "model/import/onnx/importer.h"
#include "model/ops/ml/ml.h"

enum {
    FIRST_IR_WITH_DEFAULTS = 4, /* before it, every initializer had to be an input */
    FEW_WEIGHTS = 2,
    FEW_ELEMENTS = 4096,
};

/* Which inputs of a layer are its weights, or of a step by which exporters bring weights into form. */
static uint32_t weight_inputs(const char *op_type)
{
    if (bd_is_listed(op_type, BD_NAMES("Gather", "GatherBlockQuantized", "DequantizeLinear", "Transpose",
                                       "Cast", "Identity", "Reshape", "Slice", "Unsqueeze")))
        return BD_INPUT(0);
    if (bd_is_listed(op_type, BD_NAMES("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")))
        return BD_INPUT(1) | BD_INPUT(2);
    if (bd_is_listed(op_type, BD_NAMES("QLinearConv", "QLinearMatMul", "QGemm")))
        return BD_INPUT(3);
    if (bd_is_listed(op_type, BD_NAMES("Attention", "QAttention", "Einsum")))
        return BD_INPUT(1);
    return strstr(op_type, "Conv") || strstr(op_type, "Gemm") || strstr(op_type, "MatMul") ? BD_INPUT(1) : 0;
}

/* Which inputs an operator takes only as constants. */
static uint32_t constant_inputs(const char *op_type)
{
    if (bd_is_listed(op_type, BD_NAMES("MatMulNBits", "MatMulBnb4")))
        return BD_INPUT(1) | BD_INPUT(2) | BD_INPUT(3);
    if (strcmp(op_type, "GatherBlockQuantized") == 0)
        return ~BD_INPUT(1);
    /* All but the signal, the lengths and the first state. */
    return strcmp(op_type, "DynamicQuantizeLSTM") == 0
               ? ~(BD_INPUT(0) | BD_INPUT(4) | BD_INPUT(5) | BD_INPUT(6))
               : 0;
}

typedef struct weight_counts {
    size_t all, listed;
    double listed_elements;
} weight_counts;

/* Counts each tensor once, however many nodes read it. */
static void count_weights(const onnx_tensor *tensor, bd_initializer_facts *facts, weight_counts *counts)
{
    if (tensor->n_dims < 2 || facts->is_weight)
        return;
    facts->is_weight = true;
    double elements = facts->is_listed;
    for (size_t axis = 0; axis < tensor->n_dims; axis++)
        elements *= (double)tensor->dims[axis];
    counts->all++;
    counts->listed += facts->is_listed;
    counts->listed_elements += elements;
}

/* Also notes the initializers that have to stay constant. */
/* NOLINTNEXTLINE(misc-no-recursion): the decoder has bounded the depth */
static void find_weights(bd_scope *scope, const onnx_graph *proto, weight_counts *counts)
{
    for (size_t n = 0; n < proto->n_node; n++) {
        const onnx_node *node = proto->node[n];
        const char *op_type = onnx_text(node->op_type);
        uint32_t weights = weight_inputs(op_type), constants = constant_inputs(op_type);
        for (size_t i = 0; (weights | constants) && i < node->n_input; i++) {
            const onnx_tensor *tensor = bd_scope_initializer(scope, node->input[i]);
            if (!tensor)
                continue;
            bd_initializer_facts *facts = bd_scope_facts(scope, node->input[i]);
            facts->needs_constant |= bd_input_in(constants, i);
            if (bd_input_in(weights, i))
                count_weights(tensor, facts, counts);
        }
        for (size_t i = 0; i < node->n_attribute; i++)
            if (node->attribute[i]->g)
                find_weights(scope, node->attribute[i]->g, counts);
    }
}

/* Whether the exporter listed the layers' weights as inputs, as old ones do. They would lose their packing
 * and their fusions if requests could replace them. */
static bool lists_weights(bd_scope *scope, const onnx_graph *proto)
{
    weight_counts counts = {0};
    find_weights(scope, proto, &counts);
    return 2 * counts.listed > counts.all &&
           (counts.listed > FEW_WEIGHTS || counts.listed_elements > FEW_ELEMENTS);
}

/* No request can carry a type such as INT4. */
static bool can_be_given(bd_scope *scope, const char *name)
{
    const onnx_tensor *tensor = bd_scope_initializer(scope, name);
    bd_error ignored;
    return !bd_scope_facts(scope, name)->needs_constant &&
           (!tensor || bd_onnx_dtype(tensor->data_type, &(nd_dtype){0}, &ignored) == BD_OK);
}

typedef struct input_list {
    bd_scope *scope;
    bd_signature *signature;
    bd_value **values;
} input_list;

static bd_status add_port(const input_list *list, const onnx_value_info *info, const char *suffix,
                          bd_port **out, bd_error *err)
{
    *out = &list->signature->inputs[list->signature->input_count++];
    if (asprintf(&(*out)->name, "%s%s", onnx_text(info->name), suffix) >= 0)
        return BD_OK;
    (*out)->name = NULL;
    return bd_no_memory(err);
}

/* Makes the graph's input for a port, and gives it in the type that it is computed in. */
static bd_status add_value(const input_list *list, const bd_port *port, bd_value **out, bd_error *err)
{
    BD_TRY(bd_graph_add_value(list->scope->graph, port->name, out, err));
    list->values[port - list->signature->inputs] = *out;
    (*out)->dtype = port->dtype;
    (*out)->rank =
        port->fallback.buffer && port->fallback.shape.rank != port->shape.rank ? -1 : port->shape.rank;
    return bd_convert_value(list->scope->graph, port->name, bd_computed_dtype(port->dtype), out, err);
}

static bd_status add_tensor(const input_list *list, const onnx_value_info *info, bd_error *err)
{
    bd_port *port;
    bd_value *value;
    BD_TRY(add_port(list, info, "", &port, err));
    BD_TRY(bd_read_port_type(info->type, port, err));
    if (port->is_optional)
        BD_TRY(nd_empty(port->dtype, BD_NO_ELEMENT, ND_C, &port->fallback, ND_HOST(err)));
    BD_TRY(add_value(list, port, &value, err));
    return bd_scope_define(list->scope, onnx_text(info->name), value, err);
}

static bd_status add_map(const input_list *list, const onnx_value_info *info, bd_error *err)
{
    bd_port *keys, *values;
    bd_value *parts[2];
    BD_TRY(add_port(list, info, ".keys", &keys, err));
    BD_TRY(add_port(list, info, ".values", &values, err));
    BD_TRY(bd_onnx_dtype(info->type->map_type->key_type, &keys->dtype, err));
    if (bd_read_port_type(info->type->map_type->value_type, values, err) != BD_OK)
        return bd_error_prefix(err, "a value of the map");
    keys->shape = values->shape = *ND_SHAPE(-1, -1);
    BD_TRY(add_value(list, keys, &parts[0], err));
    BD_TRY(add_value(list, values, &parts[1], err));
    bd_node_spec spec = {bd_operator_find(BD_INTERNAL_DOMAIN, BD_ML_MAP, 1), onnx_text(info->name),
                         .inputs = parts, .input_count = 2, .output_count = 1};
    bd_node *node;
    BD_TRY(bd_graph_add_node(list->scope->graph, NULL, &spec, &node, err));
    return bd_scope_define(list->scope, spec.name, node->outputs[0], err);
}

static bd_status add_with_default(const input_list *list, const onnx_value_info *info, bd_error *err)
{
    bd_port *port;
    bd_value *value;
    BD_TRY(add_port(list, info, "", &port, err));
    BD_TRY(bd_scope_find(list->scope, port->name, &value, err));
    const nd_array *initial = &value->constant;
    port->dtype = initial->dtype;
    port->shape.rank = -1;
    if (info->type)
        BD_TRY(bd_read_port_type(info->type, port, err));
    if (bd_computed_dtype(port->dtype) != initial->dtype)
        return bd_fail(err, BD_INVALID, "is declared as %s, but its initializer is %s",
                       nd_dtype_name(port->dtype), nd_dtype_name(initial->dtype));
    BD_TRY(port->dtype == initial->dtype ? bd_array_keep(initial, &port->fallback, err)
                                         : nd_converted(initial, port->dtype, &port->fallback, ND_HOST(err)));
    BD_TRY(add_value(list, port, &value, err));
    bd_scope_replace_initializer(list->scope, onnx_text(info->name), value);
    list->signature->unlisted_count++;
    return BD_OK;
}

static bd_status add_plain_inputs(const input_list *list, const onnx_graph *proto, bd_error *err)
{
    for (size_t i = 0; i < proto->n_input; i++) {
        const onnx_value_info *info = proto->input[i];
        bool is_map = info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_MAP_TYPE;
        if (bd_scope_is_initializer(list->scope, onnx_text(info->name)))
            bd_scope_facts(list->scope, onnx_text(info->name))->is_listed = true;
        else if ((is_map ? add_map : add_tensor)(list, info, err) != BD_OK)
            return bd_error_prefix(err, "input '%s'", onnx_text(info->name));
    }
    return BD_OK;
}

bd_status bd_import_inputs(bd_scope *scope, const onnx_model *model, bd_signature *signature, bd_error *err)
{
    const onnx_graph *proto = model->graph;
    const bd_import_options *options = scope->importer->options;
    BD_AUTO_FREE bd_value **values = calloc(2 * proto->n_input + 1, sizeof(bd_value *));
    signature->inputs = calloc(2 * proto->n_input + 1, sizeof(bd_port));
    if (!values || !signature->inputs)
        return bd_no_memory(err);
    input_list list = {scope, signature, values};
    BD_TRY(add_plain_inputs(&list, proto, err));

    bool has_defaults = model->ir_version >= FIRST_IR_WITH_DEFAULTS && !lists_weights(scope, proto);
    for (size_t i = 0; i < proto->n_input; i++) {
        const char *name = onnx_text(proto->input[i]->name);
        if (!*name || !bd_scope_is_initializer(scope, name))
            continue;
        if (!(options->is_input ? options->is_input(options->context, name)
                                : has_defaults && can_be_given(scope, name)))
            signature->has_fixed_inputs = true;
        else if (add_with_default(&list, proto->input[i], err) != BD_OK)
            return bd_error_prefix(err, "input '%s'", name);
    }
    return bd_graph_set_inputs(scope->graph, values, signature->input_count, err);
}

static const bd_node *map_of(const bd_value *value)
{
    const bd_node *node = value ? value->producer : NULL;
    return node && node->op->domain && strcmp(node->op->name, BD_ML_MAP) == 0 ? node : NULL;
}

bd_status bd_open_map(bd_node_spec *spec, bd_error *err)
{
    const bd_node *map = spec->input_count == 1 ? map_of(spec->inputs[0]) : NULL;
    if (!map)
        return bd_fail(err, BD_UNSUPPORTED, "only a map that is an input of the model is supported");
    spec->inputs = map->inputs;
    spec->input_count = map->input_count;
    return BD_OK;
}

bd_status bd_check_maps(const bd_graph *graph, bd_error *err)
{
    for (const bd_node *node = graph->nodes; node; node = node->next)
        if (map_of(bd_node_output(node, 0)))
            return bd_fail(err, BD_UNSUPPORTED,
                           "input '%s' is a map, and only DictVectorizer and CastMap are supported on one",
                           node->name);
    return BD_OK;
}
