/* src/serving/tasks/text_cache.h: one text in its model's response cache. The key is the tokens that the
 * model would read, so it covers the prompt and the cut. The answer is the text's features, to which each
 * request applies its own readout. Safe from any thread. */
#pragma once

#include "serving/tasks/text_request.h"

/* For a model that has a cache, and a request that has its ids. As bd_cache_find and bd_cache_add. */
bd_cache_entry *bd_text_cache_find(const bd_text_model *model, const bd_text_request *request, size_t index);
void bd_text_cache_add(const bd_text_model *model, const bd_text_request *request, size_t index,
                       const nd_array *features);
