/* src/model/import/import.h: reads a model's files into a graph. Each format has a folder here. */
#pragma once

#include "model/graph/graph.h"
#include "model/graph/signature.h"

/* The graph's inputs and outputs are in the signature's order and of its types. On BD_OK the caller owns
 * both; otherwise they are untouched. The message does not name `path`. Safe from any thread. */
BD_MUST_USE bd_status bd_import(const char *path, const bd_model_target *target, bd_graph **graph,
                                bd_signature *signature, bd_error *err);
