/* src/server/text/model.h: how one version of a model takes text, and what its answer means. Once loaded,
 * it is safe from any thread. */
#pragma once

#include "server/models/version.h"
#include "text/tokenizer.h"

typedef enum bd_text_task {
    BD_TEXT_EMBED,
    BD_TEXT_RERANK,
} bd_text_task;

typedef enum bd_text_input {
    BD_INPUT_IDS,
    BD_INPUT_MASK,
    BD_INPUT_TYPE_IDS,
    BD_INPUT_COUNT,
} bd_text_input;

typedef struct bd_text_model {
    bd_error refusal; /* why it cannot take text; the rest is set only if its status is BD_OK */
    bd_text_task task;
    bd_tokenizer *tokenizer;
    size_t length_limit;                  /* in tokens, the special ones included */
    bd_text_input inputs[BD_INPUT_COUNT]; /* what each of the model's takes */
    size_t output, width;                 /* which to read, and its last extent */
    unsigned poolings;                    /* a bit for each bd_pooling; 0 if the output needs none */
    size_t dimensions;                    /* of the answer for one text */
    bool normalizes;
    int64_t created; /* when its file was written, in seconds since the epoch */
} bd_text_model;

/* Sets version->text if the model's folder holds a tokenizer; the rest of the version must be ready. What
 * keeps it from taking text is logged and kept as its refusal, so that it still serves tensors. */
BD_MUST_USE bd_status bd_text_model_load(bd_version *version, const bd_survey *survey,
                                         const bd_version_file *file, const bd_config *config, bd_error *err);

/* Accepts NULL. */
void bd_text_model_free(bd_text_model *model);

/* Fails if `fresh` would take the place of a version that takes text, and has a damaged file. */
BD_MUST_USE bd_status bd_text_model_check_successor(const bd_version *fresh, const bd_versions *serving,
                                                    bd_error *err);

static inline bool bd_takes_text(const bd_version *version)
{
    return version->text && version->text->refusal.status == BD_OK;
}

/* BD_INVALID, with the reason, unless the version takes text. */
BD_MUST_USE bd_status bd_text_model_check(const bd_version *version, bd_error *err);
