/* src/fetch/environment.h: the variables of huggingface_hub that say where models are kept and where they
 * come from. An empty one counts as unset. Safe from any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

enum {
    BD_HF_SETTING_SIZE = 2048
};

/* Whether the variable is 1, ON, YES or TRUE. */
bool bd_hf_switch(const char *name);

bool bd_hf_is_offline(void);

BD_MUST_USE bd_status bd_hf_cache_folder(char out[BD_HF_SETTING_SIZE], bd_error *err);

typedef struct bd_hf_hub {
    char endpoint[BD_HF_SETTING_SIZE]; /* with no slash at its end */
    char host[256];                    /* for messages, as the endpoint may hold a password */
    char token[BD_HF_SETTING_SIZE];    /* empty for none */
    const char *ca_file, *ca_folder;   /* NULL for the system's */
    uint64_t head_ns, body_ns;         /* for which the hub may be silent */
} bd_hf_hub;

BD_MUST_USE bd_status bd_hf_hub_read(bd_hf_hub *out, bd_error *err);
