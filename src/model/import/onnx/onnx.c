/* The main graph, and its inputs and outputs as the signature shows them. */
#include "model/import/onnx/onnx.h"

#include <string.h>

#include "model/import/onnx/importer.h"

nd_shape bd_declared_shape(const onnx_value_info *info)
{
    bool is_tensor = info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    const Onnx__TensorShapeProto *proto = is_tensor ? info->type->tensor_type->shape : NULL;
    if (!proto || proto->n_dim > ND_MAX_RANK)
        return (nd_shape){.rank = -1};
    nd_shape shape = {.rank = (int)proto->n_dim};
    for (int axis = 0; axis < shape.rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = proto->dim[axis];
        bool is_fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        shape.dims[axis] = is_fixed && dim->dim_value >= 0 ? dim->dim_value : -1;
    }
    return shape;
}

static bd_status read_type(const onnx_value_info *info, bd_port *port, bd_error *err)
{
    const Onnx__TypeProto *type = info->type;
    switch (type ? type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE:
        port->shape = bd_declared_shape(info);
        if (port->shape.rank < 0 && type->tensor_type->shape)
            return bd_fail(err, BD_UNSUPPORTED, "has rank %zu, but at most %d is supported",
                           type->tensor_type->shape->n_dim, ND_MAX_RANK);
        return bd_onnx_dtype(type->tensor_type->elem_type, &port->dtype, err);
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE:
        return bd_fail(err, BD_UNSUPPORTED, "is a sequence, but only tensors are supported");
    case ONNX__TYPE_PROTO__VALUE_MAP_TYPE:
        return bd_fail(err, BD_UNSUPPORTED, "is a map, but only tensors are supported");
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE:
        return bd_fail(err, BD_UNSUPPORTED, "is an optional, but only tensors are supported");
    case ONNX__TYPE_PROTO__VALUE_SPARSE_TENSOR_TYPE:
        return bd_fail(err, BD_UNSUPPORTED, "is sparse, but only dense tensors are supported");
    case ONNX__TYPE_PROTO__VALUE_OPAQUE_TYPE:
        return bd_fail(err, BD_UNSUPPORTED, "is opaque, but only tensors are supported");
    default:
        return bd_fail(err, BD_INVALID, "has no type");
    }
}

/* Replaces *value with its conversion to `dtype`, if that is another. */
static bd_status convert(bd_graph *graph, const char *name, nd_dtype dtype, bd_value **value, bd_error *err)
{
    if ((*value)->dtype == dtype)
        return BD_OK;
    bd_node_spec spec = {
        .op = bd_operator_find(BD_INTERNAL_DOMAIN, "Convert", 1),
        .name = name,
        .inputs = value,
        .attributes = (bd_attribute[]){BD_ATTR_INT("dtype", dtype)},
        .input_count = 1,
        .output_count = 1,
        .attribute_count = 1,
    };
    bd_node *node;
    BD_TRY(bd_graph_add_node(graph, NULL, &spec, &node, err));
    *value = node->outputs[0];
    return BD_OK;
}

static bd_status add_input(bd_scope *scope, const onnx_value_info *info, bd_port *port, bd_value **out,
                           bd_error *err)
{
    BD_TRY(read_type(info, port, err));
    BD_TRY(bd_graph_add_value(scope->graph, port->name, out, err));
    bd_value *value = *out;
    value->dtype = port->dtype;
    value->rank = port->shape.rank;
    BD_TRY(convert(scope->graph, port->name, bd_computed_dtype(port->dtype), &value, err));
    return bd_scope_define(scope, onnx_text(info->name), value, err);
}

/* A ZipMap's list of maps is served as the tensor that it was made from. */
static bd_status describe_zip_map(const bd_node *node, bd_port *port, bd_error *err)
{
    const nd_array *strings = bd_attr_array(node, "classlabels_strings");
    const nd_array *classes =
        strings && nd_count(strings) ? strings : bd_attr_array(node, "classlabels_int64s");
    port->dtype = node->outputs[0]->dtype;
    port->shape = *ND_SHAPE(-1, nd_count(classes));
    return nd_dup(classes, ND_C, &port->classes, ND_HOST(err));
}

static bd_status add_output(bd_graph *graph, const onnx_value_info *info, bd_port *port, bd_value **value,
                            bd_error *err)
{
    const bd_node *producer = (*value)->producer;
    if (producer && strcmp(producer->op->name, "ZipMap") == 0)
        return describe_zip_map(producer, port, err);
    if ((*value)->is_sequence)
        return bd_fail(err, BD_UNSUPPORTED, "is a sequence, but only tensors are supported");
    port->dtype = (*value)->dtype;
    port->shape.rank = -1;
    if (info->type && info->type->value_case != ONNX__TYPE_PROTO__VALUE__NOT_SET)
        BD_TRY(read_type(info, port, err));
    if (bd_computed_dtype(port->dtype) != (*value)->dtype)
        return bd_fail(err, BD_INVALID, "is declared as %s, but the graph computes %s",
                       nd_dtype_name(port->dtype), nd_dtype_name((*value)->dtype));
    return convert(graph, port->name, port->dtype, value, err);
}

static bd_status name_port(const onnx_value_info *info, bd_port *port, bd_error *err)
{
    port->name = strdup(onnx_text(info->name));
    return port->name ? BD_OK : bd_no_memory(err);
}

static bd_status import_main_graph(bd_importer *importer, const onnx_graph *proto, bd_signature *signature,
                                   bd_error *err)
{
    bd_graph *graph = importer->main_graph = calloc(1, sizeof *graph);
    signature->inputs = calloc(proto->n_input + 1, sizeof(bd_port));
    signature->outputs = calloc(proto->n_output, sizeof(bd_port));
    BD_AUTO_FREE bd_value **values = calloc(BD_MAX(proto->n_input, proto->n_output), sizeof(bd_value *));
    if (!graph || !signature->inputs || !signature->outputs || !values)
        return bd_no_memory(err);
    graph->target = *importer->target;

    BD_AUTO_SCOPE scope = {.importer = importer, .graph = graph};
    BD_TRY(bd_scope_declare_initializers(&scope, proto, err));
    for (size_t i = 0; i < proto->n_input; i++) {
        if (bd_scope_is_initializer(&scope, onnx_text(proto->input[i]->name)))
            continue;
        size_t index = signature->input_count++;
        bd_port *port = &signature->inputs[index];
        BD_TRY(name_port(proto->input[i], port, err));
        if (add_input(&scope, proto->input[i], port, &values[index], err) != BD_OK)
            return bd_error_prefix(err, "input '%s'", port->name);
    }
    BD_TRY(bd_graph_set_inputs(graph, values, signature->input_count, err));

    BD_TRY(bd_scope_import_graph(&scope, proto, values, err));
    for (size_t i = 0; i < proto->n_output; i++) {
        bd_port *port = &signature->outputs[signature->output_count++];
        BD_TRY(name_port(proto->output[i], port, err));
        if (add_output(graph, proto->output[i], port, &values[i], err) != BD_OK)
            return bd_error_prefix(err, "output '%s'", port->name);
    }
    return bd_graph_set_outputs(graph, values, proto->n_output, err);
}

static bd_status import_model(bd_importer *importer, const onnx_model *model, bd_signature *signature,
                              bd_error *err)
{
    if (!model->graph)
        return bd_fail(err, BD_INVALID, "is truncated or not an ONNX model: it has no graph");
    if (!model->n_opset_import)
        return bd_fail(err, BD_INVALID, "is truncated or damaged: it imports no opset");
    if (!model->graph->n_output)
        return bd_fail(err, BD_INVALID, "its graph has no outputs");
    BD_TRY(bd_onnx_catalog_new(model, importer->store.files.stored_bytes, &importer->catalog, err));
    BD_TRY(import_main_graph(importer, model->graph, signature, err));
    bd_graph_remove_dead(importer->main_graph);
    importer->main_graph->stored_bytes = importer->store.files.stored_bytes;
    return BD_OK;
}

static bd_status import_file(bd_importer *importer, bd_signature *signature, bd_error *err)
{
    onnx_model *model;
    BD_TRY(bd_onnx_decode(&importer->store.files.model, &model, err));
    bd_status status = import_model(importer, model, signature, err);
    bd_onnx_catalog_free(importer->catalog);
    onnx__model_proto__free_unpacked(model, NULL);
    return status;
}

bd_status bd_onnx_read(const char *path, const bd_model_target *target, bd_graph **graph,
                       bd_signature *signature, bd_error *err)
{
    bd_importer importer = {.target = target};
    bd_signature ports = {0};
    bd_status status = bd_onnx_files_open(&importer.store.files, path, err);
    if (status == BD_OK) {
        status = import_file(&importer, &ports, err);
        /* A change is also the true cause of any other failure. */
        if (bd_onnx_files_check_unchanged(&importer.store.files, err) != BD_OK)
            status = err->status;
    }
    bd_onnx_files_release(&importer.store.files);
    if (status != BD_OK) {
        bd_graph_free(importer.main_graph);
        bd_signature_release(&ports);
        return status;
    }
    *graph = importer.main_graph;
    *signature = ports;
    return BD_OK;
}
