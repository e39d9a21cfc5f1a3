/* src/serving/tasks/text_call.h: a call for embeddings or a ranking, whatever the API. */
#pragma once

#include "serving/call/call.h"
#include "serving/tasks/text_request.h"

/* All that one API has of its own. Only `find` is sure to run on the loop. */
typedef struct bd_text_codec {
    /* The request may point into the body. */
    bd_status (*read)(bd_text_request *request, bd_bytes *body, bd_error *err);

    /* Lends a version that serves request->task. If it fails with *out set, that version counts the failure.
     */
    bd_status (*find)(const bd_repository *repository, const bd_text_request *request, bd_version **out,
                      bd_error *err);

    /* About how many bytes the reply to a tokenized request will have. */
    size_t (*reply_size)(const bd_text_request *request);

    /* `answers` holds request->readout.dimensions floats for each text. */
    bd_status (*write)(const bd_text_request *request, const char *model, float *answers, bd_bytes *out,
                       bd_error *err);
} bd_text_codec;

/* Begins the call, on its loop. Of its own codec only `finish` is used. */
void bd_call_text(bd_call *call, bd_task task, const bd_text_codec *codec);

/* For bd_text_kind. */
void bd_text_call_submit(bd_call *call);
void bd_text_call_cancel(bd_call *call);
