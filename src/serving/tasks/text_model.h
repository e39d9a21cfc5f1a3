/* src/serving/tasks/text_model.h: the servable that embeds or reranks texts with a model: how that takes
 * text, and what its answer means. Once loaded, it is safe from any thread. */
#pragma once

#include "serving/served_model/served_model.h"
#include "serving/text_settings/settings.h"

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
    bd_servable servable; /* shares the queue of the model */
    const bd_served_model *served;
    bd_task task;     /* its main one */
    bd_labels labels; /* of a classifier, of texts or of tokens; "LABEL_0" for a cross-encoder */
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
    } guesses;       /* what no file or key states */
    int64_t created; /* when its file was written, in seconds since the epoch */
} bd_text_model;

/* For a model whose folder holds a tokenizer. What keeps it from taking text is logged and kept as the
 * version's task_refusal, so that it still serves tensors. */
extern const bd_servable_kind bd_text_kind;

/* NULL unless it takes text. */
static inline const bd_text_model *bd_version_text(const bd_version *version)
{
    return (const bd_text_model *)version->servables[BD_TASK_TOKENIZE];
}

/* As /v1/models has it, such as "embed". */
const char *bd_task_name(bd_task task);

/* What a model is whose main task that is, such as "a cross-encoder". */
const char *bd_task_model_noun(bd_task task);

/* What it does, as the members of a JSON object from "task" on, with no comma or brace around them. */
void bd_text_model_write_facts(const bd_text_model *model, bd_bytes *out);

/* Its poolings, joined by "+", or "graph" if the model pools by itself. */
void bd_text_model_write_pooling(const bd_text_model *model, bd_bytes *out);

/* Whether texts of this role have another length limit than the rest. */
bool bd_text_model_has_own_length(const bd_text_model *model, bd_text_role role);

/* Logs how it reads text, in one line. */
void bd_text_model_log(const bd_text_model *model);
