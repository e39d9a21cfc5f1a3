/* src/model/ops/ml/ml.h: what the operators of ai.onnx.ml share. Their input is a table, [rows, features],
 * or a single row of rank 1. Where the specification is vague they follow onnxruntime. */
#pragma once

#include "core/ml/scores.h"
#include "model/ops/common.h"

#define BD_ML_DOMAIN "ai.onnx.ml"
#define BD_ML_NUMBERS (ND_FLOATS | BD_INDEX_TYPES)

/* Whether the operator reads this list a part at a time, so that it can stay in the file: see stored_list.h.
 */
bool bd_ml_reads_in_parts(const bd_operator *op, const char *attribute);

/* The internal node that stands for a map input while the file is read. Its inputs are the keys and the
 * values. */
#define BD_ML_MAP "Map"

/* Whether the operator takes those two in place of its one input. */
bool bd_ml_reads_map(const bd_operator *op);

/* For `compute`: BD_TOO_LARGE unless the request may use that much. */
BD_MUST_USE bd_status bd_ml_expect_room(double bytes, nd_context *ctx);

/* A list or tensor attribute; NULL if it is absent or empty. */
const nd_array *bd_ml_list(const bd_node *node, const char *name);

/* Refuses it unless it is there with `count` elements. With a count of 0, *data is NULL. */
BD_MUST_USE bd_status bd_ml_sized_list(const bd_node *node, const char *name, int64_t count,
                                       const void **data, bd_error *err);

/* Frees the attributes whose names start with `prefix`, once they are packed. */
void bd_ml_drop_attributes(bd_node *node, const char *prefix);

/* How a predictor's scores become its outputs: scores alone, or a classifier's labels and scores.
 * It starts the state of each such operator. */
typedef struct bd_ml_head {
    nd_score_transform transform;
    const nd_array *classes; /* NULL for a regressor */
    int64_t features;        /* that a row must have */
    bool allows_more_features;
    int64_t columns; /* of the scores that are returned */
    /* Of two classes only the second is scored: by a probability, or else by a margin, which is 0 at a tie.
     */
    bool is_single, is_probability;
    double row_work;
} bd_ml_head;

/* Read `post_transform` and the classes, and set the outputs' types and ranks. */
BD_MUST_USE bd_status bd_ml_prepare_regressor(bd_node *node, bd_error *err);
BD_MUST_USE bd_status bd_ml_prepare_classifier(bd_node *node, bd_error *err);

bd_infer_fn bd_ml_infer;
bd_cost_fn bd_ml_flops;

/* Input 0 as [rows, features] of `dtype`. The caller releases it. */
BD_MUST_USE bd_status bd_ml_table(const nd_array *x, nd_dtype dtype, nd_array *out, bd_error *err);

/* Where a predictor writes: all of `scores`, or their start as one column for a single score. */
static inline nd_array bd_ml_raw_scores(const bd_ml_head *head, const nd_array *scores)
{
    return head->is_single ? nd_borrow_as(scores, ND_SHAPE(scores->shape.dims[0], 1)) : *scores;
}

/* Turns the positions of classes, written as int64_t to the start of `labels`, into those classes. */
void bd_ml_name_winners(const bd_ml_head *head, const nd_array *labels);

/* Turns bd_ml_raw_scores into the node's outputs. A classifier's label is the class with the highest score.
 */
BD_MUST_USE bd_status bd_ml_finish(const bd_node *node, const nd_array *out, nd_context *ctx);

/* The fields that every predictor's entry shares. */
#define BD_ML_PREDICTOR(op_name, opset, output_count, types)                                                 \
    .name = (op_name), .domain = BD_ML_DOMAIN, .since_opset = (opset), .inputs = {1, 1},                     \
    .outputs = {output_count, output_count}, .dtypes = (types), .infer = bd_ml_infer,                        \
    .stacking = bd_stack_rows, .flops = bd_ml_flops
