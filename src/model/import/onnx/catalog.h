/* src/model/import/onnx/catalog.h: what each node of a file calls: an operator, or one of the model's own
 * functions. Making the catalog looks at every node that could run, before any weight is read. */
#pragma once

#include "model/import/onnx/decode.h"
#include "model/ops/table.h"

enum {
    BD_ONNX_MAX_LIST = 4096, /* a node's attributes, a function's defaults, imported domains */
};

typedef struct bd_onnx_catalog bd_onnx_catalog;

/* Exactly one of `op` and `function` is set. */
typedef struct bd_onnx_callee {
    const bd_operator *op;
    int opset;
    const onnx_function *function;
} bd_onnx_callee;

/* Refuses a model that needs operators we lack, naming them all, and functions that call themselves
 * or would inline to far more than `file_bytes`. The model must outlive the catalog. */
BD_MUST_USE bd_status bd_onnx_catalog_new(const onnx_model *model, size_t file_bytes, bd_onnx_catalog **out,
                                          bd_error *err);

/* Accepts NULL. */
void bd_onnx_catalog_free(bd_onnx_catalog *catalog);
BD_DEFINE_AUTO(bd_onnx_catalog)

/* `within` is the function whose body holds the node, or NULL. */
bd_onnx_callee bd_onnx_catalog_find(const bd_onnx_catalog *catalog, const onnx_function *within,
                                    const onnx_node *node);
