/* src/serving/text_settings/modules.h: the modules that sentence-transformers runs on a text, from
 * modules.json and their own folders. Safe from any thread. */
#pragma once

#include "serving/catalog/files.h"
#include "text/layers.h"
#include "text/pooling.h"

/* The first module, which is the model itself. */
typedef struct bd_encoder_module {
    bool is_listed;            /* there is a modules.json */
    bool is_masked_lm;         /* by its class, unless its own file says otherwise */
    char folder[NAME_MAX + 1]; /* within the model's, or "" */
} bd_encoder_module;

BD_MUST_USE bd_status bd_encoder_module_read(const char *folder, bd_encoder_module *out, bd_error *err);

/* Their results are joined in this order. */
typedef struct bd_poolings {
    bd_pooling items[BD_POOLING_COUNT];
    size_t count;
} bd_poolings;

/* What becomes of the model's output, in this order. All zeros leaves it as it is. */
typedef struct bd_modules {
    bd_text_layers token_layers;
    size_t layers_before_pooling; /* of those; the rest change only the tokens' own vectors */
    bd_poolings poolings;         /* none if no file tells them */
    bool skips_prompt;            /* when it pools */
    bool is_splade;               /* in place of the poolings */
    bd_splade splade;
    bd_text_layers layers; /* for the text's one vector */
    bool normalizes;       /* a last Normalize, which is not among those */
    bool gives_scores;     /* that vector is a cross-encoder's logits */
} bd_modules;

/* `from_scores` says that the model gives one row of logits. Any of the files may be missing. *obstacle is
 * set for a step that batchd cannot take, so that only a graph which includes it will do. Errors name the
 * file. The caller releases *out whatever happens. */
BD_MUST_USE bd_status bd_modules_read(const char *folder, bool from_scores, bd_modules *out,
                                      bd_error *obstacle, bd_error *err);

/* Leaves it all zeros. */
void bd_modules_release(bd_modules *modules);

/* The sum of stamp(FOLDER) over the modules' own folders, and of a number that changes with their files. */
uint64_t bd_modules_stamp(const char *folder, uint64_t (*stamp)(const char *folder));

/* As sentence-transformers has it. */
const char *bd_pooling_name(bd_pooling pooling);
