/* src/core/nn/attention/relative.h: the terms that nd_relative_positions adds to one head's scores. Private
 * to this folder.
 *
 * Each query and each key is multiplied once by the rows that its member's distances reach, and a score then
 * looks its two terms up. Memory is so linear in the length. */
#pragma once

#include "core/nn/attention/attention.h"
#include "core/nn/matmul/panels.h"

typedef struct nd_relative_terms {
    const nd_attention_member *member;
    int64_t first_row, row_count; /* those that are reached */
    int32_t *rows;                /* from first_row on, for key - query + the last query */
    nd_panels keys;               /* the relative ones */
    float *key_room;
    float *by_query; /* [queries of a block, rows] */
    float *by_key;   /* [rows, keys] */
} nd_relative_terms;

/* Lays the terms out in the scratch, if there is any, and returns how many floats they take. */
int64_t nd_relative_lay_out(const nd_attention_member *member, int64_t block_queries, float *scratch,
                            nd_relative_terms *terms);

/* `keys` are the first `key_count` of the head's own. */
void nd_relative_set_up(nd_relative_terms *terms, int64_t head, const nd_panels *keys, int64_t key_count,
                        float scale);

/* Adds the terms to the scores of a product of some queries, from `first_query` on, and the head's keys. */
void nd_relative_add(const nd_relative_terms *terms, int64_t first_query, const nd_panel_product *scores);
