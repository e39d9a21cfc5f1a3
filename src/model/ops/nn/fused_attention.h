/* src/model/ops/nn/fused_attention.h: the internal operator Attention, as the pass builds it.
 *
 * Its attributes say how its stages get from its inputs to softmax(factors * q k' + masks) v:
 *   q_perm, k_perm, v_perm  permute the inputs to [batch, heads, positions, depth]
 *   out_perm                permutes the result
 *   swap_keys               k_perm gives k' and not k
 *   divisors                a bit for each factor that divides
 *   axis                    the softmax's
 *   zeroed                  an nd_zeroed_rows
 *   scale                   one more factor; 0 stands for 1 / sqrt(depth)
 *   fill                    what the hidden scores become
 *   mask_reshapes           for each mask, how many of the scores' Reshapes come before it
 *   window                  how many keys a query sees before and after its own; -1 for all
 *
 * The internal operator WindowMask is one of its stages. It takes a float mask, the queries' positions, which
 * count from 0 along the second last axis, and perhaps the keys', which count along the last. It broadcasts
 * the three, and gives the mask within its attribute `window`, and `fill` outside. */
#pragma once

#include "core/nn/attention/attention.h"

enum {
    BD_ATTENTION_MAX_FACTORS = 3,
    BD_ATTENTION_MAX_RESHAPES = 4,
};

/* The inputs of Attention. */
enum {
    BD_ATTENTION_Q,
    BD_ATTENTION_K,
    BD_ATTENTION_V,
    BD_ATTENTION_FACTORS,
    BD_ATTENTION_MASKS = BD_ATTENTION_FACTORS + BD_ATTENTION_MAX_FACTORS,
    BD_ATTENTION_HIDDEN = BD_ATTENTION_MASKS + ND_ATTENTION_MASKS, /* bools, applied after the masks */
    BD_ATTENTION_OPERATOR_MASK, /* ONNX's attn_mask, in place of the masks. It may stop short of the last keys
                                 */
    /* Those of a WindowMask among the stages, whose mask is then the only one. */
    BD_ATTENTION_QUERY_POSITIONS,
    BD_ATTENTION_KEY_POSITIONS,
    /* torch.export transposes the keys between two Reshapes, and these are their shapes. */
    BD_ATTENTION_FLAT_KEYS,
    BD_ATTENTION_SWAPPED_KEYS,
    /* The shapes of Reshapes between the product and the softmax, in order. They cut the scores' first axis
     * into groups to add a mask, and join it again: Swin's windows into images, or BART's heads into
     * examples. */
    BD_ATTENTION_SCORE_SHAPES,
    BD_ATTENTION_INPUT_COUNT = BD_ATTENTION_SCORE_SHAPES + BD_ATTENTION_MAX_RESHAPES,
};
