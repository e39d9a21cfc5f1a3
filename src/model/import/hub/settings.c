#include "model/import/hub/settings.h"

#include <float.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    LARGEST_SIZE = 1 << 24
};

void bd_hub_fail(bd_hub_settings *s, bd_status status, const char *format, ...)
{
    if (s->status != BD_OK)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(s->err->message, sizeof s->err->message, format, arguments);
    va_end(arguments);
    s->status = s->err->status = status;
}

static bd_quotation quote_value(const bd_hub_settings *s, const char *key)
{
    BD_AUTO_FREE char *text = cJSON_PrintUnformatted(bd_json_member(s->json, key));
    return bd_quote(bd_string(text ? text : "null"));
}

void bd_hub_refuse(bd_hub_settings *s, const char *key)
{
    bd_hub_fail(s, BD_UNSUPPORTED, "\"%s\" is %s, which batchd does not implement; " BD_EXPORT_ADVICE, key,
                quote_value(s, key).text);
}

void bd_hub_require(bd_hub_settings *s, const char *key, const char *implemented)
{
    if (bd_hub_has(s, key) && (!implemented || strcmp(quote_value(s, key).text, implemented) != 0))
        bd_hub_refuse(s, key);
}

/* NULL unless the key is there and its value fits. */
static const cJSON *checked(bd_hub_settings *s, const char *key, bool fits, const char *expected)
{
    if (bd_hub_has(s, key) && !fits)
        bd_hub_fail(s, BD_INVALID, "\"%s\" is %s; expected %s", key, quote_value(s, key).text, expected);
    return fits ? bd_json_member(s->json, key) : NULL;
}

int64_t bd_hub_whole(bd_hub_settings *s, const char *key, int64_t least, int64_t fallback)
{
    double value = cJSON_GetNumberValue(bd_json_member(s->json, key));
    char expected[64];
    snprintf(expected, sizeof expected, "a whole number from %" PRId64 " to %d", least, LARGEST_SIZE);
    bool fits = value >= (double)least && value <= LARGEST_SIZE && value == (double)(int64_t)value;
    return checked(s, key, fits, expected) ? (int64_t)value : fallback;
}

float bd_hub_number(bd_hub_settings *s, const char *key, float fallback)
{
    double value = cJSON_GetNumberValue(bd_json_member(s->json, key));
    return checked(s, key, value >= 0 && value <= FLT_MAX, "a number that is not negative") ? (float)value
                                                                                            : fallback;
}

bool bd_hub_flag(bd_hub_settings *s, const char *key, bool fallback)
{
    const cJSON *item = checked(s, key, cJSON_IsBool(bd_json_member(s->json, key)), "true or false");
    return item ? cJSON_IsTrue(item) : fallback;
}

const char *bd_hub_text(bd_hub_settings *s, const char *key, const char *fallback)
{
    const cJSON *item = checked(s, key, cJSON_IsString(bd_json_member(s->json, key)), "a string");
    return item ? item->valuestring : fallback;
}

bd_activation bd_hub_activation(bd_hub_settings *s, const char *key, bd_activation fallback)
{
    static const struct {
        const char *name;
        bd_activation activation;
    } known[] = {
        {"gelu", BD_GELU},
        {"gelu_python", BD_GELU},
        {"gelu_new", BD_GELU_TANH},
        {"gelu_fast", BD_GELU_TANH},
        {"gelu_accurate", BD_GELU_TANH},
        {"gelu_pytorch_tanh", BD_GELU_TANH},
        {"gelu_python_tanh", BD_GELU_TANH},
        {"quick_gelu", BD_QUICK_GELU},
        {"silu", BD_SILU},
        {"swish", BD_SILU},
        {"relu", BD_RELU},
        {"tanh", BD_TANH},
        {"linear", BD_NO_ACTIVATION},
    };
    const char *name = bd_hub_text(s, key, NULL);
    for (size_t i = 0; name && i < BD_COUNT(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].activation;
    if (name)
        bd_hub_refuse(s, key);
    return fallback;
}

void bd_hub_read_sizes(bd_hub_settings *s, bd_transformer *model)
{
    model->vocabulary = bd_hub_size(s, "vocab_size", model->vocabulary);
    model->width = bd_hub_size(s, "hidden_size", model->width);
    model->inner_width = bd_hub_size(s, "intermediate_size", model->inner_width);
    model->layer_count = bd_hub_size(s, "num_hidden_layers", model->layer_count);
    model->heads = bd_hub_size(s, "num_attention_heads", model->heads);
    model->positions = bd_hub_size(s, "max_position_embeddings", model->positions);
    model->padding_id =
        bd_hub_is_null(s, "pad_token_id") ? -1 : bd_hub_whole(s, "pad_token_id", -1, model->padding_id);
}

void bd_hub_read_layer_types(bd_hub_settings *s, bd_transformer *model)
{
    const cJSON *types = bd_json_member(s->json, "layer_types");
    bool fits = cJSON_IsArray(types) && cJSON_GetArraySize(types) >= model->layer_count;
    size_t layer = 0;
    BD_JSON_EACH (type, checked(s, "layer_types", fits, "a list with an entry for each layer")) {
        const char *name = cJSON_IsString(type) ? type->valuestring : "";
        if (!bd_is_listed(name, BD_NAMES("full_attention", "sliding_attention")))
            bd_hub_refuse(s, "layer_types");
        if (layer < BD_MOST_LAYERS)
            model->is_windowed[layer++] = strcmp(name, "sliding_attention") == 0;
    }
}

/* Reads one object of parameters over what *rotary holds. */
static void read_rope(bd_hub_settings *s, bd_rotary *rotary)
{
    const char *key = bd_hub_has(s, "rope_type") ? "rope_type" : "type";
    const char *type = bd_hub_text(s, key, "default");
    rotary->theta = bd_hub_number(s, "rope_theta", rotary->theta);
    bd_hub_require(s, "partial_rotary_factor", "1");
    if (strcmp(type, "default") == 0)
        return;
    if (!bd_is_listed(type, BD_NAMES("linear", "dynamic")))
        bd_hub_refuse(s, key);
    float factor = bd_hub_number(s, "factor", 0);
    checked(s, "factor", factor >= 1, "at least 1");
    if (factor == 0)
        bd_hub_fail(s, BD_INVALID, "a \"factor\" is missing");
    *(strcmp(type, "linear") == 0 ? &rotary->divisor : &rotary->growth) = factor;
}

static void read_rope_under(bd_hub_settings *s, const char *key, const char *layer_type, bd_rotary *rotary)
{
    const cJSON *object = checked(s, key, cJSON_IsObject(bd_json_member(s->json, key)), "an object");
    bool is_nested = bd_json_member(object, "full_attention") || bd_json_member(object, "sliding_attention");
    if (bd_json_first(object) && is_nested != (layer_type != NULL))
        bd_hub_refuse(s, key);
    if (s->status != BD_OK)
        return;
    bd_hub_settings inner = {layer_type ? bd_json_member(object, layer_type) : object, .err = s->err};
    read_rope(&inner, rotary);
    if (inner.status != BD_OK)
        s->status = bd_error_prefix(s->err, "in \"%s\"", key);
}

bd_rotary bd_hub_rotary(bd_hub_settings *s, const char *layer_type, bool takes_scaling, float theta,
                        int64_t positions)
{
    bd_rotary rotary = {theta, .trained = positions};
    bd_hub_require(s, "partial_rotary_factor", "1");
    /* Flat parameters give way to rope_scaling, while those of a layer's type are only amended by it. */
    if (layer_type || !bd_json_first(bd_json_member(s->json, "rope_scaling")))
        read_rope_under(s, "rope_parameters", layer_type, &rotary);
    if (takes_scaling)
        read_rope_under(s, "rope_scaling", NULL, &rotary);
    if (rotary.theta < 1)
        bd_hub_fail(s, BD_INVALID, "the rotary theta is %g; expected at least 1", (double)rotary.theta);
    return rotary;
}
