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
    size_t count, last_read;
    bd_bytes states;  /* "3 loaded, 1 failed", of the states that any model has */
    bd_bytes notable; /* NAME and STATE, each with its zero, of the models that are loading or have failed */
    double resident_bytes, model_bytes, model_byte_limit, evictions, load_waiting;
    bool is_ready;
} bd_scrape;

/* Overwrites the page. The caller releases *out whatever happens. */
BD_MUST_USE bd_status bd_scrape_read(bd_bytes *page, bd_scrape *out, bd_error *err);

/* NULL if there is none of that name. It looks from `likely` on, as a server lists its models in one order.
 */
bd_model_metrics *bd_scrape_find(const bd_scrape *scrape, const char *name, size_t likely);

void bd_scrape_release(bd_scrape *scrape);
