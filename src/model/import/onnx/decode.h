/* src/model/import/onnx/decode.h: a model file's messages, decoded within limits on depth and memory. */
#pragma once

#include <onnx.pb-c.h>

#include "model/import/onnx/wire.h"

enum {
    BD_ONNX_MAX_DEPTH = 64, /* of subgraphs and function calls within each other */
    BD_ONNX_MAX_MESSAGE_DEPTH = 3 * BD_ONNX_MAX_DEPTH + 8, /* a subgraph lies in an attribute of a node */
    BD_ONNX_SPANS_FIELD = 1000,                            /* as in onnx.proto */
};

typedef Onnx__AttributeProto onnx_attribute;
typedef Onnx__FunctionProto onnx_function;
typedef Onnx__GraphProto onnx_graph;
typedef Onnx__ModelProto onnx_model;
typedef Onnx__NodeProto onnx_node;
typedef Onnx__OperatorSetIdProto onnx_opset;
typedef Onnx__SparseTensorProto onnx_sparse_tensor;
typedef Onnx__TensorProto onnx_tensor;
typedef Onnx__ValueInfoProto onnx_value_info;

/* The values of tensors and list attributes are left in the file: read them with lists.h. The caller frees
 * *out with onnx__model_proto__free_unpacked(*out, NULL). */
BD_MUST_USE bd_status bd_onnx_decode(bd_wire *wire, onnx_model **out, bd_error *err);

/* A string field that is absent is NULL, and means the same as an empty one. */
static inline const char *onnx_text(const char *field)
{
    return field ? field : "";
}
