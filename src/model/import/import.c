/* Chooses the importer for a path, by its name. */
#include "model/import/import.h"

#include "model/import/hub/hub.h"
#include "model/import/hub/safetensors.h"
#include "model/import/onnx/data_files.h"
#include "model/import/onnx/onnx.h"

bd_status bd_import(const char *path, const bd_import_options *options, const bd_model_target *target,
                    bd_graph **graph, bd_signature *signature, bd_error *err)
{
    return bd_is_safetensors(path) ? bd_hub_read(path, options, target, graph, signature, err)
                                   : bd_onnx_read(path, options, target, graph, signature, err);
}

bd_status bd_import_list_data_files(const char *path, char **locations, size_t *size, bd_error *err)
{
    return (bd_is_safetensors(path) ? bd_safetensors_list_shards : bd_onnx_list_data_files)(path, locations,
                                                                                            size, err);
}
