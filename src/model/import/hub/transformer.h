/* src/model/import/hub/transformer.h: a transformer as a family describes it, for the shared blocks to build.
 * Private to this folder.
 *
 * A string names a module of the checkpoint, whose tensors are NAME.weight and NAME.bias. NULL leaves that
 * part out. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "model/import/common/options.h"

enum {
    BD_MOST_LAYERS = 256,
    BD_WEIGHT_NAME_SIZE = 160,
    BD_USED_BUCKETS = 32, /* of a bucket_bias, however many it has */
};

typedef enum bd_activation {
    BD_NO_ACTIVATION,
    BD_GELU,
    BD_GELU_TANH,
    BD_QUICK_GELU,
    BD_SILU,
    BD_RELU,
    BD_TANH,
} bd_activation;

typedef struct bd_linear {
    const char *name;
    bool lacks_bias;
    int part, parts; /* where one module holds several of equal size: which, and of how many */
} bd_linear;

typedef enum bd_norm_kind {
    BD_LAYER_NORM,
    BD_LAYER_NORM_NO_BIAS,
    BD_RMS_NORM,
    BD_RMS_NORM_PLUS_ONE, /* the scale is 1 + weight */
} bd_norm_kind;

/* The norms of one half of a layer: on its input, on its result, and on their sum. */
typedef struct bd_norms {
    const char *before, *on_result, *after;
} bd_norms;

typedef struct bd_embeddings {
    const char *words, *positions, *types, *norm;
    int64_t width; /* of the tables; 0 for the model's */
    int64_t type_count;
    float factor;         /* of the words; 0 for none */
    bool skips_padding;   /* positions count the tokens that are not padding_id, from padding_id + 1 */
    bd_linear projection; /* to the model's width, if that is another */
    bool projects_before_norm;
} bd_embeddings;

typedef struct bd_layer_names {
    const char *list; /* a layer's modules are LIST.INDEX.NAME */
    bd_linear query, key, value, output;
    const char *query_norm, *key_norm; /* of each head */
    bd_linear up, multiplier, down;    /* down(activation(up(x)) * multiplier(x)) */
    bd_norms attention_norms, feed_forward_norms;
} bd_layer_names;

typedef struct bd_rotary {
    float theta;   /* 0 for no rotation */
    float divisor; /* of the frequencies; 0 for none */
    float growth;  /* of theta past `trained` tokens; 0 for none */
    int64_t trained;
} bd_rotary;

/* DeBERTa's relative positions. */
typedef struct bd_disentangled {
    const char *table, *norm;
    bd_linear keys, queries; /* each layer's, over the table */
    int64_t buckets;         /* on either side, and logarithmic past half of them; 0 for one a distance */
    int64_t max_distance;
} bd_disentangled;

/* DeBERTa-v2's convolution of the embeddings, which joins the first layer's result. */
typedef struct bd_first_convolution {
    const char *name, *norm;
    int64_t size, groups;
    bd_activation activation;
} bd_first_convolution;

typedef enum bd_summary {
    BD_FIRST_TOKEN,
    BD_LAST_TOKEN, /* that is not padding */
    BD_MEAN_OF_TOKENS,
} bd_summary;

/* output(norm(activation(dense(x)))). These names have no prefix, unless they begin with a dot. */
typedef struct bd_head_names {
    bd_linear dense;
    bd_activation activation;
    const char *norm;
    bd_linear output;
    const char *tied_bias; /* of a masked LM: the module whose bias the output shares */
} bd_head_names;

typedef struct bd_transformer {
    const char *prefixes[2]; /* that a checkpoint with a head has before the other names, as in "bert." */
    int64_t vocabulary, width, inner_width, layer_count, positions, labels;
    int64_t heads, key_heads, head_depth; /* the last two may be 0, for `heads` and width / heads */
    int64_t padding_id;                   /* -1 for none */
    bd_activation activation;
    bd_norm_kind norm_kind;
    float epsilon;

    bd_embeddings embeddings;
    bd_layer_names layer;
    bool first_layer_lacks_norm; /* the one before its attention */
    const char *final_norm;

    float score_divisor; /* scores are divided by its square root; 0 for head_depth */
    bool is_causal;
    bool is_windowed[BD_MOST_LAYERS];
    int64_t window;          /* how many keys a query of such a layer sees on one side of its own */
    bd_rotary rotary[2];     /* by is_windowed */
    const char *bucket_bias; /* MPNet's: for each bucket of distances and each head */
    int64_t bucket_count;
    bd_disentangled disentangled;
    bd_first_convolution convolution;

    bd_head_names head[BD_HEAD_MASKED_LM + 1]; /* by bd_head. One that the family lacks has no output */
    bd_summary summary;                        /* what BD_HEAD_SEQUENCE reads */
    bool ties_words;                           /* a masked LM's output may be the table of words */
} bd_transformer;

static inline int64_t bd_usable_positions(const bd_transformer *model)
{
    return model->positions - (model->embeddings.skips_padding ? model->padding_id + 1 : 0);
}
