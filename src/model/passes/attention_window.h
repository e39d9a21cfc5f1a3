/* src/model/passes/attention_window.h: finds the window in an attention mask that a graph builds by comparing
 * the positions of queries and keys, as transformers does. */
#pragma once

#include "model/passes/rewrite.h"

/* Gives a WindowMask that `reader` may read in place of `mask`, or NULL. A float mask is replaced with it for
 * all its readers. For bools, which must be ONNX's attn_mask, a float one is put before the reader. */
BD_MUST_USE bd_status bd_find_window_mask(bd_graph *graph, bd_node *reader, bd_value *mask, bd_node **out,
                                          bd_error *err);
