/* src/server/text/description.h: tells users how a version that takes text reads it. Safe from any thread. */
#pragma once

#include "server/text/model.h"

/* One entry of the model list, as JSON. */
void bd_text_model_describe(const bd_version *version, bd_bytes *out);

/* The same in one line of the log. */
void bd_text_model_log(const bd_version *version);
