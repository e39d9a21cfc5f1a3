/* src/model/ops/nn/bert_cache.h: the past and present keys and values of onnxruntime's attention operators.
 */
#pragma once

#include "core/nn/attention/attention.h"
#include "model/graph/operator.h"

/* Where a node has them. Keys and values are either two operands, or stacked along the first axis of one. The
 * present ones are its outputs from 1 on. */
typedef struct bd_cache_layout {
    size_t past_input;
    bool is_stacked;
} bd_cache_layout;

/* Checks the past against the member's new keys and values, lengthens their shapes by it, and sets the shapes
 * of the present. */
BD_MUST_USE bd_status bd_cache_infer(const bd_node *node, bd_cache_layout layout, const nd_array *in,
                                     nd_attention_member *member, nd_array *out, bd_error *err);

/* The number of past keys, once bd_cache_infer has passed. */
int64_t bd_cache_length(const bd_node *node, bd_cache_layout layout, const nd_array *in);

/* Puts the past before the member's keys, or if `which` is 1 its values: in the present if that is wanted,
 * and else in *room, which the caller releases. */
BD_MUST_USE bd_status bd_cache_join(const bd_node *node, bd_cache_layout layout, const nd_array *in,
                                    size_t which, nd_attention_member *member, const nd_array *out,
                                    nd_array *room, nd_context *ctx);
