/* src/model/import/import.h: reads a model's files into a graph. Each format has a folder here. */
#pragma once

#include "model/graph/graph.h"
#include "model/graph/signature.h"
#include "model/import/common/options.h"

/* The graph's inputs and outputs are in the signature's order and of its types. On BD_OK the caller owns
 * both; otherwise they are untouched. The message does not name `path`. Safe from any thread. */
BD_MUST_USE bd_status bd_import(const char *path, const bd_import_options *options,
                                const bd_model_target *target, bd_graph **graph, bd_signature *signature,
                                bd_error *err);

/* The locations of its external data or its shards, for bd_locate_data, as a glibc argz vector that the
 * caller frees. On failure the outputs are untouched. */
BD_MUST_USE bd_status bd_import_list_data_files(const char *path, char **locations, size_t *size,
                                                bd_error *err);
