/* src/model/passes/bytes.h: what the passes over statically quantised graphs share. A value that is held as
 * bytes is the result of a FromBytes, which goes once no reader needs the floats. */
#pragma once

#include "model/ops/quantized/byte_steps.h"
#include "model/ops/quantized/quantized.h"
#include "model/passes/rewrite.h"

/* Whether the node only picks among the elements of its first input, or of all if it is a Concat, or pads
 * with 0. A rounding may then come before it or after it. */
bool bd_moves_elements(const bd_node *node);

/* The grid to which all readers round the value, directly or after moving its elements; else all zeros. */
nd_quantization bd_grid_of_readers(const bd_value *value);

/* The grid of a FromBytes's or a Requantize's result; else all zeros. */
nd_quantization bd_grid_of_value(const bd_value *value);

/* The real value of each byte. */
void bd_list_reals(nd_quantization grid, float reals[ND_BYTE_VALUES]);

/* What a Relu or a Clip does, as an ND_ACT_CLIP. Any other node, or NULL, gives ND_ACT_NONE with no limits.
 */
nd_activation bd_clip_of(const bd_node *node);

/* These step *value over new nodes before `at`. */

BD_MUST_USE bd_status bd_from_bytes(bd_graph *graph, bd_node *at, nd_quantization grid, bd_value **value,
                                    bd_error *err);

/* It takes the bytes that are there already, through a table if they have another grid. */
BD_MUST_USE bd_status bd_to_bytes(bd_graph *graph, bd_node *at, nd_quantization grid, bd_value **value,
                                  bd_error *err);

/* From bytes that stand for `reals` to the nearest on the grid. */
BD_MUST_USE bd_status bd_map_bytes(bd_graph *graph, bd_node *at, const float reals[ND_BYTE_VALUES],
                                   nd_quantization grid, bd_value **value, bd_error *err);

/* From unsigned bytes to the signed ones that are 128 less, or back. */
BD_MUST_USE bd_status bd_flip_bytes(bd_graph *graph, bd_node *at, bd_value **value, bd_error *err);
