#include "cli/top/scrape.h"

#include <stdio.h>

#include "base/util.h"

typedef struct sample {
    const char *metric, *model, *version, *bound, *state;
    double value;
} sample;

/* Unescapes a label's value in place, and moves *cursor past its closing quote. */
static const char *read_quoted(char **cursor)
{
    char *start = *cursor, *from = start, *to = start;
    for (; *from && *from != '"'; from++) {
        bool is_escaped = *from == '\\' && from[1];
        from += is_escaped;
        *to++ = (char)(is_escaped && *from == 'n' ? '\n' : *from);
    }
    *cursor = from + (*from != '\0');
    *to = '\0';
    return start;
}

static sample read_sample(char *line)
{
    sample s = {.metric = line};
    char *at = line + strcspn(line, "{ ");
    for (char *equals; (*at == '{' || *at == ',') && (equals = strstr(at, "=\""));) {
        const char *label = at + 1;
        *at = *equals = '\0';
        at = equals + 2;
        const char *value = read_quoted(&at);
        if (strcmp(label, "model") == 0)
            s.model = value;
        else if (strcmp(label, "version") == 0)
            s.version = value;
        else if (strcmp(label, "le") == 0)
            s.bound = value;
        else if (strcmp(label, "state") == 0)
            s.state = value;
    }
    if (*at)
        *at++ = '\0';
    s.value = strtod(at, NULL);
    return s;
}

bd_model_metrics *bd_scrape_find(const bd_scrape *scrape, const char *name, size_t likely)
{
    for (size_t i = likely; i < likely + scrape->count; i++)
        if (strcmp(scrape->readings[i % scrape->count].name, name) == 0)
            return &scrape->readings[i % scrape->count];
    return NULL;
}

/* NULL if there is no memory. */
static bd_model_metrics *reading_of(bd_scrape *scrape, const sample *s)
{
    char *name;
    if (asprintf(&name, "%s/%s", s->model, s->version) < 0)
        return NULL;
    bd_model_metrics *found = bd_scrape_find(scrape, name, scrape->last_read);
    bd_model_metrics *grown = found ? NULL : reallocarray(scrape->readings, scrape->count + 1, sizeof *grown);
    if (!grown) {
        free(name);
        return found;
    }
    scrape->readings = grown;
    grown[scrape->count] = (bd_model_metrics){.name = name};
    return &grown[scrape->count++];
}

static void add_sample(bd_model_metrics *reading, const sample *s)
{
    const struct {
        const char *metric;
        double *field;
    } fields[] = {
        {"nv_inference_request_success", &reading->answered},
        {"nv_inference_request_failure", &reading->failed},
        {"nv_inference_count", &reading->rows},
        {"nv_inference_exec_count", &reading->batches},
        {"nv_inference_pending_request_count", &reading->waiting},
    };
    for (size_t i = 0; i < BD_COUNT(fields); i++)
        if (strcmp(s->metric, fields[i].metric) == 0)
            *fields[i].field += s->value;
    if (strcmp(s->metric, "batchd_request_duration_seconds_bucket") == 0 && s->bound &&
        reading->bucket_count < BD_COUNT(reading->buckets)) {
        reading->buckets[reading->bucket_count].seconds = strtod(s->bound, NULL);
        reading->buckets[reading->bucket_count++].count = s->value;
    }
}

static void add_server_sample(bd_scrape *scrape, const sample *s)
{
    const struct {
        const char *metric;
        double *field;
    } fields[] = {
        {"process_resident_memory_bytes", &scrape->resident_bytes},
        {"batchd_model_memory_bytes", &scrape->model_bytes},
        {"batchd_model_memory_limit_bytes", &scrape->model_byte_limit},
        {"batchd_model_evictions_total", &scrape->evictions},
        {"batchd_load_waiting_requests", &scrape->load_waiting},
    };
    for (size_t i = 0; i < BD_COUNT(fields); i++)
        if (strcmp(s->metric, fields[i].metric) == 0)
            *fields[i].field = s->value;
    if (strcmp(s->metric, "batchd_ready") == 0)
        scrape->is_ready = s->value != 0;
    if (!s->state || s->value == 0)
        return;
    if (strcmp(s->metric, "batchd_models") == 0)
        bd_bytes_format(&scrape->states, "%s%.0f %s", scrape->states.size ? ", " : "", s->value, s->state);
    if (s->model && (strcmp(s->state, "loading") == 0 || strcmp(s->state, "failed") == 0)) {
        bd_bytes_add(&scrape->notable, s->model, strlen(s->model) + 1);
        bd_bytes_add(&scrape->notable, s->state, strlen(s->state) + 1);
    }
}

bd_status bd_scrape_read(bd_bytes *page, bd_scrape *out, bd_error *err)
{
    *out = (bd_scrape){0};
    bd_bytes_add(page, "", 1);
    if (page->has_failed)
        return bd_no_memory(err);
    for (char *rest = page->data, *line; (line = strsep(&rest, "\n"));) {
        sample s = read_sample(line);
        if (!s.model || !s.version) {
            add_server_sample(out, &s);
            continue;
        }
        bd_model_metrics *reading = reading_of(out, &s);
        if (!reading)
            return bd_no_memory(err);
        add_sample(reading, &s);
        out->last_read = (size_t)(reading - out->readings);
    }
    bd_bytes_add(&out->states, "", 1);
    return out->states.has_failed || out->notable.has_failed ? bd_no_memory(err) : BD_OK;
}

void bd_scrape_release(bd_scrape *scrape)
{
    for (size_t i = 0; i < scrape->count; i++)
        free(scrape->readings[i].name);
    free(scrape->readings);
    bd_bytes_release(&scrape->states);
    bd_bytes_release(&scrape->notable);
    *scrape = (bd_scrape){0};
}
