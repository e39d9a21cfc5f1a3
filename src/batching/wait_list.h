/* src/batching/wait_list.h: the requests that wait for one model, in the order that they will run and in
 * the order that they expire. The caller locks. */
#pragma once

#include "base/clock.h"
#include "batching/batch_cost.h"
#include "batching/flows.h"

/* Empty when it is all zeros but for `flows`. */
typedef struct bd_wait_list {
    bd_request *first; /* in the order that they joined */
    bd_flows flows;
    bd_heap due; /* by deadline; those with none are left out */
    bd_batch_cost cost;
    /* The greatest bd_request_need of those that await no clients, and how many have it. */
    size_t largest_need, largest_count;
} bd_wait_list;

/* The entry's ticket, times, rows and bytes must be set. Leaving charges the request's flow `work`. */
void bd_wait_list_join(bd_wait_list *list, bd_request *request);
void bd_wait_list_leave(bd_wait_list *list, bd_request *request, double work);

/* For a request in the list. */
void bd_wait_list_set_awaits_clients(bd_wait_list *list, bd_request *request, bool awaits_clients);
void bd_wait_list_set_deadline(bd_wait_list *list, bd_request *request, uint64_t deadline_ns);

/* Both are BD_NEVER if there is none. The second walks the whole list. */
uint64_t bd_wait_list_first_deadline(const bd_wait_list *list);
uint64_t bd_wait_list_first_arrival(const bd_wait_list *list);
