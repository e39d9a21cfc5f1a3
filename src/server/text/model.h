/* src/server/text/model.h: how one version of a model takes text, and what its answer means. Once loaded,
 * it is safe from any thread. */
#pragma once

#include "server/models/version.h"
#include "server/text/settings.h"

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

typedef enum bd_scaling {
    BD_SCALE_NONE,       /* a vector as it is pooled, or a logit */
    BD_SCALE_UNIT,       /* to length 1 once it is cut to its dimensions; a score, to between 0 and 1 */
    BD_SCALE_BEFORE_CUT, /* to length 1 while it is whole, as sentence-transformers' Normalize does */
} bd_scaling;

/* How the model's output becomes the answer for one text. */
typedef struct bd_readout {
    size_t dimensions;
    size_t skipped_tokens; /* at the start, which are not pooled */
    bd_scaling scaling;
} bd_readout;

typedef struct bd_text_model {
    bd_error refusal; /* why it cannot take text; the rest is set only if its status is BD_OK */
    bd_text_task task;
    bd_tokenizer *tokenizer;
    bd_prompts prompts;
    bool pools_prompt;
    size_t length_limits[BD_ROLE_COUNT]; /* in tokens, the special ones included */
    bd_truncation truncation;
    bd_text_input inputs[BD_INPUT_COUNT]; /* what each of the model's takes */
    size_t output, width;                 /* which to read, and its last extent */
    bd_poolings poolings;                 /* none if the output needs none */
    size_t dimensions;                    /* of the whole answer for one text */
    bd_readout readout;                   /* unless a request asks for another */
    struct {
        bool length, pooling, prompts;
    } guesses;       /* what neither a file nor a key tells */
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
