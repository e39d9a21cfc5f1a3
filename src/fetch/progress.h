/* src/fetch/progress.h: shows how far downloads are: one bar for all of them on a terminal, and otherwise a
 * line in the log now and then. Safe from any thread. */
#pragma once

#include <stdint.h>

/* Begins with its first two fields. */
typedef struct bd_progress {
    const char *address, *file;
    int64_t done, size; /* a negative size is unknown */
    int64_t first_done;
    uint64_t begun_ns, logged_ns;
    struct bd_progress *next;
} bd_progress;

void bd_progress_begin(bd_progress *progress, int64_t done, int64_t size);
void bd_progress_note(bd_progress *progress, int64_t done, int64_t size);
void bd_progress_end(bd_progress *progress);

/* As the hub shows it: "90.9 MB". */
typedef struct bd_size_text {
    char text[24];
} bd_size_text;
bd_size_text bd_size_to_text(int64_t bytes);
