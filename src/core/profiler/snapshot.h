/* src/core/profiler/snapshot.h: the profiler's figures, and the dashboard that shows them. */
#pragma once

#include <stdio.h>

#include "core/memory/allocator.h"
#include "core/profiler/record.h"

/* What figures are kept by. Each comment gives the labels of a tally, and what it counts. */
typedef enum nd_table {
    ND_BY_FAMILY,  /* family: calls, ns */
    ND_BY_OP,      /* family, op: calls, ns, slow_calls, longest_ns */
    ND_BY_PAIR,    /* first op, second op: calls, in_place */
    ND_BY_SITE,    /* model, node, op: calls, ns, runs, members, flops */
    ND_BY_PENALTY, /* cause, model, node, op: calls, ns. Outside a site, model and node are "". */
    ND_BY_ORDER,   /* order string of a product: calls, ns */
    ND_TABLE_COUNT,
} nd_table;

enum {
    ND_MAX_LABELS = 4,
    ND_SLOW_NS = 100000,
};

typedef struct nd_tally {
    const char *labels[ND_MAX_LABELS]; /* "" past the table's last */
    uint64_t calls, ns;
    uint64_t slow_calls, longest_ns; /* slow is over ND_SLOW_NS */
    uint64_t in_place;               /* calls in which the second op overwrote the first one's output */
    uint64_t runs, members;          /* how often a batch came by, and the requests in them all */
    uint64_t flops;
} nd_tally;

/* All zeros is an empty profile. */
typedef struct nd_profile {
    nd_profiler_mode mode;
    uint64_t invocations;
    struct nd_tallies {
        nd_tally *rows; /* by time, then by calls, highest first */
        size_t count;
    } tables[ND_TABLE_COUNT];
    nd_allocator_stats allocator;
} nd_profile;

/* Takes a consistent copy of the figures. The caller releases *out, on failure too. */
BD_MUST_USE bd_status nd_profile_take(nd_profile *out, bd_error *err);

/* Appends a copy of `row`, labels included; a NULL label counts as "". */
BD_MUST_USE bd_status nd_profile_append(nd_profile *profile, nd_table table, const nd_tally *row,
                                        bd_error *err);

void nd_profile_release(nd_profile *profile);

/* `ND_AUTO_PROFILE profile = {0};` is released when it leaves scope. */
#define ND_AUTO_PROFILE __attribute__((cleanup(nd_profile_release))) nd_profile

/* Writes the dashboard, with no more than `most_rows` rows in a table. Labels are made safe for a terminal.
 */
void nd_profile_print(const nd_profile *profile, size_t most_rows, FILE *file);
