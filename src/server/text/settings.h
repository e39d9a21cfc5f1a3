/* src/server/text/settings.h: what the small files of a Hugging Face model's folder say about its use. Safe
 * from any thread. */
#pragma once

#include "server/models/files.h"

#define BD_TOKENIZER_FILE "tokenizer.json"

typedef struct bd_text_settings {
    size_t length_limit; /* in tokens */
    bool lowers;
    bool is_classifier;
    unsigned poolings;       /* a bit for each bd_pooling; the mean if the folder names none */
    bool is_pooling_missing; /* modules.json names a folder for it that is not there */
    bd_quotation unusable;   /* the kind of a sentence-transformers module that batchd cannot run, or "" */
} bd_text_settings;

/* Any of the files may be missing. Errors name the file. */
BD_MUST_USE bd_status bd_text_settings_read(const char *folder, bd_text_settings *out, bd_error *err);

/* A number that changes with the tokenizer or the settings. */
uint64_t bd_text_settings_stamp(const char *folder);
