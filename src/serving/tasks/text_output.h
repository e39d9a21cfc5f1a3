/* src/serving/tasks/text_output.h: finds out, while a model loads, which of its outputs to read, what is left
 * to do with that, and so which task it serves. */
#pragma once

#include "serving/tasks/text_model.h"

enum {
    BD_PROBE_LENGTH = 3 /* of the text that it runs to see the output's shape */
};

/* For a model whose inputs are bound. Sets its task, and its fields from `output` to `score_function`, for
 * which it takes the modules and the labels out of `settings`. `pooling` is the model's key. */
BD_MUST_USE bd_status bd_text_output_bind(bd_text_model *model, bd_text_settings *settings, uint64_t pooling,
                                          bd_error *err);
