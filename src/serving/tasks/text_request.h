/* src/serving/tasks/text_request.h: an embeddings or a rerank request, from its texts to their token ids. One
 * thread at a time. */
#pragma once

#include "serving/tasks/text_model.h"

typedef struct bd_text {
    nd_string source;    /* in the body: the text, or the JSON of a list of ids */
    size_t start, count; /* among the request's ids; the count may be past what is kept there */
} bd_text;

/* Begins as {.task = ..., .max_texts = ...}. */
typedef struct bd_text_request {
    bd_task task;
    size_t max_texts;

    nd_string model; /* empty if it names none */
    bd_text query;
    bd_bytes texts; /* an array of `count` */
    size_t count;
    bool are_ids, is_base64, returns_documents;
    bd_override truncates, truncates_left, normalizes;
    nd_string input_type, prompt_name;                          /* their bytes are NULL if not given */
    uint64_t dimensions, top_n, max_tokens, max_tokens_per_doc; /* 0 if not given */
    char *body;

    /* Settled against the model. */
    bd_readout readout;
    size_t length_limit;
    bd_truncation truncation;
    bool keeps_ends; /* of texts that are cut */

    bd_bytes ids;       /* an array of int32_t */
    size_t token_count; /* that the model will read */
} bd_text_request;

/* Checks it against the model, settles what it leaves open, and makes the ids. Their memory is reserved
 * in `memory`. Afterwards only a reply that returns documents needs the body. */
BD_MUST_USE bd_status bd_text_request_tokenize(bd_text_request *request, const bd_text_model *model,
                                               bd_reservation *memory, bd_error *err);

static inline bd_text *bd_text_at(const bd_text_request *request, size_t index)
{
    return (bd_text *)request->texts.data + index;
}

/* The field that holds them. */
static inline const char *bd_texts_field(const bd_text_request *request)
{
    return request->task == BD_TASK_EMBED ? "input" : "documents";
}

/* What the model reads for one of the texts. */
bd_sequence bd_text_request_sequence(const bd_text_request *request, const bd_text_model *model,
                                     size_t index);

void bd_text_request_release(bd_text_request *request);
