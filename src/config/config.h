/* src/config/config.h: the settings of a file and of flags, checked and in numbers. */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "base/util.h"
#include "batching/queue.h"
#include "core/nn/weights/weights.h"

/* The rows of the table in keys.c. */
typedef enum bd_key {
    BD_KEY_LISTEN,
    BD_KEY_MODELS,
    BD_KEY_THREADS,
    BD_KEY_LOOPS,
    BD_KEY_LOG_LEVEL,
    BD_KEY_MAX_REQUEST_SIZE,
    BD_KEY_MAX_MEMORY,
    BD_KEY_MAX_CONNECTIONS,
    BD_KEY_CLIENT_TIMEOUT,
    BD_KEY_IDLE_TIMEOUT,
    BD_KEY_STRICT_READINESS,
    BD_KEY_SHUTDOWN_DELAY,
    BD_KEY_SHUTDOWN_TIMEOUT,
    BD_KEY_ALLOW_CONTROL,
    BD_KEY_ALLOW_SHARED_MEMORY,
    BD_KEY_MODEL_CONTROL,
    BD_KEY_STARTUP_MODEL,
    BD_KEY_MAX_MODEL_MEMORY,
    BD_KEY_MODEL_IDLE_TIMEOUT,
    BD_KEY_POLL_INTERVAL,
    BD_KEY_API_KEY_FILE,
    BD_KEY_TLS_CERTIFICATE,
    BD_KEY_TLS_KEY,
    BD_KEY_ACCESS_LOG,
    BD_KEY_SOCKET_MODE,
    BD_KEY_SOCKET_GROUP,
    BD_KEY_MAX_TEXTS,
    BD_KEY_OTLP_ENDPOINT,
    BD_KEY_MODE,
    BD_KEY_MAX_BATCH_SIZE,
    BD_KEY_MAX_DELAY,
    BD_KEY_QUEUE_LIMIT,
    BD_KEY_TIMEOUT,
    BD_KEY_MAX_SEQUENCES,
    BD_KEY_DEVICE,
    BD_KEY_PRECISION,
    BD_KEY_ISA,
    BD_KEY_ALLOCATION,
    BD_KEY_PROFILER,
    BD_KEY_DEBUG,
    BD_KEY_VERBOSE,
    BD_KEY_PATH,
    BD_KEY_POOLING,
    BD_KEY_NORMALIZE,
    BD_KEY_MAX_LENGTH,
    BD_KEY_PROMPT_NAME,
    BD_KEY_RESPONSE_CACHE,
    BD_KEY_COUNT,
} bd_key;

/* The values of model_control. */
enum {
    BD_CONTROL_ALL,
    BD_CONTROL_EXPLICIT,
    BD_CONTROL_ON_DEMAND,
};

/* Of access_log. */
enum {
    BD_ACCESS_LOG_NONE,
    BD_ACCESS_LOG_TEXT,
    BD_ACCESS_LOG_JSON,
};

/* Of device. cuda:N is BD_CONFIG_DEVICE_CUDA + N, and cuda is cuda:0. */
enum {
    BD_CONFIG_DEVICE_AUTO,
    BD_CONFIG_DEVICE_CPU,
    BD_CONFIG_DEVICE_CUDA,
};

/* Of precision. */
typedef enum bd_config_precision_choice {
    BD_CONFIG_PRECISION_FP32,
    BD_CONFIG_PRECISION_TF32,
    BD_CONFIG_PRECISION_BF16,
    BD_CONFIG_PRECISION_INT16,
} bd_config_precision_choice;

/* Of pooling. */
enum {
    BD_CONFIG_POOLING_AUTO,
    BD_CONFIG_POOLING_MEAN,
    BD_CONFIG_POOLING_CLS,
    BD_CONFIG_POOLING_MAX,
    BD_CONFIG_POOLING_LAST,
    BD_CONFIG_POOLING_SPLADE,
};

typedef struct bd_text_list {
    char **items;
    size_t count;
    int *lines; /* of each, as in bd_setting */
} bd_text_list;

bool bd_text_list_has(const bd_text_list *list, const char *text);

enum {
    BD_FROM_DEFAULT = 0,
    BD_FROM_FLAG = -1,
};

typedef struct bd_setting {
    uint64_t number;    /* a count, bytes, nanoseconds, 0 or 1, or a choice's index; 0 for auto or none */
    bd_text_list texts; /* of addresses, paths and names */
    int line;           /* in the file, or one of the two above */
} bd_setting;

typedef struct bd_model_section {
    char *name;
    bd_setting settings[BD_KEY_COUNT];
} bd_model_section;

/* Once it is shared it does not change, so any thread that holds a reference may read it. */
typedef struct bd_config {
    atomic_size_t references;
    char *path; /* of its file, if it has one that can be read again */
    bd_setting settings[BD_KEY_COUNT];
    bd_model_section *models;
    size_t model_count;
} bd_config;

/* The defaults. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_config_new(bd_config **out, bd_error *err);

bd_config *bd_config_ref(const bd_config *config);

/* Drops one reference. Accepts NULL. */
void bd_config_unref(bd_config *config);
BD_DEFINE_AUTO_UNREF(bd_config)

/* Errors read "FILE:LINE: KEY: problem". Relative paths in it start from the file's folder. */
BD_MUST_USE bd_status bd_config_read(bd_config *config, const char *path, bd_error *err);

/* A new config, of the same flags and what the file says now. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_config_reread(const bd_config *config, bd_config **out, bd_error *err);

/* Flags. They override the file, whichever comes first. */
BD_MUST_USE bd_status bd_config_set(bd_config *config, bd_key key, const char *value, bd_error *err);
BD_MUST_USE bd_status bd_config_assign(bd_config *config, const char *assignment, bd_error *err);

static inline uint64_t bd_config_number(const bd_config *config, bd_key key)
{
    return config->settings[key].number;
}

/* A duration, rounded up. */
static inline uint64_t bd_config_milliseconds(const bd_config *config, bd_key key)
{
    return (uint64_t)bd_ceil_div((int64_t)bd_config_number(config, key), BD_NS_PER_MS);
}

/* The path or name that a key holds, or NULL. */
static inline const char *bd_config_text(const bd_config *config, bd_key key)
{
    return config->settings[key].texts.count ? config->settings[key].texts.items[0] : NULL;
}

/* From the model's own section if that gives the key. */
uint64_t bd_config_model_number(const bd_config *config, const char *model, bd_key key);

/* The path or name that the model's own section gives the key, or NULL. It lasts as long as the config. */
const char *bd_config_model_text(const bd_config *config, const char *model, bd_key key);

/* What `precision` comes to for a model on a CPU. */
nd_precision bd_config_precision(const bd_config *config, const char *model);

/* Whether [engine]'s `precision` lets GPUs use TF32. They read it only at the start. */
bool bd_config_allows_tf32(const bd_config *config);

/* Whether a file or a flag gives the key a value, for all models or for this one. */
bool bd_config_gives(const bd_config *config, const char *model, bd_key key);

/* [batching], with the model's own section laid over it. */
bd_batch_policy bd_config_policy(const bd_config *config, const char *model);

/* For an error that a path or name leads to later: puts "FILE:LINE: KEY" before it, if settings[key] has that
 * item from the file. Returns its status. */
bd_status bd_config_locate(const bd_config *config, const bd_setting *settings, bd_key key, size_t item,
                           bd_error *err);

/* The order of a list does not count. */
bool bd_config_differs(const bd_config *a, const bd_config *b, bd_key key);

/* Whether a scan for models would go alike under both. */
bool bd_config_has_same_models(const bd_config *a, const bd_config *b);

/* Whether they differ in keys that are read only at the start. Lists those in keys[0..size). */
bool bd_config_needs_restart(const bd_config *running, const bd_config *fresh, char *keys, size_t size);

/* Changes with the settings that the model is loaded with. */
uint64_t bd_config_model_stamp(const bd_config *config, const char *model);
