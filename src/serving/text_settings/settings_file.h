/* src/serving/text_settings/settings_file.h: reads the small JSON files of a Hugging Face model's folder as
 * Python does. Safe from any thread. */
#pragma once

#include "base/json/tree.h"
#include "serving/catalog/files.h"

#define BD_MODEL_SETTINGS "config.json"

enum {
    BD_LONGEST_LENGTH = 1 << 17 /* transformers writes 1e30 for a length that it does not know */
};

/* Leaves *out alone if there is no such file; otherwise the caller owns it. It must hold a cJSON_Object or a
 * cJSON_Array, as `type` says, and may have NaN and Infinity in it. Errors name the file. */
BD_MUST_USE bd_status bd_settings_read(const char *folder, const char *name, int type, cJSON **out,
                                       bd_error *err);

/* The rest accept a NULL object, and take null for a value that is left out. */

/* Each leaves *out alone if the value is left out, and fails if it is of another type. */
BD_MUST_USE bd_status bd_settings_flag(const cJSON *object, const char *key, bool *out, bd_error *err);
BD_MUST_USE bd_status bd_settings_string(const cJSON *object, const char *key, const char **out,
                                         bd_error *err);
BD_MUST_USE bd_status bd_settings_object(const cJSON *object, const char *key, const cJSON **out,
                                         bd_error *err);

/* The same, and a number that cannot be meant as a length counts as left out. */
BD_MUST_USE bd_status bd_settings_length(const cJSON *object, const char *key, size_t *out, bd_error *err);

/* Both give BD_UNSUPPORTED. The second does so for the first key with a value that is not among the
 * NULL-ended `known`, if there is one. */
BD_MUST_USE bd_status bd_settings_refuse(const cJSON *item, bd_error *err);
BD_MUST_USE bd_status bd_settings_refuse_others(const cJSON *object, const char *const *known, bd_error *err);

/* Refuses a value that is not one of the NULL-ended `allowed`. */
BD_MUST_USE bd_status bd_settings_expect(const cJSON *object, const char *key, const char *const *allowed,
                                         bd_error *err);
