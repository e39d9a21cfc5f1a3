/* src/serving/text_settings/settings.h: what the small files of a Hugging Face model's folder say about its
 * use, as sentence-transformers reads them. Safe from any thread. */
#pragma once

#include "serving/text_settings/modules.h"
#include "serving/text_settings/prompts.h"
#include "text/tokenizer.h"

/* What happens to input that is too long. */
typedef enum bd_truncation {
    BD_TRUNCATE_LONGEST_FIRST,
    BD_TRUNCATE_ONLY_FIRST,
    BD_TRUNCATE_ONLY_SECOND,
    BD_TRUNCATE_NEVER,
} bd_truncation;

typedef struct bd_text_settings {
    bd_tokenizer *tokenizer;
    bd_modules modules;
    bd_prompts prompts;

    /* In tokens; 0 where no file tells. */
    size_t positions;
    size_t length_limits[BD_ROLE_COUNT];
    bd_truncation truncation;

    size_t truncate_dim;   /* 0 for all */
    bool compares_lengths; /* its similarity is not the cosine, so a vector's length has a meaning */
    bool is_classifier;
    bool is_causal;
    bool has_token_types;    /* or config.json does not tell */
    bool has_encoder_file;   /* sentence_bert_config.json */
    bool has_model_file;     /* config_sentence_transformers.json */
    bd_quotation model_type; /* sentence-transformers' class for it, or "" */
    bd_quotation activation; /* a cross-encoder's, unless that is the sigmoid or none; or "" */
} bd_text_settings;

/* Whether the folder has a tokenizer.json. */
bool bd_text_settings_exist(const char *folder);

/* Any other file may be missing. Errors name the file. The caller releases *out whatever happens. */
BD_MUST_USE bd_status bd_text_settings_read(const char *folder, bd_text_settings *out, bd_error *err);

void bd_text_settings_release(bd_text_settings *settings);

/* A number that changes with the tokenizer or the settings. */
uint64_t bd_text_settings_stamp(const char *folder);
