/* src/server/metrics/exposition.h: the pieces of Prometheus's text format. */
#pragma once

#include "serving/format/bytes.h"
#include "serving/repository/repository.h"

typedef struct bd_metric {
    const char *name, *type, *help;
} bd_metric;

void bd_metrics_words(bd_bytes *out, const char *const *words);
#define BD_METRICS_WRITE(out, ...) bd_metrics_words((out), BD_NAMES(__VA_ARGS__))

/* The HELP and TYPE lines. */
void bd_metrics_family(bd_bytes *out, const bd_metric *f);

void bd_metrics_label_value(bd_bytes *out, const char *text);

/* A series' name and its `model` label, up to the closing quote. */
void bd_metrics_model_label(bd_bytes *out, const char *name, const bd_entry *entry);

/* The value, which ends the line. */
void bd_metrics_count(bd_bytes *out, uint64_t count);
