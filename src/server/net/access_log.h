/* src/server/net/access_log.h: a line on standard output for each request. For one thread. */
#pragma once

#include <uv.h>

#include "server/codec/bytes.h"

/* Begins as all zeros. Whoever closes the loop closes `retry`. */
typedef struct bd_access_log {
    size_t size, dropped_lines;
    bool has_warned;
    uv_timer_t retry;
    char lines[1 << 20]; /* only a reader that falls behind makes it touch much of this */
} bd_access_log;

/* What is gathered while a request lasts. All zeros is one that will get no line. */
typedef struct bd_access_entry {
    uint64_t start_ns;
    bool is_json;
    const char *method;
    bd_bytes path, model;
    uint64_t received, sent; /* bytes of bodies or messages */
} bd_access_entry;

void bd_access_entry_begin(bd_access_entry *entry, bool is_json);

/* Sets entry->path or entry->model, unless it is set, to as much of a client's text as a line shows. */
void bd_access_entry_note(const bd_access_entry *entry, bd_bytes *field, nd_string text);

/* Adds the entry's line, or drops it if the reader is too far behind. Leaves the entry all zeros. */
void bd_access_log_add(bd_access_log *log, uv_loop_t *loop, bd_access_entry *entry, const char *client,
                       const char *protocol, int status);

/* Writes the lines that the reader takes within that time. If some are left, the loop soon wakes again. */
void bd_access_log_flush(bd_access_log *log, uint64_t milliseconds);
