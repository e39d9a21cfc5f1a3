/* Chooses the importer for a path. ONNX is the only format. */
#include "model/import/import.h"

#include "model/import/onnx/onnx.h"

bd_status bd_import(const char *path, const bd_model_target *target, bd_graph **graph,
                    bd_signature *signature, bd_error *err)
{
    return bd_onnx_read(path, target, graph, signature, err);
}
