/* src/serving/text_settings/tokenizer_config.h: a folder's tokenizer as transformers builds it, from
 * tokenizer.json and the files beside it. Safe from any thread. */
#pragma once

#include "serving/text_settings/settings_file.h"
#include "text/tokenizer.h"

#define BD_TOKENIZER_FILE "tokenizer.json"
#define BD_TOKENIZER_SETTINGS "tokenizer_config.json"
#define BD_SPECIAL_TOKENS_FILE "special_tokens_map.json"
#define BD_ADDED_TOKENS_FILE "added_tokens.json"

/* Whether it has tokenizer.json, or a vocabulary in another form. */
bool bd_tokenizer_exists(const char *folder);

/* Changes when one of the tokenizer's files does. */
uint64_t bd_tokenizer_stamp(const char *folder);

/* Any of them may be NULL. */
typedef struct bd_tokenizer_sources {
    const cJSON *model;     /* config.json */
    const cJSON *config;    /* tokenizer_config.json */
    const cJSON *arguments; /* from sentence-transformers; they win over the files */
    bool lowers_first;      /* sentence-transformers' own do_lower_case */
} bd_tokenizer_sources;

/* Errors name the file. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_tokenizer_load(const char *folder, const bd_tokenizer_sources *sources,
                                        bd_tokenizer **out, bd_error *err);
