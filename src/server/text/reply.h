/* src/server/text/reply.h: the JSON that the text routes answer with. Safe from any thread. */
#pragma once

#include "server/text/request.h"

/* About how many bytes the reply to a tokenized request will have. */
size_t bd_text_reply_size(const bd_text_request *request);

/* `answers` holds request->readout.dimensions floats for each text. */
BD_MUST_USE bd_status bd_text_reply_write(const bd_text_request *request, const bd_version *version,
                                          float *answers, bd_bytes *out, bd_error *err);
