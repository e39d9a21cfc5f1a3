/* src/model/onnx/decode.h: protobuf-c's decoder, held to limits on depth and memory. */
#pragma once

#include <onnx.pb-c.h>

#include "base/status.h"
#include "base/util.h"

typedef Onnx__AttributeProto onnx_attribute;
typedef Onnx__FunctionProto onnx_function;
typedef Onnx__GraphProto onnx_graph;
typedef Onnx__ModelProto onnx_model;
typedef Onnx__NodeProto onnx_node;
typedef Onnx__OperatorSetIdProto onnx_opset;
typedef Onnx__SparseTensorProto onnx_sparse_tensor;
typedef Onnx__TensorProto onnx_tensor;
typedef Onnx__ValueInfoProto onnx_value_info;

/* The caller frees *out with protobuf_c_message_free_unpacked(*out, NULL). */
BD_MUST_USE bd_status bd_onnx_decode(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                                     size_t size, ProtobufCMessage **out, bd_error *err);

/* A string field that is absent is NULL, and means the same as an empty one. */
static inline const char *onnx_text(const char *field)
{
    return field ? field : "";
}
