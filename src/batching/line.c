#include "batching/line.h"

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
    const bd_ticket *own = &request->ticket, *others = &other->ticket;
    return own->reruns > 0 && (others->reruns == 0 || own->arrival_ns < others->arrival_ns);
}

static size_t need_of(const bd_request *request)
{
    return request->ticket.awaits_clients ? 0 : bd_request_need(request);
}

static void note_need(bd_line *line, const bd_request *request)
{
    size_t need = need_of(request);
    if (need > line->largest_need) {
        line->largest_need = need;
        line->largest_count = 0;
    }
    line->largest_count += need == line->largest_need;
}

static void forget_need(bd_line *line, size_t need)
{
    if (need != line->largest_need || --line->largest_count > 0)
        return;
    line->largest_need = 0;
    for (const bd_request *other = line->first; other; other = other->ticket.next)
        note_need(line, other);
}

/* Both lists are searched from the back, where a newcomer nearly always belongs. */

static void join_by_priority(bd_line *line, bd_request *request)
{
    bd_request *ahead = line->first ? line->first->ticket.prev : NULL;
    while (ahead && goes_before(request, ahead))
        ahead = ahead == line->first ? NULL : ahead->ticket.prev;
    DL_APPEND_ELEM2(line->first, ahead, request, ticket.prev, ticket.next);
}

static void join_by_deadline(bd_line *line, bd_request *request)
{
    bd_request *ahead = line->first_due ? line->first_due->ticket.prev_due : NULL;
    while (ahead && ahead->ticket.deadline_ns > request->ticket.deadline_ns)
        ahead = ahead == line->first_due ? NULL : ahead->ticket.prev_due;
    DL_APPEND_ELEM2(line->first_due, ahead, request, ticket.prev_due, ticket.next_due);
}

void bd_line_join(bd_line *line, bd_request *request)
{
    join_by_priority(line, request);
    if (request->ticket.deadline_ns != BD_NEVER)
        join_by_deadline(line, request);
    request->ticket.is_waiting = true;
    request->ticket.awaits_clients = false;
    line->grouped_count += request->group != NULL;
    bd_load_add(&line->load, request);
    note_need(line, request);
}

void bd_line_leave(bd_line *line, bd_request *request)
{
    DL_DELETE2(line->first, request, ticket.prev, ticket.next);
    if (request->ticket.deadline_ns != BD_NEVER)
        DL_DELETE2(line->first_due, request, ticket.prev_due, ticket.next_due);
    request->ticket.is_waiting = false;
    line->grouped_count -= request->group != NULL;
    bd_load_remove(&line->load, request);
    forget_need(line, need_of(request));
}

void bd_line_set_awaits_clients(bd_line *line, bd_request *request, bool awaits_clients)
{
    size_t before = need_of(request);
    request->ticket.awaits_clients = awaits_clients;
    note_need(line, request);
    forget_need(line, before);
}

void bd_line_set_deadline(bd_line *line, bd_request *request, uint64_t deadline_ns)
{
    if (request->ticket.deadline_ns != BD_NEVER)
        DL_DELETE2(line->first_due, request, ticket.prev_due, ticket.next_due);
    request->ticket.deadline_ns = deadline_ns;
    join_by_deadline(line, request);
}

uint64_t bd_line_first_deadline(const bd_line *line)
{
    return line->first_due ? line->first_due->ticket.deadline_ns : BD_NEVER;
}

uint64_t bd_line_first_arrival(const bd_line *line)
{
    uint64_t first_ns = BD_NEVER;
    for (const bd_request *request = line->first; request; request = request->ticket.next)
        first_ns = BD_MIN(first_ns, request->ticket.arrival_ns);
    return first_ns;
}
