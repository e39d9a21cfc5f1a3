#include "server/codec/profile.h"

#include "config/keys.h"
#include "server/codec/document.h"

/* A uint64_t within a struct, under its own name. A list of them ends with a NULL key. */
typedef struct counter {
    const char *key;
    size_t offset;
} counter;

/* clang-format off */
#define TALLY(field) {#field, offsetof(nd_tally, field)}
#define MEMORY(field) {#field, offsetof(nd_allocator_stats, field)}
/* clang-format on */

static const struct format {
    const char *key, *labels[ND_MAX_LABELS];
    counter counters[6];
} formats[ND_TABLE_COUNT] = {
    [ND_BY_FAMILY] = {"families", {"family"}, {TALLY(calls), TALLY(ns)}},
    [ND_BY_OP] = {"ops", {"family", "op"}, {TALLY(calls), TALLY(ns), TALLY(slow_calls), TALLY(longest_ns)}},
    [ND_BY_PAIR] = {"pairs", {"first", "second"}, {TALLY(calls), TALLY(in_place)}},
    [ND_BY_SITE] = {"sites",
                    {"model", "node", "op"},
                    {TALLY(calls), TALLY(ns), TALLY(runs), TALLY(members), TALLY(flops)}},
    [ND_BY_PENALTY] = {"penalties", {"cause", "model", "node", "op"}, {TALLY(calls), TALLY(ns)}},
    [ND_BY_ORDER] = {"orders", {"orders"}, {TALLY(calls), TALLY(ns)}},
};

static const counter allocator_counters[] = {
    MEMORY(hits), MEMORY(misses), MEMORY(live_bytes), MEMORY(live_blocks), MEMORY(cached_bytes), {NULL},
};

static void add_counters(const bd_document *object, const counter *counters, const void *from)
{
    for (const counter *each = counters; each->key; each++)
        bd_document_unsigned(object, each->key, *(const uint64_t *)((const char *)from + each->offset));
}

bd_status bd_profile_write(const nd_profile *profile, bd_bytes *out, bd_error *err)
{
    bd_document root = bd_document_object(BD_DOCUMENT(out, NULL), NULL);
    bd_document_text(&root, "mode", nd_profiler_mode_names[profile->mode]);
    bd_document_unsigned(&root, "invocations", profile->invocations);
    for (nd_table table = 0; table < ND_TABLE_COUNT; table++) {
        const struct format *format = &formats[table];
        bd_document list = bd_document_list(&root, format->key);
        for (size_t i = 0; i < profile->tables[table].count; i++) {
            const nd_tally *row = &profile->tables[table].rows[i];
            bd_document item = bd_document_object(&list, NULL);
            for (int label = 0; label < ND_MAX_LABELS && format->labels[label]; label++)
                bd_document_text(&item, format->labels[label], row->labels[label]);
            add_counters(&item, format->counters, row);
            bd_document_close(&item);
        }
        bd_document_close(&list);
    }
    bd_document allocator = bd_document_object(&root, "allocator");
    add_counters(&allocator, allocator_counters, &profile->allocator);
    bd_document_close(&allocator);
    return bd_document_finish(&root, err);
}

/* What is missing, or is no count, reads as 0. */
static uint64_t read_count(const cJSON *object, const char *key)
{
    double value = cJSON_GetNumberValue(bd_json_member(object, key));
    return value >= 0 && value < 0x1p64 ? (uint64_t)value : 0;
}

static void read_counters(const cJSON *object, const counter *counters, void *into)
{
    for (const counter *each = counters; each->key; each++)
        *(uint64_t *)((char *)into + each->offset) = read_count(object, each->key);
}

bd_status bd_profile_read(const bd_bytes *json, nd_profile *out, bd_error *err)
{
    BD_AUTO(cJSON) root = cJSON_ParseWithLength(json->data, json->size);
    const char *mode = cJSON_GetStringValue(bd_json_member(root, "mode"));
    if (!mode)
        return bd_fail(err, BD_INVALID, "expected a profile: a JSON object with a \"mode\"");
    BD_TRY(bd_profile_parse_mode(mode, &out->mode, err));
    out->invocations = read_count(root, "invocations");
    read_counters(bd_json_member(root, "allocator"), allocator_counters, &out->allocator);
    for (nd_table table = 0; table < ND_TABLE_COUNT; table++) {
        const struct format *format = &formats[table];
        BD_JSON_EACH (item, bd_json_member(root, format->key)) {
            nd_tally row = {0};
            for (int label = 0; label < ND_MAX_LABELS && format->labels[label]; label++)
                row.labels[label] = cJSON_GetStringValue(bd_json_member(item, format->labels[label]));
            read_counters(item, format->counters, &row);
            BD_TRY(nd_profile_append(out, table, &row, err));
        }
    }
    return BD_OK;
}

bd_status bd_profile_parse_mode(const char *text, nd_profiler_mode *out, bd_error *err)
{
    static const bd_key_info modes = {
        .kind = BD_VALUE_CHOICE, .choices = nd_profiler_mode_names, .choice_count = ND_PROFILER_MODE_COUNT};
    uint64_t mode;
    if (bd_value_parse(&modes, text, &mode, err) != BD_OK)
        return bd_error_prefix(err, "\"mode\"");
    *out = (nd_profiler_mode)mode;
    return BD_OK;
}
