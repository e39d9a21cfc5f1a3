/* src/model/import/onnx/onnx.h: reads an ONNX file into a graph. */
#pragma once

#include "model/graph/graph.h"
#include "model/graph/signature.h"
#include "model/import/common/options.h"

/* As bd_import. It reads external data too, inlines functions, folds constants and drops dead nodes. */
BD_MUST_USE bd_status bd_onnx_read(const char *path, const bd_import_options *options,
                                   const bd_model_target *target, bd_graph **graph, bd_signature *signature,
                                   bd_error *err);
