/* src/model/import/hub/hub.h: builds the graph of a Hugging Face text model from its config.json and its
 * safetensors. Safe from any thread.
 *
 * The inputs are input_ids, attention_mask and, if the model has more than one type, token_type_ids: INT64
 * [batch, length]. bd_head gives the output. */
#pragma once

#include <cJSON.h>
#include <limits.h>

#include "model/graph/graph.h"
#include "model/graph/signature.h"
#include "model/import/common/options.h"

/* As bd_import, for the path of a safetensors file or index. */
BD_MUST_USE bd_status bd_hub_read(const char *path, const bd_import_options *options,
                                  const bd_model_target *target, bd_graph **graph, bd_signature *signature,
                                  bd_error *err);

/* Where its config.json is: beside it, or else, if its folder is a numbered version, beside that. */
void bd_hub_config_path(const char *path, char out[PATH_MAX]);

/* As bd_hub_check_config, for that file. BD_NOT_FOUND if there is none. */
BD_MUST_USE bd_status bd_hub_check_family(const char *path, bd_error *err);

/* The rest take a parsed config.json. */

/* BD_OK if its family is known, and all that it sets is implemented. Otherwise the error says what is not. */
BD_MUST_USE bd_status bd_hub_check_config(const cJSON *config, bd_error *err);

/* The head that `architectures` names. BD_HEAD_AUTO is this, but for a masked LM whose weights are not there.
 */
bd_head bd_hub_default_head(const cJSON *config);

/* How many tokens the model has positions for, less those that RoBERTa and MPNet skip. 0 if
 * bd_hub_check_config fails. */
size_t bd_hub_positions(const cJSON *config);
