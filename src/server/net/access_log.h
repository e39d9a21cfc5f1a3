/* src/server/net/access_log.h: a line on standard output for each request. */
#pragma once

#include "serving/format/bytes.h"

/* What is gathered while a request lasts. All zeros is one that will get no line. */
typedef struct bd_access_entry {
    uint64_t start_ns;
    bool is_json;
    const char *method;
    bd_bytes path, model;
    uint64_t received, sent; /* bytes of bodies or messages */
} bd_access_entry;

/* Makes sure that no line will wait for a stalled reader. Any thread. */
BD_MUST_USE bd_status bd_access_log_start(bd_error *err);

/* Sets entry->path or entry->model, unless it is set, to as much of a client's text as a line shows. */
void bd_access_entry_note(const bd_access_entry *entry, bd_bytes *field, nd_string text);

/* Adds the entry's line, or drops it if the reader is too far behind. Leaves the entry all zeros. */
void bd_access_log_add(bd_access_entry *entry, const char *client, const char *protocol, int status);

/* Has the lines that were added written soon. It costs next to nothing if there are none. */
void bd_access_log_flush(void);
