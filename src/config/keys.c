#include "config/keys.h"

#include <ctype.h>
#include <string.h>

#include "core/profiler/record.h"

enum {
    LONGEST_NAME = 32
};

/* In the order of bd_log_level and bd_batch_mode. */
static const char *const levels[] = {"error", "warning", "info", "debug"};
static const char *const modes[] = {"batched", "sequential", "inplace"};

/* In the order of their values in config.h. */
static const char *const controls[] = {"all", "explicit", "on_demand"};
static const char *const log_formats[] = {"none", "text", "json"};
static const char *const precisions[] = {"fp32", "tf32", "bf16", "int16"};
static const char *const poolings[] = {"auto", "mean", "cls", "max", "last", "splade"};

const char *const bd_section_names[BD_SECTION_COUNT] = {"server", "batching", "engine", "model"};

#define SERVER(name, kind) BD_SECTION_SERVER, name, BD_VALUE_##kind
#define BATCHING(name, kind) BD_SECTION_BATCHING, name, BD_VALUE_##kind
#define ENGINE(name, kind) BD_SECTION_ENGINE, name, BD_VALUE_##kind
#define MODEL(name, kind) BD_SECTION_MODEL, name, BD_VALUE_##kind
#define CHOICES(names) .choices = (names), .choice_count = BD_COUNT(names)

const bd_key_info bd_keys[BD_KEY_COUNT] = {
    [BD_KEY_LISTEN] = {SERVER("listen", ADDRESS), .is_repeatable = true, .needs_restart = true},
    [BD_KEY_MODELS] = {SERVER("models", PATH), .is_repeatable = true},
    [BD_KEY_THREADS] = {SERVER("threads", COUNT), "auto", "auto", 1, 1024, .needs_restart = true},
    [BD_KEY_LOOPS] = {SERVER("loops", COUNT), "auto", "auto", 1, 256, .needs_restart = true},
    [BD_KEY_LOG_LEVEL] = {SERVER("log_level", CHOICE), "info", CHOICES(levels)},
    [BD_KEY_MAX_REQUEST_SIZE] = {SERVER("max_request_size", SIZE), "64MiB", .least = 1},
    [BD_KEY_MAX_MEMORY] = {SERVER("max_memory", SIZE), "auto", "auto", 1},
    [BD_KEY_MAX_CONNECTIONS] = {SERVER("max_connections", COUNT), "auto", "auto", 1, INT32_MAX},
    [BD_KEY_CLIENT_TIMEOUT] = {SERVER("client_timeout", DURATION), "30s", .least = 1},
    [BD_KEY_IDLE_TIMEOUT] = {SERVER("idle_timeout", DURATION), "1h", "none"},
    [BD_KEY_STRICT_READINESS] = {SERVER("strict_readiness", SWITCH), "true"},
    [BD_KEY_SHUTDOWN_DELAY] = {SERVER("shutdown_delay", DURATION), "0"},
    [BD_KEY_SHUTDOWN_TIMEOUT] = {SERVER("shutdown_timeout", DURATION), "30s"},
    [BD_KEY_ALLOW_CONTROL] = {SERVER("allow_control", SWITCH), "false"},
    [BD_KEY_ALLOW_SHARED_MEMORY] = {SERVER("allow_shared_memory", SWITCH), "false", .needs_restart = true},
    [BD_KEY_MODEL_CONTROL] = {SERVER("model_control", CHOICE), "all", CHOICES(controls)},
    [BD_KEY_STARTUP_MODEL] = {SERVER("startup_model", NAME), .is_repeatable = true},
    [BD_KEY_MAX_MODEL_MEMORY] = {SERVER("max_model_memory", SIZE), "auto", "auto", 1},
    [BD_KEY_MODEL_IDLE_TIMEOUT] = {SERVER("model_idle_timeout", DURATION), "none", "none"},
    [BD_KEY_POLL_INTERVAL] = {SERVER("poll_interval", DURATION), "none", "none"},
    [BD_KEY_API_KEY_FILE] = {SERVER("api_key_file", PATH)},
    [BD_KEY_TLS_CERTIFICATE] = {SERVER("tls_certificate", PATH)},
    [BD_KEY_TLS_KEY] = {SERVER("tls_key", PATH)},
    [BD_KEY_ACCESS_LOG] = {SERVER("access_log", CHOICE), "none", CHOICES(log_formats)},
    [BD_KEY_SOCKET_MODE] = {SERVER("socket_mode", PERMISSIONS), "auto", "auto", .needs_restart = true},
    [BD_KEY_SOCKET_GROUP] = {SERVER("socket_group", NAME), .needs_restart = true},
    [BD_KEY_MAX_TEXTS] = {SERVER("max_texts", COUNT), "2048", .least = 1, .most = INT32_MAX},
    [BD_KEY_OTLP_ENDPOINT] = {SERVER("otlp_endpoint", URL), .needs_restart = true},
    [BD_KEY_MODE] = {BATCHING("mode", CHOICE), "batched", CHOICES(modes)},
    [BD_KEY_MAX_BATCH_SIZE] = {BATCHING("max_batch_size", COUNT), "auto", "auto", 1, INT32_MAX},
    [BD_KEY_MAX_DELAY] = {BATCHING("max_delay", DURATION), "0"},
    [BD_KEY_QUEUE_LIMIT] = {BATCHING("queue_limit", COUNT), "1024", .least = 1, .most = INT32_MAX},
    [BD_KEY_TIMEOUT] = {BATCHING("timeout", DURATION), "none", "none"},
    [BD_KEY_MAX_SEQUENCES] = {BATCHING("max_sequences", COUNT), "auto", "auto", 1, INT32_MAX},
    [BD_KEY_DEVICE] = {ENGINE("device", DEVICE), "cpu", .is_per_model = true},
    [BD_KEY_PRECISION] = {ENGINE("precision", CHOICE), "fp32", CHOICES(precisions), .is_per_model = true},
    [BD_KEY_ISA] = {ENGINE("isa", ISA), "auto", "auto", .needs_restart = true},
    [BD_KEY_ALLOCATION] = {ENGINE("allocation", CHOICE), "cache_all", CHOICES(nd_allocation_names)},
    [BD_KEY_PROFILER] = {ENGINE("profiler", CHOICE), "disabled", CHOICES(nd_profiler_mode_names)},
    [BD_KEY_DEBUG] = {ENGINE("debug", SWITCH), "false", .needs_restart = true},
    [BD_KEY_VERBOSE] = {ENGINE("verbose", SWITCH), "false", .needs_restart = true},
    [BD_KEY_PATH] = {MODEL("path", PATH)},
    [BD_KEY_POOLING] = {MODEL("pooling", CHOICE), "auto", CHOICES(poolings)},
    [BD_KEY_NORMALIZE] = {MODEL("normalize", SWITCH), "true"},
    [BD_KEY_MAX_LENGTH] = {MODEL("max_length", COUNT), "auto", "auto", 1, INT32_MAX},
    [BD_KEY_PROMPT_NAME] = {MODEL("prompt_name", NAME)},
    [BD_KEY_RESPONSE_CACHE] = {MODEL("response_cache", SIZE), "0"},
};

/* Levenshtein's, over the first LONGEST_NAME characters of `typed`. */
static size_t edit_distance(const char *typed, const char *known)
{
    size_t row[LONGEST_NAME + 1], size = strnlen(typed, LONGEST_NAME);
    for (size_t i = 0; i <= size; i++)
        row[i] = i;
    for (; *known; known++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= size; i++) {
            size_t replaced = diagonal + (tolower((unsigned char)typed[i - 1]) != *known);
            diagonal = row[i];
            row[i] = BD_MIN(replaced, BD_MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[size];
}

/* A name cut short or run on, like tls_cert or timeout_ms, counts as no worse than two slips. */
static size_t name_distance(const char *typed, const char *known)
{
    size_t distance = edit_distance(typed, known), shorter = BD_MIN(strlen(typed), strlen(known));
    return shorter > strlen("mode") && strncasecmp(typed, known, shorter) == 0 ? BD_MIN(distance, 2)
                                                                               : distance;
}

bd_status bd_section_find(const char *name, bd_section *out, bd_error *err)
{
    for (*out = 0; *out < BD_SECTION_COUNT; ++*out)
        if (strcasecmp(name, bd_section_names[*out]) == 0)
            return BD_OK;
    return bd_fail(err, BD_INVALID,
                   "unknown section \"%.100s\"; the sections are server, batching, engine and model NAME",
                   name);
}

bool bd_key_belongs_in(const bd_key_info *key, bd_section section)
{
    return key->section == section ||
           (section == BD_SECTION_MODEL && (key->section == BD_SECTION_BATCHING || key->is_per_model));
}

bd_status bd_key_find(bd_section section, const char *name, bd_key *out, bd_error *err)
{
    size_t least = SIZE_MAX;
    for (bd_key key = 0; key < BD_KEY_COUNT; key++) {
        /* Of two that are as near, the one of this section wins. */
        size_t distance =
            2 * name_distance(name, bd_keys[key].name) + !bd_key_belongs_in(&bd_keys[key], section);
        if (distance < least) {
            least = distance;
            *out = key;
        }
    }
    const bd_key_info *nearest = &bd_keys[*out];
    if (least == 0)
        return BD_OK;
    if (bd_key_belongs_in(nearest, section))
        return bd_fail(err, BD_INVALID, "unknown key; did you mean %s?", nearest->name);
    return bd_fail(err, BD_INVALID, "unknown key in [%s]; did you mean %s in [%s]?",
                   bd_section_names[section], nearest->name, bd_section_names[nearest->section]);
}
