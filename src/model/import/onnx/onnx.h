/* src/model/import/onnx/onnx.h: reads an ONNX file into a graph. */
#pragma once

#include "model/graph/graph.h"
#include "model/graph/signature.h"

/* Reads the file and its external data, inlines functions, folds constants and drops dead nodes.
 * The graph's inputs and outputs are in the signature's order and of its types. On BD_OK the caller
 * owns both results; otherwise they are untouched. The message does not name `path`. */
BD_MUST_USE bd_status bd_onnx_read(const char *path, const bd_model_target *target, bd_graph **graph,
                                   bd_signature *signature, bd_error *err);

/* The type that ONNX numbers `type`, as in Cast's `to`. One that we lack is refused by name. */
BD_MUST_USE bd_status bd_onnx_dtype(int64_t type, nd_dtype *out, bd_error *err);

/* ONNX's number for a type. */
int64_t bd_onnx_type(nd_dtype dtype);

/* The type that a value of `dtype` has inside a graph. */
static inline nd_dtype bd_computed_dtype(nd_dtype dtype)
{
    return dtype == ND_F16 || dtype == ND_BF16 ? ND_F32 : dtype;
}
