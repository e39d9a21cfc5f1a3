/* src/config/keys.h: what each key is called and what it takes. */
#pragma once

#include "config/config.h"

typedef enum bd_section {
    BD_SECTION_SERVER,
    BD_SECTION_BATCHING,
    BD_SECTION_ENGINE,
    BD_SECTION_MODEL,
    BD_SECTION_COUNT,
} bd_section;

typedef enum bd_value_kind {
    BD_VALUE_COUNT,
    BD_VALUE_SIZE,
    BD_VALUE_DURATION,
    BD_VALUE_SWITCH,
    BD_VALUE_CHOICE,
    BD_VALUE_DEVICE,
    BD_VALUE_ISA,
    BD_VALUE_PERMISSIONS,
    BD_VALUE_ADDRESS,
    BD_VALUE_PATH,
    BD_VALUE_NAME,
    BD_VALUE_URL,
} bd_value_kind;

static inline bool bd_value_is_text(bd_value_kind kind)
{
    return kind == BD_VALUE_ADDRESS || kind == BD_VALUE_PATH || kind == BD_VALUE_NAME || kind == BD_VALUE_URL;
}

typedef struct bd_key_info {
    bd_section section;
    const char *name;
    bd_value_kind kind;
    const char *initial;   /* NULL for an empty list */
    const char *zero_word; /* "auto" or "none", if it takes one */
    uint64_t least, most;  /* a `most` of 0 is no limit */
    const char *const *choices;
    size_t choice_count;
    bool is_repeatable, is_per_model;
    bool needs_restart; /* SIGHUP cannot change it */
} bd_key_info;

extern const bd_key_info bd_keys[BD_KEY_COUNT];
extern const char *const bd_section_names[BD_SECTION_COUNT];

bool bd_key_belongs_in(const bd_key_info *key, bd_section section);

/* Both ignore letter case, and suggest the nearest name if there is no such one. */
BD_MUST_USE bd_status bd_section_find(const char *name, bd_section *out, bd_error *err);
BD_MUST_USE bd_status bd_key_find(bd_section section, const char *name, bd_key *out, bd_error *err);

/* Checks `text`, and gives its number if the key has one. */
BD_MUST_USE bd_status bd_value_parse(const bd_key_info *key, const char *text, uint64_t *out, bd_error *err);

/* The settings of [model NAME], added if new. The pointer lasts until the next one is added. */
BD_MUST_USE bd_status bd_config_model(bd_config *config, const char *name, bd_setting **out, bd_error *err);

/* Sets settings[key], as given on `line` of the file or by a flag. */
BD_MUST_USE bd_status bd_setting_give(bd_setting *settings, bd_key key, const char *value, int line,
                                      bd_error *err);

/* Cuts white space from both ends, in place. */
char *bd_trim(char *text);
