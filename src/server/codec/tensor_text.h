/* src/server/codec/tensor_text.h: reads a tensor's "data" straight from JSON into its buffer. */
#pragma once

#include "base/json/reader.h"
#include "serving/infer/infer.h"

/* Fills a slot of `infer` from the value at the cursor: a list, flat or nested, or a lone element. */
void bd_text_read(bd_infer *infer, nd_array *slot, bd_json *json);
