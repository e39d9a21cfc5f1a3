/* src/cli/top/scrape.h: reads the few series of /metrics that `batchd top` shows. */
#pragma once

#include "batching/stats.h"
#include "serving/format/bytes.h"

enum {
    BD_HISTORY = 12
};

/* One version of a model. All but `waiting` only grow, until the version is loaded again. */
typedef struct bd_model_metrics {
    char *name; /* NAME/VERSION */
    double answered, failed, rows, batches, waiting;
    size_t bucket_count;
    struct {
        double seconds, count; /* cumulative */
    } buckets[BD_TIME_BOUNDS + 1];
    double rates[BD_HISTORY], tails[BD_HISTORY]; /* the viewer's: requests a second and p99, oldest first */
} bd_model_metrics;

/* All zeros is empty. */
typedef struct bd_scrape {
    bd_model_metrics *readings;
    size_t count;
    double resident_bytes;
    bool is_ready;
} bd_scrape;

/* Overwrites the page. The caller releases *out whatever happens. */
BD_MUST_USE bd_status bd_scrape_read(bd_bytes *page, bd_scrape *out, bd_error *err);

/* NULL if there is none of that name. */
bd_model_metrics *bd_scrape_find(const bd_scrape *scrape, const char *name);

void bd_scrape_release(bd_scrape *scrape);
