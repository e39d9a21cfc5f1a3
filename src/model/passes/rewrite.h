/* src/model/passes/rewrite.h: replacing nodes, and the rules that the passes are made of. */
#pragma once

#include "model/passes/match.h"

/* For a bd_node_spec: its inputs, or its attributes, as a list. */
#define BD_INPUTS(...)                                                                                       \
    .inputs = (bd_value *[]){__VA_ARGS__}, .input_count = BD_COUNT(((bd_value *[]){__VA_ARGS__}))
#define BD_ATTRIBUTES(...)                                                                                   \
    .attributes = (bd_attribute[]){__VA_ARGS__}, .attribute_count = BD_COUNT(((bd_attribute[]){__VA_ARGS__}))
#define BD_ATTRIBUTES_OF(node) .attributes = (node)->attributes, .attribute_count = (node)->attribute_count

/* Adds an `op` (see bd_is) with one result before `at`. The spec gives its inputs and attributes, and may
 * give a name other than that of `at`. ONNX's operators have their meaning of opset 13. */
BD_MUST_USE bd_status bd_insert(bd_graph *graph, bd_node *at, const char *op, const bd_node_spec *spec,
                                bd_value **result, bd_error *err);

/* The same, for a node that does the work of `at` and is reported as it. */
BD_MUST_USE bd_status bd_insert_for(bd_graph *graph, bd_node *at, const char *op, const bd_node_spec *spec,
                                    bd_value **result, bd_error *err);

/* As bd_insert, and folds the node if it is constant. */
BD_MUST_USE bd_status bd_insert_folded(bd_graph *graph, bd_node *at, const char *op, const bd_node_spec *spec,
                                       bd_value **out, bd_error *err);

/* Adds a node with the name, opset, origins and number of results of `at`, before it. It has the same
 * operator too, unless the spec gives one. */
BD_MUST_USE bd_status bd_insert_twin(bd_graph *graph, bd_node *at, const bd_node_spec *spec, bd_node **twin,
                                     bd_error *err);

/* As bd_insert_twin with an `op` (see bd_is). Whatever read the later results of `at` reads the twin's
 * instead, and the caller puts *first in the place of the first. */
BD_MUST_USE bd_status bd_insert_successor(bd_graph *graph, bd_node *at, const char *op,
                                          const bd_node_spec *spec, bd_value **first, bd_error *err);

/* Whatever read the node's one result reads `result` instead, and the node goes. */
void bd_replace(bd_graph *graph, bd_node *node, bd_value *result);

/* bd_insert_for and then bd_replace. */
BD_MUST_USE bd_status bd_replace_with(bd_graph *graph, bd_node *node, const char *op,
                                      const bd_node_spec *spec, bd_error *err);

/* Steps *image over a Transpose, before `at`, that moves its channels from second to last, or back. */
BD_MUST_USE bd_status bd_move_channels(bd_graph *graph, bd_node *at, bool to_last, int64_t rank,
                                       bd_value **image, bd_error *err);

/* A new float32 constant [count] from one of 1 or `count` elements, times `factor`. */
BD_MUST_USE bd_status bd_add_vector(bd_graph *graph, const bd_value *from, int64_t count, float factor,
                                    bd_value **out, bd_error *err);

/* A float32 array of the constant's shape, for a result that takes its place. It is the constant's own if
 * the caller has its only use. */
BD_MUST_USE bd_status bd_array_to_replace(const bd_value *constant, nd_array *out, bd_error *err);

/* A new constant for bd_grid_of to read. */
BD_MUST_USE bd_status bd_add_grid(bd_graph *graph, const char *name, nd_quantization grid, bd_value **out,
                                  bd_error *err);

/* Whether it is a float32 constant with one value for all of `channels`, or one for each along its last axis.
 */
bool bd_is_per_channel(const bd_value *value, int64_t channels);

/* Whether it is left out, or a constant of shape [channels]. */
bool bd_suits_as_bias(const bd_value *bias, int64_t channels);

/* Replaces the matched nodes with a fused `op` whose stages they become. It is named after the first, and
 * `last` makes its result. The spec's inputs must include all that the nodes read from outside, but for
 * constants. Nothing happens if a value inside the match is needed outside it. */
BD_MUST_USE bd_status bd_fuse(bd_graph *graph, const bd_match *match, bd_node *last, const char *op,
                              const bd_node_spec *spec, bd_error *err);

/* A rule looks at one node, and may rewrite any part of the graph. passes.c gives their order. */
typedef bd_status bd_rule(bd_graph *graph, bd_node *node, bd_error *err);

bd_rule bd_expand_composite, bd_keep_narrow_weights, bd_simplify, bd_find_rank, bd_pick_early,
    bd_drop_idle_check, bd_expand_quantized, bd_multiply_integers, bd_find_rounding, bd_drop_rounding,
    bd_find_fourier, bd_fold_pad, bd_lower, bd_keep_channels_last, bd_fuse_activation, bd_fuse_normalization,
    bd_fuse_attention, bd_fold_scales, bd_fuse_epilogue, bd_fuse_variance, bd_chain_convolutions,
    bd_merge_branches, bd_make_table, bd_pass_bytes;

/* copies.c, group_norm.c, joins.c, moves.c and shrink.c. */
bd_rule bd_skip_copies, bd_fuse_group_norm, bd_join_in_place, bd_fuse_moves, bd_skip_reshapes,
    bd_name_resized_axes, bd_shrink_first;

/* This one comes before the passes over the node's subgraph. */
bd_rule bd_find_loop_constants;

/* formulas.c. It looks at the whole graph, and comes after the rules. */
BD_MUST_USE bd_status bd_join_formulas(bd_graph *graph, bd_error *err);

/* repeats.c. It looks at the whole graph, and comes before the rules. */
BD_MUST_USE bd_status bd_share_repeats(bd_graph *graph, bd_error *err);
