/* src/serving/text_settings/modules.h: the modules that sentence-transformers runs on a text, from
 * modules.json and their own folders. Safe from any thread. */
#pragma once

#include "serving/catalog/files.h"
#include "text/pooling.h"

/* Their results are joined in this order. */
typedef struct bd_poolings {
    bd_pooling items[BD_POOLING_COUNT];
    size_t count;
} bd_poolings;

typedef struct bd_modules {
    bool are_listed;            /* there is a modules.json */
    char encoder[NAME_MAX + 1]; /* the Transformer's folder within the model's, or "" */
    bd_poolings poolings;       /* none if no file tells them */
    bool is_pooling_missing;    /* modules.json names a folder for it that is not there */
    bool pools_prompt;
    bool normalizes;
    bd_error obstacle; /* a step that batchd cannot take, so that only a graph which includes it will do */
} bd_modules;

/* Any of the files may be missing. Errors name the file. */
BD_MUST_USE bd_status bd_modules_read(const char *folder, bd_modules *out, bd_error *err);

/* The sum of stamp(FOLDER) over the modules' own folders, and of a number that changes with their files. */
uint64_t bd_modules_stamp(const char *folder, uint64_t (*stamp)(const char *folder));

/* As sentence-transformers has it. */
const char *bd_pooling_name(bd_pooling pooling);
