/* src/serving/images/image_call.h: a call that brings an image file, and gets its labels. */
#pragma once

#include "serving/call/call.h"
#include "serving/tasks/text_answer.h"
#include "serving/text_settings/architecture.h"

typedef struct bd_image_request {
    nd_string model; /* may be empty */
    nd_string file;  /* in the body */
    uint64_t top_k;
    bd_score_function score_function;
    bool is_surely_image; /* and not text that was sent to the wrong model */
} bd_image_request;

/* All that the API has of its own. Only `find` is sure to run on the loop. */
typedef struct bd_image_api {
    /* Lends a version that serves BD_TASK_IMAGE, or fails and may tell the model to wait for. A failure
     * counts against *out, if that is set. */
    bd_status (*find)(const bd_repository *repository, const bd_image_request *request, bd_version **out,
                      const bd_entry **awaited, bd_error *err);
    bd_status (*read)(bd_image_request *request, bd_bytes *body, bd_error *err);
    bd_status (*write)(const bd_label_score *labels, size_t count, bd_bytes *out, bd_error *err);
} bd_image_api;

/* Begins the call, on its loop. Of its own codec only `finish` is used. The request's model is copied. */
void bd_call_image(bd_call *call, const bd_image_api *api, const bd_image_request *request);

/* For bd_image_kind. */
void bd_image_call_submit(bd_call *call);
void bd_image_call_cancel(bd_call *call);

/* For the queue in which the workers decode that model's images. */
bd_runner bd_image_call_decoder(bd_servable *model);
