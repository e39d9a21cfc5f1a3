/* src/serving/text_settings/settings.h: what the small files of a Hugging Face model's folder say about its
 * use, as sentence-transformers reads them. Safe from any thread. */
#pragma once

#include "serving/catalog/manifest.h"
#include "serving/text_settings/architecture.h"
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
    bd_architecture architecture;
    bd_head head; /* that the modules ask for; without them, that of a classifier. Never BD_HEAD_AUTO */
    bd_modules modules;
    bd_error obstacle; /* a step that batchd cannot take, so that only a graph which includes it will do */
    bd_prompts prompts;

    size_t length_limits[BD_ROLE_COUNT]; /* in tokens; 0 where no file tells */
    bd_truncation truncation;

    size_t truncate_dim, max_active_dims; /* 0 for all */
    bool compares_lengths;   /* its similarity is not the cosine, so a vector's length has a meaning */
    bool takes_messages;     /* sentence-transformers would put each text in its tokenizer's chat template */
    bool has_module_list;    /* modules.json */
    bool has_encoder_file;   /* sentence_bert_config.json */
    bool has_model_file;     /* config_sentence_transformers.json */
    bd_quotation model_type; /* sentence-transformers' class for it, or "" */
    bd_quotation activation; /* a cross-encoder's, unless that is the sigmoid or none; or "" */
} bd_text_settings;

/* Finds the folder that holds a version's tokenizer, its own or else the model's. False if neither does. */
bool bd_text_settings_find(const bd_manifest *manifest, const char *number, char folder[PATH_MAX]);

/* The head that a model should be built with, from as few files as tell it. `pooling` is the model's key.
 * BD_HEAD_AUTO if they cannot be read. */
bd_head bd_text_settings_head(const char *folder, uint64_t pooling);

/* Any other file may be missing. Errors name the file. The caller releases *out whatever happens. */
BD_MUST_USE bd_status bd_text_settings_read(const char *folder, bd_text_settings *out, bd_error *err);

void bd_text_settings_release(bd_text_settings *settings);

/* A number that changes with the tokenizer or the settings. */
uint64_t bd_text_settings_stamp(const char *folder);
