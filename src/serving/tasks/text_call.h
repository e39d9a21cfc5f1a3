/* src/serving/tasks/text_call.h: a call that brings texts, whatever the task and the API. */
#pragma once

#include "serving/call/call.h"
#include "serving/tasks/text_answer.h"
#include "serving/tasks/text_request.h"

/* All that one API has of its own. Only `find` is sure to run on the loop. */
typedef struct bd_text_api {
    /* The request may point into the body. */
    bd_status (*read)(bd_text_request *request, bd_bytes *body, bd_error *err);

    /* Lends a version that serves request->task, which it may change for a route that has several. A failure
     * counts against *out, if that is set. */
    bd_status (*find)(const bd_repository *repository, bd_text_request *request, bd_version **out,
                      bd_error *err);

    /* About how many bytes the reply to a tokenized request will have. It is asked before the model runs and
     * again afterwards, when item_count and string_bytes are complete. */
    size_t (*reply_size)(const bd_text_request *request);

    bd_status (*write)(const bd_text_request *request, const bd_text_answer *answer, bd_bytes *out,
                       bd_error *err);
} bd_text_api;

/* Begins the call, on its loop. Of its own codec only `finish` is used. `model` is copied, and is the
 * request's until the API reads another; it may be empty. */
void bd_call_text(bd_call *call, bd_task task, const bd_text_api *api, nd_string model);

/* For bd_text_kind. */
void bd_text_call_submit(bd_call *call);
void bd_text_call_cancel(bd_call *call);
