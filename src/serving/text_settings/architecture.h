/* src/serving/text_settings/architecture.h: what a model's config.json says about its inputs and its answers.
 * All else in that file goes into the graph. Safe from any thread. */
#pragma once

#include "model/import/common/options.h"
#include "serving/infer/top_classes.h"
#include "serving/text_settings/settings_file.h"

/* What turns a classifier's logits into scores. */
typedef enum bd_score_function {
    BD_SCORE_AS_MODEL, /* as transformers' pipeline chooses */
    BD_SCORE_SOFTMAX,
    BD_SCORE_SIGMOID,
    BD_SCORE_LOGIT,
} bd_score_function;

/* All zeros is accepted by bd_architecture_release. */
typedef struct bd_architecture {
    size_t positions;       /* that tokens can take; 0 if it does not tell */
    int32_t padding_id;     /* if positions count on from it and skip it, as RoBERTa's do; else -1 */
    size_t vocabulary_size; /* 0 if it does not tell */
    bool has_token_types;   /* or it does not tell */
    bool is_causal;
    bd_head head;                     /* that it was saved with; BD_HEAD_AUTO if it does not tell */
    bd_labels labels;                 /* none without an id2label */
    bd_score_function score_function; /* from its problem_type, if that tells */
    bd_error label_error; /* why those two could not be read, which matters only to a classifier */
} bd_architecture;

/* `config` may be NULL. The caller releases *out whatever happens. */
BD_MUST_USE bd_status bd_architecture_read(const cJSON *config, bd_architecture *out, bd_error *err);

void bd_architecture_release(bd_architecture *architecture);

/* As in a bd_architecture. */
bd_head bd_architecture_head(const cJSON *config);

/* Replaces them by LABEL_0, LABEL_1 and so on, as transformers does for want of an id2label. */
BD_MUST_USE bd_status bd_labels_number(bd_labels *labels, size_t count, bd_error *err);
