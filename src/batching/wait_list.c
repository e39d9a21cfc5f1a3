#include "batching/wait_list.h"

#include <utlist.h>

#include "base/util.h"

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

void bd_wait_list_join(bd_wait_list *list, bd_request *request)
{
    DL_APPEND2(list->first, request, entry.prev, entry.next);
    bd_flows_join(&list->flows, request);
    if (request->entry.deadline_ns != BD_NEVER)
        bd_wait_list_set_deadline(list, request, request->entry.deadline_ns);
    request->entry.is_waiting = true;
    request->entry.awaits_clients = false;
    request->entry.blocked_at_ns = 0;
    bd_batch_cost_add(&list->cost, request);
    note_need(list, request);
}

void bd_wait_list_leave(bd_wait_list *list, bd_request *request, double work)
{
    DL_DELETE2(list->first, request, entry.prev, entry.next);
    bd_flows_leave(&list->flows, request, work);
    bd_heap_remove(&list->due, &request->entry.due);
    request->entry.is_waiting = false;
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
    request->entry.deadline_ns = deadline_ns;
    bd_heap_set(&list->due, &request->entry.due, (bd_heap_key){deadline_ns});
}

uint64_t bd_wait_list_first_deadline(const bd_wait_list *list)
{
    return list->due.first ? list->due.first->key.rank : BD_NEVER;
}

uint64_t bd_wait_list_first_arrival(const bd_wait_list *list)
{
    uint64_t first_ns = BD_NEVER;
    for (const bd_request *request = list->first; request; request = request->entry.next)
        first_ns = BD_MIN(first_ns, request->entry.arrival_ns);
    return first_ns;
}
