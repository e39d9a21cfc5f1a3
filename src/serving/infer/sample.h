/* src/serving/infer/sample.h: makes up a request for a model, to try or to load it with. */
#pragma once

#include "serving/infer/infer.h"

/* Fills and seals an `infer` that is fresh from bd_infer_init. A free first axis is 1, and every other
 * free axis `extent`. The values are the same every time, and safe as indices and masks. */
BD_MUST_USE bd_status bd_sample_fill(bd_infer *infer, int64_t extent, bd_error *err);

/* Fills an allocated dense array as bd_sample_fill fills the input `name`. */
BD_MUST_USE bd_status bd_sample_values(const char *name, const nd_array *array, bd_error *err);
