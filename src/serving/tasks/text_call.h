/* src/serving/tasks/text_call.h: a call for embeddings or a ranking, whatever the API. */
#pragma once

#include "serving/call/call.h"
#include "serving/tasks/text_request.h"

typedef struct bd_text_rank {
    size_t index; /* of the document */
    float logit, score;
} bd_text_rank;

typedef struct bd_text_answer {
    const char *model;
    float *vectors;        /* to embed: request->readout.dimensions floats for each text */
    bd_text_rank *ranking; /* to rerank: every document, the best first */
} bd_text_answer;

/* All that one API has of its own. Only `find` is sure to run on the loop. */
typedef struct bd_text_api {
    /* The request may point into the body. */
    bd_status (*read)(bd_text_request *request, bd_bytes *body, bd_error *err);

    /* Lends a version that serves request->task. A failure counts against *out, if that is set. */
    bd_status (*find)(const bd_repository *repository, const bd_text_request *request, bd_version **out,
                      bd_error *err);

    /* About how many bytes the reply to a tokenized request will have. */
    size_t (*reply_size)(const bd_text_request *request);

    bd_status (*write)(const bd_text_request *request, const bd_text_answer *answer, bd_bytes *out,
                       bd_error *err);
} bd_text_api;

/* Begins the call, on its loop. Of its own codec only `finish` is used. */
void bd_call_text(bd_call *call, bd_task task, const bd_text_api *api);

/* For bd_text_kind. */
void bd_text_call_submit(bd_call *call);
void bd_text_call_cancel(bd_call *call);
