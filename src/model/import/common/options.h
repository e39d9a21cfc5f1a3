/* src/model/import/common/options.h: what an importer may be asked for. An ONNX file has no such choices. */
#pragma once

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
} bd_import_options;
