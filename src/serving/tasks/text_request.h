/* src/serving/tasks/text_request.h: a request of any task, from its texts to their token ids. One thread at a
 * time. */
#pragma once

#include "serving/tasks/text_model.h"

typedef struct bd_text {
    nd_string source; /* in the body: the text, or the JSON of a list of ids */
    nd_string second; /* of a pair to classify; otherwise its bytes are NULL */

    /* Among the request's ids. A count may be past what is kept there. */
    size_t start, count, second_start, second_count;
} bd_text;

/* Begins as {.task = ..., .max_texts = ...}. A field that has no meaning for the task is ignored. */
typedef struct bd_text_request {
    bd_task task;
    size_t max_texts;

    /* From the API. */
    nd_string model; /* empty if it names none */
    bd_text query;   /* to rerank */
    bd_bytes texts;  /* an array of `count` */
    size_t count;
    const char *texts_field; /* what errors call them */
    bool are_ids;            /* not to rerank, nor for entities or tokenizing */
    bool is_base64, returns_documents;
    size_t document_bytes;     /* of those, as JSON */
    bool omits_special_tokens; /* to tokenize */
    bd_override truncates, truncates_left;
    bd_override normalizes; /* off gives logits for scores */
    bd_score_function score_function;
    nd_string input_type, prompt_name;                          /* their bytes are NULL if not given */
    uint64_t dimensions, top_n, max_tokens, max_tokens_per_doc; /* 0 if not given */
    uint64_t priority;                                          /* as a bd_request's */
    uint64_t style;                                             /* the API's own, for its writer */
    char *body;
    const struct bd_entry *awaited; /* from a `find` that fails as its model has yet to load */

    /* Settled against the model. */
    bd_readout readout;
    nd_string prompt;
    size_t length_limit;
    bd_truncation truncation;
    bool keeps_ends; /* of texts that are cut */

    bd_bytes ids;           /* an array of int32_t */
    bd_bytes places;        /* a bd_token_place for each of those, if the task needs them */
    size_t token_count;     /* that the model will read */
    size_t truncated_count; /* of the texts */

    /* The sums over the answer's `results`, as far as they are known. */
    size_t item_count, string_bytes;
} bd_text_request;

/* Checks it against the model, settles its prompt and its length, and makes the ids if the task runs the
 * model. Their memory is reserved in `memory`. */
BD_MUST_USE bd_status bd_text_request_tokenize(bd_text_request *request, const bd_text_model *model,
                                               bd_reservation *memory, bd_error *err);

static inline bd_text *bd_text_at(const bd_text_request *request, size_t index)
{
    return (bd_text *)request->texts.data + index;
}

/* What the model reads for one of the texts. */
bd_sequence bd_text_request_sequence(const bd_text_request *request, const bd_text_model *model,
                                     size_t index);

void bd_text_request_release(bd_text_request *request);
