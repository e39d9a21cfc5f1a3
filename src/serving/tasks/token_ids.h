/* src/serving/tasks/token_ids.h: the ids of one of a request's texts, which it either brings or the tokenizer
 * makes. One thread at a time. */
#pragma once

#include "serving/tasks/text_request.h"

/* Reads the JSON of a list of ids, and keeps those between the special tokens, as bd_encode would have. */
BD_MUST_USE bd_status bd_token_ids_read(const bd_text_request *request, const bd_tokenizer *tokenizer,
                                        nd_string list, bd_tokens *out, bd_error *err);

/* The working memory for one text after another, which counts in a reservation until it is released. */
typedef struct bd_encoder {
    bd_reservation *memory;
    bd_tokens tokens; /* for bd_encode; the caller sets where it writes */
    bd_bytes prompted;
    size_t longest; /* that has been there */
} bd_encoder;

bd_encoder bd_encoder_start(bd_reservation *memory);

/* A word may begin in the prompt and end in the text, so the two are tokenized as one. Replaces *text by
 * that, which lasts until the next call. */
BD_MUST_USE bd_status bd_encoder_add_prompt(bd_encoder *encoder, nd_string prompt, nd_string *text,
                                            bd_error *err);

void bd_encoder_release(bd_encoder *encoder);

#define BD_AUTO_ENCODER __attribute__((cleanup(bd_encoder_release))) bd_encoder
