/* src/serving/text_settings/prompts.h: the texts that a model wants before its input, by name. Once read,
 * they are safe from any thread. */
#pragma once

#include "serving/format/bytes.h"

/* What a text is for. */
typedef enum bd_text_role {
    BD_ROLE_NONE,
    BD_ROLE_QUERY,
    BD_ROLE_DOCUMENT,
    BD_ROLE_COUNT,
} bd_text_role;

typedef struct bd_prompt {
    char *name, *text;
} bd_prompt;

/* All zeros is empty. */
typedef struct bd_prompts {
    bd_prompt *items;
    size_t count;
    const bd_prompt *default_prompt; /* for a request that asks for none; may be NULL */
} bd_prompts;

struct cJSON;

/* Copies an object of names and texts, which may be NULL. The caller releases *prompts whatever happens. */
BD_MUST_USE bd_status bd_prompts_read(bd_prompts *prompts, const struct cJSON *object, bd_error *err);

/* As in sentence-transformers, "query" and "document" name no prompt if the model lacks them, and then *out
 * is NULL; so does "". BD_INVALID lists the names that there are. */
BD_MUST_USE bd_status bd_prompts_find(const bd_prompts *prompts, nd_string name, const bd_prompt **out,
                                      bd_error *err);

/* From the words that the APIs have for each; BD_ROLE_NONE for any other. */
bd_text_role bd_text_role_named(nd_string word);

/* The prompt that `word` names, or else that of the role which it names. Otherwise as bd_prompts_find. */
BD_MUST_USE bd_status bd_prompts_find_for(const bd_prompts *prompts, nd_string word, const bd_prompt **out,
                                          bd_error *err);

/* As a JSON object. */
void bd_prompts_write(const bd_prompts *prompts, bd_bytes *out);

void bd_prompts_release(bd_prompts *prompts);
