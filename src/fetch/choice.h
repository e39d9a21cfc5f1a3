/* src/fetch/choice.h: which of a repository's files batchd needs. The same walk downloads a model from the
 * hub and tells whether the cache holds all of it, so the cache needs no record of ours. Safe from any
 * thread. */
#pragma once

#include <cJSON.h>

#include "fetch/cache.h"

typedef enum bd_presence {
    BD_FILE_PRESENT,
    BD_FILE_ABSENT,     /* from the repository */
    BD_FILE_NOT_CACHED, /* but the repository has it */
    BD_FILE_UNKNOWN,    /* it is not cached, and only the hub could say more */
} bd_presence;

typedef struct bd_file_source {
    const bd_hf_cache *cache;
    bd_status (*look)(void *context, const char *name, bd_presence *out, bd_error *err);

    /* Puts a file that is present into the snapshot. NULL if such files are there already. */
    bd_status (*take)(void *context, const char *name, bd_error *err);
    void *context;
} bd_file_source;

typedef struct bd_choice {
    char weights[BD_HF_NAME_SIZE]; /* a safetensors file or index, or an ONNX file */
    char doubt[BD_HF_NAME_SIZE];   /* a file that is not cached and can be done without; or empty */
} bd_choice;

/* Takes the small files first and the weights last, and refuses what cannot be served before it takes any
 * weights. */
BD_MUST_USE bd_status bd_choose_files(const bd_file_source *source, bd_choice *out, bd_error *err);

/* The message does not name the file. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_hf_read_json(const char *path, cJSON **out, bd_error *err);
