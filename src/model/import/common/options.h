/* src/model/import/common/options.h: what an importer may be asked for. */
#pragma once

#include <stdbool.h>

/* What follows a Hugging Face model's last layer. With no head the output is last_hidden_state,
 * [batch, length, width]. With one it is logits. */
typedef enum bd_head {
    BD_HEAD_AUTO, /* the one that config.json's `architectures` names, or else none */
    BD_HEAD_NONE,
    BD_HEAD_SEQUENCE,  /* [batch, labels] */
    BD_HEAD_TOKENS,    /* [batch, length, labels] */
    BD_HEAD_MASKED_LM, /* [batch, length, vocabulary] */
} bd_head;

typedef struct bd_import_options {
    bd_head head;
    /* Whether an initializer that an ONNX file lists as an input is one. NULL leaves that to the importer.
     * The context must outlive the model. */
    bool (*is_input)(const void *context, const char *name);
    const void *context;
} bd_import_options;
