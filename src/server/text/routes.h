/* src/server/text/routes.h: OpenAI's embeddings and model list, and Cohere's rerank. For the event loop's
 * thread. */
#pragma once

#include "server/control/control.h"
#include "server/service/call.h"

/* Start calls whose body is JSON that names the model. They end like an infer call, with JSON in
 * call->reply, but make no use of the codec's `decode` or `encode`. */
void bd_call_embed(bd_call *call);
void bd_call_rerank(bd_call *call);

/* All the models that take text, or the one that is named. */
bd_control_handler bd_get_text_models;
