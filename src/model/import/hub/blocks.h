/* src/model/import/hub/blocks.h: the parts of a transformer that all families share. Private to this folder.
 */
#pragma once

#include "model/import/hub/builder.h"

/* The graph's inputs. */
typedef struct bd_token_inputs {
    bd_value *ids, *mask;
    bd_value *types; /* NULL unless the model has more than one */
} bd_token_inputs;

/* embeddings.c */
bd_value *bd_build_embeddings(bd_builder *b, const bd_token_inputs *in);

/* distances.c. Constants for SelfAttention: its bias, and DisentangledAttention's rows. */
bd_value *bd_build_bucket_bias(bd_builder *b);
bd_value *bd_build_relative_rows(bd_builder *b);

/* Half the rows of a bd_disentangled's table. */
static inline int64_t bd_relative_span(const bd_disentangled *relative)
{
    return relative->buckets ? relative->buckets : relative->max_distance;
}

/* layers.c. From the embeddings to the last hidden state. With `summarizes` that is [batch, 1, width], as the
 * model's summary says. `padding` is from PaddingMask. */
bd_value *bd_build_layers(bd_builder *b, const bd_token_inputs *in, bd_value *padding, bd_value *x,
                          bool summarizes);

/* summary.c. From [batch, length, width] to [batch, 1, width]. */
bd_value *bd_build_summary(bd_builder *b, const bd_token_inputs *in, bd_value *x);

/* summary.c. x with zeros for the padding. */
bd_value *bd_build_unpadded(bd_builder *b, const bd_token_inputs *in, bd_value *x);

/* heads.c. From the last hidden state, or its summary, to the logits. */
bd_value *bd_build_head(bd_builder *b, bd_head head, bd_value *x);

/* embeddings.c. The table of words, which a tied checkpoint may keep under its head. */
bd_value *bd_build_words(bd_builder *b, const bd_tensor_part *part);
