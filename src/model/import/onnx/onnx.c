/* The main graph, and its outputs as the signature shows them. */
#include "model/import/onnx/onnx.h"

#include <stdio.h>
#include <string.h>

#include "model/graph/load_memory.h"
#include "model/import/onnx/importer.h"

static nd_shape shape_of(const Onnx__TypeProto *type)
{
    bool is_tensor = type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    const Onnx__TensorShapeProto *proto = is_tensor ? type->tensor_type->shape : NULL;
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

nd_shape bd_declared_shape(const onnx_value_info *info)
{
    return shape_of(info->type);
}

bd_status bd_read_port_type(const Onnx__TypeProto *type, bd_port *port, bd_error *err)
{
    switch (type ? type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE:
        port->shape = shape_of(type);
        if (port->shape.rank < 0 && type->tensor_type->shape)
            return bd_fail(err, BD_UNSUPPORTED, "has rank %zu, but at most %d is supported",
                           type->tensor_type->shape->n_dim, ND_MAX_RANK);
        return bd_onnx_dtype(type->tensor_type->elem_type, &port->dtype, err);
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE:
        return bd_fail(err, BD_UNSUPPORTED, "is a sequence, but only tensors are supported");
    case ONNX__TYPE_PROTO__VALUE_MAP_TYPE:
        return bd_fail(err, BD_UNSUPPORTED, "is a map, but only tensors are supported");
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE:
        port->is_optional = true;
        return bd_read_port_type(type->optional_type->elem_type, port, err);
    case ONNX__TYPE_PROTO__VALUE_SPARSE_TENSOR_TYPE:
        return bd_fail(err, BD_UNSUPPORTED, "is sparse, but only dense tensors are supported");
    case ONNX__TYPE_PROTO__VALUE_OPAQUE_TYPE:
        return bd_fail(err, BD_UNSUPPORTED, "is opaque, but only tensors are supported");
    default:
        return bd_fail(err, BD_INVALID, "has no type");
    }
}

bd_status bd_convert_value(bd_graph *graph, const char *name, nd_dtype dtype, bd_value **value, bd_error *err)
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

static bd_status add_output(bd_graph *graph, const Onnx__TypeProto *type, bd_port *port, bd_value **value,
                            bd_error *err)
{
    const bd_node *producer = (*value)->producer;
    if (producer && strcmp(producer->op->name, "ZipMap") == 0)
        return describe_zip_map(producer, port, err);
    if ((*value)->is_sequence)
        return bd_fail(err, BD_UNSUPPORTED, "is a sequence, but only tensors are supported");
    port->dtype = (*value)->dtype;
    port->shape.rank = -1;
    if (type && type->value_case != ONNX__TYPE_PROTO__VALUE__NOT_SET)
        BD_TRY(bd_read_port_type(type, port, err));
    if (bd_computed_dtype(port->dtype) != (*value)->dtype)
        return bd_fail(err, BD_INVALID, "is declared as %s, but the graph computes %s",
                       nd_dtype_name(port->dtype), nd_dtype_name((*value)->dtype));
    return bd_convert_value(graph, port->name, port->dtype, value, err);
}

/* The node that lists a sequence's tensors, or NULL. */
static const bd_node *construction_of(const bd_value *value)
{
    return value->producer && strcmp(value->producer->op->name, "SequenceConstruct") == 0 ? value->producer
                                                                                          : NULL;
}

/* A sequence whose tensors are listed is served as the outputs NAME.0, NAME.1 and so on. */
static bd_status add_outputs_of(bd_graph *graph, const onnx_value_info *info, bd_value *value,
                                bd_signature *signature, bd_value **values, bd_error *err)
{
    const bd_node *list = construction_of(value);
    const Onnx__TypeProto *type = info->type;
    if (list && type && type->value_case == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE)
        type = type->sequence_type->elem_type;
    for (size_t i = 0; i < (list ? list->input_count : 1); i++) {
        size_t index = signature->output_count++;
        char *name;
        if ((list ? asprintf(&name, "%s.%zu", onnx_text(info->name), i)
                  : asprintf(&name, "%s", onnx_text(info->name))) < 0)
            return bd_no_memory(err);
        signature->outputs[index].name = name;
        values[index] = list ? list->inputs[i] : value;
        if (add_output(graph, type, &signature->outputs[index], &values[index], err) != BD_OK)
            return bd_error_prefix(err, "output '%s'", name);
    }
    return BD_OK;
}

static bd_status add_outputs(bd_graph *graph, const onnx_graph *proto, bd_value *const *results,
                             bd_signature *signature, bd_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < proto->n_output; i++)
        count += construction_of(results[i]) ? construction_of(results[i])->input_count : 1;
    BD_TRY(bd_load_reserve(count * 2 * sizeof(bd_port), err));
    signature->outputs = calloc(count + 1, sizeof(bd_port));
    BD_AUTO_FREE bd_value **values = calloc(count + 1, sizeof(bd_value *));
    if (!signature->outputs || !values)
        return bd_no_memory(err);
    for (size_t i = 0; i < proto->n_output; i++)
        BD_TRY(add_outputs_of(graph, proto->output[i], results[i], signature, values, err));
    return bd_graph_set_outputs(graph, values, count, err);
}

static bd_status import_main_graph(bd_importer *importer, const onnx_model *model, bd_signature *signature,
                                   bd_error *err)
{
    const onnx_graph *proto = model->graph;
    bd_graph *graph = importer->main_graph = calloc(1, sizeof *graph);
    BD_AUTO_FREE bd_value **values = calloc(proto->n_output, sizeof(bd_value *));
    if (!graph || !values)
        return bd_no_memory(err);
    graph->target = *importer->target;

    BD_AUTO_SCOPE scope = {.importer = importer, .graph = graph};
    BD_TRY(bd_scope_declare_initializers(&scope, proto, err));
    BD_TRY(bd_import_inputs(&scope, model, signature, err));
    BD_TRY(bd_scope_import_graph(&scope, proto, values, err));
    return add_outputs(graph, proto, values, signature, err);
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
    BD_TRY(import_main_graph(importer, model, signature, err));
    bd_graph_remove_dead(importer->main_graph);
    importer->main_graph->stored_bytes = importer->store.files.stored_bytes;
    return bd_check_maps(importer->main_graph, err);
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

bd_status bd_onnx_read(const char *path, const bd_import_options *options, const bd_model_target *target,
                       bd_graph **graph, bd_signature *signature, bd_error *err)
{
    bd_importer importer = {.options = options, .target = target};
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
