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

/* Which inputs of a layer are its weights. */
static uint32_t weight_inputs(const char *op_type)
{
    if (bd_is_listed(op_type, BD_NAMES("Gather", "DequantizeLinear", "Transpose")))
        return BD_INPUT(0);
    if (bd_is_listed(op_type, BD_NAMES("LSTM", "GRU", "RNN")))
        return BD_INPUT(1) | BD_INPUT(2);
    if (bd_is_listed(op_type, BD_NAMES("QLinearConv", "QLinearMatMul")))
        return BD_INPUT(3);
    return strstr(op_type, "Conv") || strstr(op_type, "Gemm") || strstr(op_type, "MatMul") ? BD_INPUT(1) : 0;
}

/* Whether the exporter listed the layers' weights as inputs, as old ones do. They would lose their packing
 * and their fusions if requests could replace them. */
static bool lists_weights(bd_scope *scope, const onnx_graph *proto)
{
    size_t weights = 0, listed = 0;
    double elements = 0;
    for (size_t n = 0; n < proto->n_node; n++) {
        const onnx_node *node = proto->node[n];
        uint32_t inputs = weight_inputs(onnx_text(node->op_type));
        for (size_t i = 0; i < node->n_input; i++) {
            bool is_listed;
            const onnx_tensor *tensor =
                bd_input_in(inputs, i) ? bd_scope_initializer(scope, node->input[i], &is_listed) : NULL;
            if (!tensor || tensor->n_dims < 2)
                continue;
            double count = is_listed;
            for (size_t axis = 0; axis < tensor->n_dims; axis++)
                count *= (double)tensor->dims[axis];
            weights++;
            listed += is_listed;
            elements += count;
        }
    }
    return 2 * listed > weights && (listed > FEW_WEIGHTS || elements > FEW_ELEMENTS);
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
            bd_scope_mark_listed(list->scope, onnx_text(info->name));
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
        if (!(options->is_input ? options->is_input(options->context, name) : has_defaults))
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
