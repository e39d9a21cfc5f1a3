/* src/serving/infer/top_classes.h: the classification extension, which names an output's largest values. */
#pragma once

#include "core/array/array.h"
#include "serving/format/bytes.h"

/* All zeros is no labels. */
typedef struct bd_labels {
    bd_bytes text;
    nd_string *names; /* into `text` */
    size_t count;
} bd_labels;

/* Fills in the names from labels->text, one a line, without trailing spaces. */
BD_MUST_USE bd_status bd_labels_split(bd_labels *labels, bd_error *err);
void bd_labels_release(bd_labels *labels);

/* Replaces dense `scores` by strings of "value:index" or "value:index:label", best first: `count` for each
 * index of the first axis if `has_batch_axis`, else `count` in all. */
BD_MUST_USE bd_status bd_classify(nd_array *scores, uint64_t count, bool has_batch_axis,
                                  const bd_labels *labels, bd_error *err);
