#include "server/metrics/exposition.h"

void bd_metrics_words(bd_bytes *out, const char *const *words)
{
    for (; *words; words++)
        bd_bytes_text(out, *words);
}

void bd_metrics_family(bd_bytes *out, const bd_metric *f)
{
    BD_METRICS_WRITE(out, "# HELP ", f->name, " ", f->help, "\n# TYPE ", f->name, " ", f->type, "\n");
}

/* One byte that is not UTF-8 would make Prometheus drop the whole page. */
void bd_metrics_label_value(bd_bytes *out, const char *text)
{
    for (const char *end = strchr(text, '\0'); text < end;) {
        size_t length = bd_utf8_length(text, (size_t)(end - text));
        if (*text == '"' || *text == '\\')
            bd_bytes_text(out, "\\");
        if (length == 0 || *text == '\n')
            bd_bytes_text(out, length ? "\\n" : "\uFFFD");
        else
            bd_bytes_add(out, text, length);
        text += BD_MAX(length, 1);
    }
}

void bd_metrics_model_label(bd_bytes *out, const char *name, const bd_entry *entry)
{
    BD_METRICS_WRITE(out, name, "{model=\"");
    bd_metrics_label_value(out, entry->name);
}

void bd_metrics_count(bd_bytes *out, uint64_t count)
{
    bd_bytes_unsigned(out, count);
    bd_bytes_text(out, "\n");
}
