/* src/server/codec/text.h: the JSON of the /v1 routes. Safe from any thread. */
#pragma once

#include "serving/tasks/text_call.h"

/* As in a bd_text_api. Strings are unescaped where they lie in the body. */
BD_MUST_USE bd_status bd_text_request_read(bd_text_request *request, bd_bytes *body, bd_error *err);
size_t bd_text_reply_size(const bd_text_request *request);
BD_MUST_USE bd_status bd_text_reply_write(const bd_text_request *request, const bd_text_answer *answer,
                                          bd_bytes *out, bd_error *err);

/* One entry of the model list. */
void bd_text_model_describe(const bd_text_model *model, bd_bytes *out);
