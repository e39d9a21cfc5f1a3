/* src/model/import/hub/settings.h: reads the values of a config.json. Private to this folder.
 *
 * A key that is missing or null gives the fallback, which is transformers' default. So does a bad value: the
 * first error is kept, and the caller checks `status` once. */
#pragma once

#include "base/json/tree.h"
#include "model/import/hub/safetensors.h"
#include "model/import/hub/transformer.h"

#define BD_EXPORT_ADVICE "export the model to ONNX, and put model.onnx in its folder"

typedef struct bd_hub_settings {
    const cJSON *json;
    const bd_safetensors *weights; /* NULL while only the config is checked */
    bd_status status;
    bd_error *err;
} bd_hub_settings;

void bd_hub_fail(bd_hub_settings *s, bd_status status, const char *format, ...) BD_PRINTF(3, 4);

/* Fails, and says that the key's value is not implemented. */
void bd_hub_refuse(bd_hub_settings *s, const char *key);

/* Refuses the key unless it is missing, null or the JSON `implemented`, which NULL stands for none of. */
void bd_hub_require(bd_hub_settings *s, const char *key, const char *implemented);

static inline bool bd_hub_has(const bd_hub_settings *s, const char *key)
{
    return bd_json_member(s->json, key) != NULL;
}

/* For the few keys whose null is not their default. */
static inline bool bd_hub_is_null(const bd_hub_settings *s, const char *key)
{
    return cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(s->json, key));
}

/* A whole number from `least` to 2^24. */
int64_t bd_hub_whole(bd_hub_settings *s, const char *key, int64_t least, int64_t fallback);

static inline int64_t bd_hub_size(bd_hub_settings *s, const char *key, int64_t fallback)
{
    return bd_hub_whole(s, key, 1, fallback);
}

/* Finite, and not negative. */
float bd_hub_number(bd_hub_settings *s, const char *key, float fallback);
bool bd_hub_flag(bd_hub_settings *s, const char *key, bool fallback);
const char *bd_hub_text(bd_hub_settings *s, const char *key, const char *fallback);
bd_activation bd_hub_activation(bd_hub_settings *s, const char *key, bd_activation fallback);

/* Sets the sizes that most families spell alike. Those that the model has are the fallbacks. */
void bd_hub_read_sizes(bd_hub_settings *s, bd_transformer *model);

/* Sets is_windowed from layer_types, if that is there. */
void bd_hub_read_layer_types(bd_hub_settings *s, bd_transformer *model);

/* From rope_parameters and the older rope_scaling. `layer_type` is NULL unless they have an entry for each.
 * `theta` is for where they give none. */
bd_rotary bd_hub_rotary(bd_hub_settings *s, const char *layer_type, bool takes_scaling, float theta,
                        int64_t positions);
