#include <string.h>

#include "model/import/onnx/importer.h"
#include "model/ops/ml/ml.h"

#define KIND(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name

static const onnx_attribute *find(onnx_attribute *const *attributes, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(onnx_text(attributes[i]->name), name) == 0)
            return attributes[i];
    return NULL;
}

/* In a function's body an attribute may refer to one of the call's, which may refer to its own caller's.
 * NULL if neither that nor a default is given: the attribute is then left out. */
static const onnx_attribute *resolve(const onnx_attribute *attribute, const bd_frame *frame)
{
    const char *reference = onnx_text(attribute->ref_attr_name);
    if (!*reference)
        return attribute;
    if (!frame)
        return NULL;
    const onnx_attribute *given = find(frame->call->attribute, frame->call->n_attribute, reference);
    if (given)
        given = resolve(given, frame->caller);
    return given ? given
                 : find(frame->function->attribute_proto, frame->function->n_attribute_proto, reference);
}

/* Gives ONNX's number for the elements' type, and whether it is a sequence of tensors and not one. */
static bd_status read_type(const Onnx__TypeProto *type, nd_array *out, bd_error *err)
{
    bool is_sequence = type && type->value_case == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE;
    type = is_sequence ? type->sequence_type->elem_type : type;
    if (!type || type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return bd_fail(err, BD_UNSUPPORTED, "only tensors and sequences of them are supported");
    nd_array pair = nd_borrow((int64_t[]){type->tensor_type->elem_type, is_sequence}, ND_I64, ND_SHAPE(2));
    return bd_array_keep(&pair, out, err);
}

static bd_status read_value(bd_onnx_store *store, const onnx_attribute *proto, bool stays_stored,
                            nd_array *out, bd_error *err)
{
    bd_wire *wire = &store->files.model;
    __auto_type vector = stays_stored ? bd_onnx_stored_vector : bd_onnx_vector;
    switch (proto->type) {
    case KIND(FLOAT):
        return bd_onnx_scalar(store, ND_F32, &proto->f, out, err);
    case KIND(INT):
        return bd_onnx_scalar(store, ND_I64, &proto->i, out, err);
    case KIND(STRING):
        return bd_onnx_scalar(store, ND_STRING,
                              &(nd_string){onnx_text((const char *)proto->s.data), proto->s.len}, out, err);
    case KIND(FLOATS):
        return vector(store, ND_F32, BD_ONNX_LIST(wire, proto, "floats"), out, err);
    case KIND(INTS):
        return vector(store, ND_I64, BD_ONNX_LIST(wire, proto, "ints"), out, err);
    case KIND(STRINGS):
        return vector(store, ND_STRING, BD_ONNX_LIST(wire, proto, "strings"), out, err);
    case KIND(TENSOR):
        return proto->t ? bd_onnx_tensor(store, proto->t, out, err) : bd_fail(err, BD_INVALID, "is empty");
    case KIND(SPARSE_TENSOR):
        return proto->sparse_tensor ? bd_onnx_sparse_tensor(store, proto->sparse_tensor, out, err)
                                    : bd_fail(err, BD_INVALID, "is empty");
    case KIND(TYPE_PROTO):
        return read_type(proto->tp, out, err);
    case KIND(GRAPH):
        return bd_fail(err, BD_UNSUPPORTED, "a graph is supported only where it is written out in its node");
    default:
        return bd_fail(err, BD_UNSUPPORTED, "attribute type %d is not supported", (int)proto->type);
    }
}

bd_status bd_import_attributes(bd_scope *scope, const onnx_node *proto, bd_node_spec *spec, bd_error *err)
{
    spec->attributes = calloc(proto->n_attribute + 1, sizeof(bd_attribute));
    if (!spec->attributes)
        return bd_no_memory(err);
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const onnx_attribute *source = resolve(proto->attribute[i], scope->frame);
        if (!source || proto->attribute[i]->g)
            continue;
        bd_attribute *attribute = &spec->attributes[spec->attribute_count++];
        attribute->name = (char *)onnx_text(proto->attribute[i]->name);
        bool stays_stored = bd_ml_reads_in_parts(spec->op, attribute->name);
        if (read_value(&scope->importer->store, source, stays_stored, &attribute->value, err) != BD_OK)
            return bd_error_prefix(err, "attribute '%s'", attribute->name);
    }
    return BD_OK;
}

void bd_release_attributes(bd_node_spec *spec)
{
    for (size_t i = 0; i < spec->attribute_count; i++) {
        nd_release(&spec->attributes[i].value);
        bd_graph_free(spec->attributes[i].graph);
    }
    free(spec->attributes);
}
