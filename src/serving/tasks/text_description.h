/* src/serving/tasks/text_description.h: tells users how a model reads text. Safe from any thread. */
#pragma once

#include "serving/tasks/text_model.h"

/* Its poolings, joined by "+", or "graph" if the model pools by itself. */
void bd_text_model_write_pooling(const bd_text_model *model, bd_bytes *out);

/* Whether texts of this role have another length limit than the rest. */
bool bd_text_model_has_own_length(const bd_text_model *model, bd_text_role role);

/* All of it in one line of the log. */
void bd_text_model_log(const bd_text_model *model);
