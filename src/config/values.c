/* Turns the text of a setting into its number. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/float_text.h"
#include "config/address.h"
#include "config/keys.h"
#include "core/simd/isa.h"

enum {
    MOST_GPUS = 1024
};

typedef struct unit {
    const char *name;
    double scale;
} unit;

static const unit no_units[] = {{"", 1}, {NULL}};
static const unit time_units[] = {{"ns", 1},   {"us", 1e3},   {"µs", 1e3},   {"ms", 1e6}, {"s", 1e9},
                                  {"m", 60e9}, {"min", 60e9}, {"h", 3600e9}, {NULL}};
static const unit size_units[] = {{"", 1},         {"B", 1},        {"KiB", 0x1p10}, {"MiB", 0x1p20},
                                  {"GiB", 0x1p30}, {"TiB", 0x1p40}, {"K", 0x1p10},   {"M", 0x1p20},
                                  {"G", 0x1p30},   {"Ki", 0x1p10},  {"Mi", 0x1p20},  {"Gi", 0x1p30},
                                  {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},     {NULL}};

static bool scale_number(const char *text, const unit *units, uint64_t *out)
{
    const char *end = text + strspn(text, "0123456789."), *name = end + strspn(end, " \t");
    double value;
    if (bd_parse_f64(text, end, &value) != end || (!*name && strchr(text, '.')))
        return false;
    while (units->name && strcasecmp(name, units->name) != 0)
        units++;
    if ((!units->name && (*name || value != 0)) || value * units->scale >= 0x1p62)
        return false;
    *out = (uint64_t)round(value * units->scale);
    return true;
}

static bd_status parse_amount(const bd_key_info *key, const char *text, uint64_t *out, bd_error *err)
{
    bool is_size = key->kind == BD_VALUE_SIZE, is_count = key->kind == BD_VALUE_COUNT;
    if (scale_number(text,
                     is_count  ? no_units
                     : is_size ? size_units
                               : time_units,
                     out) &&
        *out >= key->least && (!key->most || *out <= key->most))
        return BD_OK;

    char expected[96];
    if (is_count)
        snprintf(expected, sizeof expected, "a whole number from %" PRIu64 " to %" PRIu64, key->least,
                 key->most);
    else
        snprintf(expected, sizeof expected, "a %s%s with a unit, such as %s", is_size ? "size" : "duration",
                 key->least ? " above 0" : "", is_size ? "512KiB or 64MiB" : "500us, 20ms or 30s");
    return bd_fail(err, BD_INVALID, "expected %s%s%s, but got \"%s\"", key->zero_word ? key->zero_word : "",
                   key->zero_word ? " or " : "", expected, text);
}

static bd_status parse_choice(const char *const *choices, size_t count, const char *text, uint64_t *out,
                              bd_error *err)
{
    char list[256] = "";
    for (*out = 0; *out < count; ++*out) {
        if (strcasecmp(text, choices[*out]) == 0)
            return BD_OK;
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s",
                 !used              ? ""
                 : *out + 1 < count ? ", "
                                    : " or ",
                 choices[*out]);
    }
    return bd_fail(err, BD_INVALID, "expected %s, but got \"%s\"", list, text);
}

static bd_status parse_switch(const char *text, uint64_t *out, bd_error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    if (parse_choice(words, BD_COUNT(words), text, out, err) != BD_OK)
        return bd_fail(err, BD_INVALID, "expected true or false, but got \"%s\"", text);
    *out %= 2;
    return BD_OK;
}

static bd_status parse_device(const char *text, uint64_t *out, bd_error *err)
{
    static const char *const devices[] = {"auto", "cpu", "cuda"};
    if (strncasecmp(text, "cuda:", strlen("cuda:")) == 0 &&
        scale_number(text + strlen("cuda:"), no_units, out) && *out < MOST_GPUS) {
        *out += BD_CONFIG_DEVICE_CUDA;
        return BD_OK;
    }
    if (parse_choice(devices, BD_COUNT(devices), text, out, err) != BD_OK)
        return bd_fail(err, BD_INVALID, "expected auto, cpu, cuda or cuda:N, but got \"%s\"", text);
    return BD_OK;
}

static bd_status parse_permissions(const char *text, uint64_t *out, bd_error *err)
{
    *out = strtoull(text, NULL, 8);
    if (text[strspn(text, "01234567")] || *out < 0100 || *out > 0777)
        return bd_fail(err, BD_INVALID, "expected auto or three octal digits, such as 660, but got \"%s\"",
                       text);
    return BD_OK;
}

/* 0 is auto, and the others are one more than their nd_isa. */
static bd_status parse_isa(const char *text, uint64_t *out, bd_error *err)
{
    const char *names[1 + ND_ISA_COUNT] = {"auto"};
    for (nd_isa isa = 0; isa < ND_ISA_COUNT; isa++)
        names[1 + isa] = nd_isa_name(isa);
    return parse_choice(names, BD_COUNT(names), text, out, err);
}

/* The message leaves it out, as it may hold a password. */
static bd_status check_url(const char *text, bd_error *err)
{
    size_t scheme = strncasecmp(text, "http://", 7) == 0 ? 7 : strncasecmp(text, "https://", 8) == 0 ? 8 : 0;
    if (scheme && !strchr("/:", text[scheme]) && !strpbrk(text, " \t?#"))
        return BD_OK;
    return bd_fail(err, BD_INVALID, "expected a URL with no query, such as http://localhost:4318");
}

bd_status bd_value_parse(const bd_key_info *key, const char *text, uint64_t *out, bd_error *err)
{
    *out = 0;
    if (key->zero_word && strcasecmp(text, key->zero_word) == 0)
        return BD_OK;
    switch (key->kind) {
    case BD_VALUE_SWITCH:
        return parse_switch(text, out, err);
    case BD_VALUE_CHOICE:
        return parse_choice(key->choices, key->choice_count, text, out, err);
    case BD_VALUE_DEVICE:
        return parse_device(text, out, err);
    case BD_VALUE_ISA:
        return parse_isa(text, out, err);
    case BD_VALUE_PERMISSIONS:
        return parse_permissions(text, out, err);
    case BD_VALUE_ADDRESS:
        return bd_address_parse(text, &(bd_address){0}, err);
    case BD_VALUE_PATH:
        return *text ? BD_OK : bd_fail(err, BD_INVALID, "expected a path");
    case BD_VALUE_URL:
        return check_url(text, err);
    case BD_VALUE_NAME:
        return *text ? BD_OK : bd_fail(err, BD_INVALID, "expected a name");
    default:
        return parse_amount(key, text, out, err);
    }
}
