/* src/serving/tasks/text_model.h: the servable of every task that brings texts: how its model takes text, and
 * what the model's answer means. Once loaded, it is safe from any thread. */
#pragma once

#include "serving/served_model/served_model.h"
#include "serving/text_settings/settings.h"

typedef enum bd_text_input {
    BD_INPUT_IDS,
    BD_INPUT_MASK,
    BD_INPUT_TYPE_IDS,
    BD_INPUT_POSITIONS,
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
    bd_score_function score_function; /* to classify */
} bd_readout;

typedef struct bd_text_model {
    bd_servable servable; /* shares the queue of the model */
    const bd_served_model *served;
    bd_task task; /* its main one */

    /* From text to its inputs. */
    bd_tokenizer *tokenizer;
    bd_prompts prompts;
    size_t length_limits[BD_ROLE_COUNT]; /* in tokens, the special ones included */
    bd_truncation truncation;
    bd_text_input inputs[BD_INPUT_COUNT]; /* what each of the model's takes */
    int32_t padding_id;                   /* as in a bd_architecture */
    bd_error pair_refusal;                /* why it cannot read two texts at once */

    /* From its output to an answer. */
    size_t output, width;                        /* which to read, and its last extent */
    bool has_tokens;                             /* it has a row for each token, and not one for the text */
    bd_modules modules;                          /* those that the graph leaves out */
    bd_text_layers_size token_size, vector_size; /* of their two lists of layers */
    size_t dimensions;                           /* of the whole answer for one text */
    size_t max_active_dims;                      /* of a sparse vector; 0 for all */
    bd_labels labels;                            /* one for each dimension, if those are scores */
    bd_score_function score_function;            /* as transformers' pipeline chooses */
    bd_readout readout;                          /* unless a request asks for another */

    struct {
        bool length, pooling, prompts, labels;
    } guesses;       /* what no file or key states */
    int64_t created; /* when its file was written, in seconds since the epoch */

    /* Over the requests that it has answered. */
    _Atomic uint64_t token_count, truncated_count;
} bd_text_model;

bool bd_text_model_serves(const bd_text_model *model, bd_task task);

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

/* Its poolings, joined by "+"; "splade"; or "graph" if the model pools by itself. */
void bd_text_model_write_pooling(const bd_text_model *model, bd_bytes *out);

/* Logs how it reads text, in one line. */
void bd_text_model_log(const bd_text_model *model);
