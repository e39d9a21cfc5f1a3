/* src/cli/bench/traffic.h: sends requests over many connections, and tallies what comes back. */
#pragma once

#include "cli/bench/client.h"
#include "cli/bench/latency.h"

typedef struct bd_traffic {
    const bd_target *target;
    const bd_bytes *messages; /* whole HTTP requests, sent in turn */
    size_t message_count;
    uint64_t connections;
    double rate;                 /* arrivals a second; 0 has each connection send as soon as it is answered */
    uint64_t count, duration_ns; /* sending stops at the first of these; UINT64_MAX is no bound */
    uint64_t timeout_ns;         /* for a reply */
    const char *progress_label;
} bd_traffic;

enum {
    BD_HTTP_STATUSES = 1000
};

typedef struct bd_traffic_stats {
    uint64_t sent;
    uint64_t unsent; /* their time had come, but no connection came free before the end */
    uint64_t errors; /* got no reply */
    uint64_t statuses[BD_HTTP_STATUSES];
    double seconds;
    bd_latencies answered, refused;      /* 200s, and other replies; from the time at which each was due */
    char first_failure[BD_MESSAGE_SIZE]; /* may hold the server's bytes */
    bool is_cut_short;                   /* by SIGINT, or because the server is gone */
} bd_traffic_stats;

/* Returns when every request that was sent has ended. Fails only if it cannot start. */
BD_MUST_USE bd_status bd_traffic_run(const bd_traffic *traffic, bd_traffic_stats *stats, bd_error *err);

/* Both print the result. batch_size is the mean, in rows, or NaN if the server does not tell. */
void bd_report_table(const bd_traffic_stats *stats, double batch_size);
void bd_report_json(const bd_traffic_stats *stats, double batch_size);
