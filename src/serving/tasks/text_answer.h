/* src/serving/tasks/text_answer.h: what each task makes of a request's texts, for an API to write. Its
 * numbers are finite. Its strings are valid UTF-8, and last as long as it does. */
#pragma once

#include <stdint.h>

#include "base/counted_string.h"
#include "core/memory/buffer.h"

typedef struct bd_text_rank {
    size_t index; /* of the document */
    float logit, score;
} bd_text_rank;

typedef struct bd_label_score {
    nd_string label;
    uint32_t index; /* of the label */
    float score;
} bd_label_score;

typedef struct bd_entity {
    nd_string group, word;
    size_t start, end; /* in the text, in characters */
    float score;
} bd_entity;

typedef struct bd_sparse_value {
    uint32_t index;
    float value;
} bd_sparse_value;

typedef struct bd_text_token {
    nd_string text;    /* as it stands in the input; a special token's own string */
    size_t start, end; /* in bytes, in the prompt and the text as one; 0 for a special token */
    int32_t id;
    bool is_special; /* it was put around the text, as [CLS] is */
} bd_text_token;

/* The items of one text. */
typedef struct bd_text_result {
    size_t count;
    union {
        void *items;
        bd_label_score *labels; /* BD_TASK_CLASSIFY: the best first, and at most top_n */
        bd_entity *entities;    /* BD_TASK_ENTITIES: in the text's order */
        float *vectors;         /* BD_TASK_TOKEN_VECTORS: request->readout.dimensions floats for each token */
        bd_sparse_value *values; /* BD_TASK_SPARSE: those that are not 0, by rising index */
        bd_text_token *tokens;   /* BD_TASK_TOKENIZE */
    };
    size_t string_bytes; /* more than the items' strings take as JSON */
    nd_buffer *memory;
} bd_text_result;

typedef struct bd_text_answer {
    const char *model;
    union {
        void *slots;
        float *vectors;          /* BD_TASK_EMBED: request->readout.dimensions floats for each text */
        bd_text_rank *ranking;   /* BD_TASK_RERANK: every document, the best first */
        bd_text_result *results; /* any other task: one for each text */
    };
    uint64_t arrival_ns; /* of the call, by bd_now_ns */
} bd_text_answer;
