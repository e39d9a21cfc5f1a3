/* src/model/ops/nn/transformer.h: the internal operators that the importer of Hugging Face models builds on.
 * `ids` is INT64 [batch, length], and heads lie side by side along the last axis.
 *
 * PaddingMask(ids, attention_mask, [types]) refuses unequal shapes, no tokens, and more than `limit` of them
 * unless that is 0. It gives [batch, length]: 0 for a token, and the lowest float for padding.
 *
 * Positions(ids) counts from 0. With `padding` it counts the other tokens from padding + 1, and gives
 * `padding` for that id.
 *
 * RotaryAngles(ids) gives [2, length, depth / 2], the cosines and the sines of each position times
 * theta^(-2i / depth) / `divisor`. Past `trained` tokens theta grows by `growth`, as in dynamic NTK scaling.
 *
 * Rotate(x, angles) turns the halves of each head of x by the first of those.
 *
 * SelfAttention takes the inputs below, and has the attributes `depth`, of a head, `scale`, and `window`, how
 * many keys a query sees before and after its own, or -1. The queries may be only the first. There may be
 * fewer heads of keys and values. DisentangledAttention takes the last three inputs too. */
#pragma once

enum {
    BD_SELF_Q,
    BD_SELF_K,
    BD_SELF_V,
    BD_SELF_PADDING,       /* from PaddingMask */
    BD_SELF_BIAS,          /* [heads, 2 * reach + 1], added to a score by key - query + reach. The reach must
                              cover the text */
    BD_SELF_RELATIVE_ROWS, /* these three as in nd_relative_positions */
    BD_SELF_RELATIVE_KEYS,
    BD_SELF_RELATIVE_QUERIES,
    BD_SELF_INPUT_COUNT,
};
