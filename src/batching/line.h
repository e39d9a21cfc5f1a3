/* src/batching/line.h: the requests that wait for one model, in the order that they will run and in
 * the order that they expire. The caller locks. */
#pragma once

#include "batching/load.h"

#define BD_NEVER UINT64_MAX

/* All zeros is empty. */
typedef struct bd_line {
    bd_request *first;     /* by priority, then by arrival */
    bd_request *first_due; /* by deadline; those with none are left out */
    size_t grouped_count;  /* members of groups */
    bd_load load;
    /* The greatest bd_request_need of those that await no clients, and how many have it. */
    size_t largest_need, largest_count;
} bd_line;

/* The ticket's times, rows and bytes must be set. */
void bd_line_join(bd_line *line, bd_request *request);
void bd_line_leave(bd_line *line, bd_request *request);

/* Both change the ticket of a request in the line. */
void bd_line_set_awaits_clients(bd_line *line, bd_request *request, bool awaits_clients);
void bd_line_set_deadline(bd_line *line, bd_request *request, uint64_t deadline_ns);

/* Both are BD_NEVER if there is none. The second walks the whole line. */
uint64_t bd_line_first_deadline(const bd_line *line);
uint64_t bd_line_first_arrival(const bd_line *line);
