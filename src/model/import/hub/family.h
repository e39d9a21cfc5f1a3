/* src/model/import/hub/family.h: the families of models, each a file of families/. Private to this folder. */
#pragma once

#include "model/import/hub/settings.h"

/* Fills *model, which starts as zeros. One family may build on another's description. */
typedef void bd_describe_fn(bd_hub_settings *s, bd_transformer *model);

bd_describe_fn bd_describe_bert, bd_describe_deberta, bd_describe_distilbert, bd_describe_electra,
    bd_describe_gemma3, bd_describe_modernbert, bd_describe_mpnet, bd_describe_nomic_bert, bd_describe_qwen2,
    bd_describe_qwen3, bd_describe_roberta;

/* Each sets what several families share. The sizes that *model holds are the defaults. */
bd_describe_fn bd_describe_like_bert, bd_describe_like_qwen;

/* Describes the config's family, fills in what that left at 0, and checks that it fits together. */
BD_MUST_USE bd_status bd_hub_describe(const cJSON *config, const bd_safetensors *weights,
                                      bd_transformer *model, bd_error *err);

/* Which of the model's prefixes the checkpoint has before `module`, "" if none, and NULL if it lacks that. */
const char *bd_hub_find_prefix(const bd_safetensors *weights, const bd_transformer *model,
                               const char *module);
