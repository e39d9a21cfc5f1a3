/* src/server/net/access_log.h: a line on standard output for each request. For one thread. */
#pragma once

#include <limits.h>

#include "server/codec/bytes.h"

/* Begins as all zeros. A write of PIPE_BUF bytes is never mixed with the other log's, even in one pipe. */
typedef struct bd_access_log {
    char lines[PIPE_BUF];
    size_t size;
    bool has_warned;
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

/* Adds the entry's line, and leaves the entry all zeros. */
void bd_access_log_add(bd_access_log *log, bd_access_entry *entry, const char *client, const char *protocol,
                       int status);

/* Writes the lines that have been added. */
void bd_access_log_flush(bd_access_log *log);
