/* src/server/http/text_routes.h: OpenAI's embeddings and model list, and Cohere's rerank. */
#pragma once

#include "server/control/control.h"
#include "serving/tasks/text_call.h"

/* For both tasks: the body is JSON that names the model. */
extern const bd_text_codec bd_v1_text_codec;

/* All the models that take text, or the one that is named. */
bd_control_handler bd_get_text_models;
