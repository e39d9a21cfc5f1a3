#include "batching/wait_list.h"

#include <utlist.h>

#include "base/util.h"

/* 0, which asks for no priority, wraps round to the last place. */
static uint64_t rank_of(const bd_request *request)
{
    return request->priority - 1;
}

/* One that runs again gets back its place by arrival. */
static bool goes_before(const bd_request *request, const bd_request *other)
{
    if (rank_of(request) != rank_of(other))
        return rank_of(request) < rank_of(other);
    const bd_queue_entry *own = &request->entry, *others = &other->entry;
    return own->reruns > 0 && (others->reruns == 0 || own->arrival_ns < others->arrival_ns);
}

static size_t need_of(const bd_request *request)
{
    return request->entry.awaits_clients ? 0 : bd_request_need(request);
}

static void note_need(bd_wait_list *list, const bd_request *request)
{
    size_t need = need_of(request);
    if (need > list->largest_need) {
        list->largest_need = need;
        list->largest_count = 0;
    }
    list->largest_count += need == list->largest_need;
}

static void forget_need(bd_wait_list *list, size_t need)
{
    if (need != list->largest_need || --list->largest_count > 0)
        return;
    list->largest_need = 0;
    for (const bd_request *other = list->first; other; other = other->entry.next)
        note_need(list, other);
}

/* Both lists are searched from the back, where a newcomer nearly always belongs. */

static void join_by_priority(bd_wait_list *list, bd_request *request)
{
    bd_request *ahead = list->first ? list->first->entry.prev : NULL;
    while (ahead && goes_before(request, ahead))
        ahead = ahead == list->first ? NULL : ahead->entry.prev;
    DL_APPEND_ELEM2(list->first, ahead, request, entry.prev, entry.next);
}

static void join_by_deadline(bd_wait_list *list, bd_request *request)
{
    bd_request *ahead = list->first_due ? list->first_due->entry.prev_due : NULL;
    while (ahead && ahead->entry.deadline_ns > request->entry.deadline_ns)
        ahead = ahead == list->first_due ? NULL : ahead->entry.prev_due;
    DL_APPEND_ELEM2(list->first_due, ahead, request, entry.prev_due, entry.next_due);
}

void bd_wait_list_join(bd_wait_list *list, bd_request *request)
{
    join_by_priority(list, request);
    if (request->entry.deadline_ns != BD_NEVER)
        join_by_deadline(list, request);
    request->entry.is_waiting = true;
    request->entry.awaits_clients = false;
    request->entry.blocked_at_ns = 0;
    list->fanout_member_count += request->fanout != NULL;
    bd_batch_cost_add(&list->cost, request);
    note_need(list, request);
}

void bd_wait_list_leave(bd_wait_list *list, bd_request *request)
{
    DL_DELETE2(list->first, request, entry.prev, entry.next);
    if (request->entry.deadline_ns != BD_NEVER)
        DL_DELETE2(list->first_due, request, entry.prev_due, entry.next_due);
    request->entry.is_waiting = false;
    list->fanout_member_count -= request->fanout != NULL;
    bd_batch_cost_remove(&list->cost, request);
    forget_need(list, need_of(request));
}

void bd_wait_list_set_awaits_clients(bd_wait_list *list, bd_request *request, bool awaits_clients)
{
    size_t before = need_of(request);
    request->entry.awaits_clients = awaits_clients;
    note_need(list, request);
    forget_need(list, before);
}

void bd_wait_list_set_deadline(bd_wait_list *list, bd_request *request, uint64_t deadline_ns)
{
    if (request->entry.deadline_ns != BD_NEVER)
        DL_DELETE2(list->first_due, request, entry.prev_due, entry.next_due);
    request->entry.deadline_ns = deadline_ns;
    join_by_deadline(list, request);
}

uint64_t bd_wait_list_first_deadline(const bd_wait_list *list)
{
    return list->first_due ? list->first_due->entry.deadline_ns : BD_NEVER;
}

uint64_t bd_wait_list_first_arrival(const bd_wait_list *list)
{
    uint64_t first_ns = BD_NEVER;
    for (const bd_request *request = list->first; request; request = request->entry.next)
        first_ns = BD_MIN(first_ns, request->entry.arrival_ns);
    return first_ns;
}
