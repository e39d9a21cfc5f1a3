/* src/serving/text_settings/tokenizer_classes.h: transformers' tokenizer classes. Most take only the
 * vocabulary from tokenizer.json, and build the rest from their arguments. Safe from any thread. */
#pragma once

#include "base/json/tree.h"
#include "text/tokenizer.h"

/* In the order in which transformers adds them. */
typedef enum bd_named_token {
    BD_BOS_TOKEN,
    BD_EOS_TOKEN,
    BD_UNK_TOKEN,
    BD_SEP_TOKEN,
    BD_PAD_TOKEN,
    BD_CLS_TOKEN,
    BD_MASK_TOKEN,
    BD_NAMED_TOKENS,
} bd_named_token;

/* How a class numbers the pieces of a SentencePiece model. */
typedef enum bd_piece_order {
    BD_ORDER_OF_FILE,
    BD_ORDER_OF_XLM_ROBERTA,
    BD_ORDER_OF_CAMEMBERT,
} bd_piece_order;

typedef struct bd_rebuilding bd_rebuilding;

typedef struct bd_tokenizer_class {
    const char *const *names;       /* without "Fast" */
    const char *const *model_types; /* for which AutoTokenizer takes it where no file names a class */
    const char *model;              /* the type that it needs; NULL if tokenizer.json holds as it is */
    void (*rebuild)(bd_rebuilding *self);
    const char *const *tokens;       /* the default of each bd_named_token; may be NULL */
    const char *const *extra_tokens; /* the default of additional_special_tokens; may be NULL */
    const char *sentencepiece_file;  /* that it reads where there is no tokenizer.json; may be NULL */
    bd_piece_order piece_order;
    bool gives_type_ids, ignores_do_lower_case;
    bool strips_left_of_mask;   /* unless a file gives that token's flags */
    bool resets_special_tokens; /* it drops the flags that the files give them */
} bd_tokenizer_class;

/* For a folder that does not tell its class. BERT's keys are laid over a WordPiece tokenizer.json. */
extern const bd_tokenizer_class bd_unnamed_tokenizer_class;

/* The name of the class that AutoTokenizer takes; "" if batchd cannot tell. Either file may be NULL. */
const char *bd_tokenizer_class_name(const cJSON *tokenizer_config, const cJSON *model_config);

/* NULL if batchd does not know it. */
const bd_tokenizer_class *bd_tokenizer_class_find(const char *name);

typedef struct bd_class_arguments {
    const bd_tokenizer_class *class;
    const char *tokens[BD_NAMED_TOKENS]; /* each may be NULL */
    bd_override lowers, strips_accents, isolates_chinese, adds_prefix_space, trims_offsets,
        splits_punctuation;
    bd_override adds_bos, adds_eos;
    int32_t unknown_id;      /* DeBERTa's, if its vocabulary lacks the unk_token */
    bool lowers_first;       /* sentence-transformers' own do_lower_case */
    bool drops_added_tokens; /* those of tokenizer.json */
} bd_class_arguments;

/* A bd_tokenizer_options.edit, for bd_class_arguments. */
BD_MUST_USE bd_status bd_tokenizer_class_apply(const void *arguments, cJSON *root, bd_error *err);
