#include "batching/flows.h"

#include <math.h>
#include <utlist.h>

#include "base/util.h"

void bd_flows_init(bd_flows *flows, bd_flow_table *table)
{
    flows->table = table;
    flows->no_priority = (bd_flow){&flows->root, .references = 1, .turn.key.rank = BD_NO_PRIORITY_RANK};
    flows->shared =
        (bd_flow){&flows->no_priority, .references = 1, .turn.key = {BD_NO_PRIORITY_RANK, -INFINITY}};
    flows->root.references = 1;
}

static bd_flow **bucket_of(const bd_flows *flows, const bd_flow *parent, uint64_t id)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    uint64_t hash = (id + (uintptr_t)parent * golden_ratio) * golden_ratio;
    return &flows->table->buckets[hash / (UINT64_MAX / BD_FLOW_BUCKETS + 1)];
}

static bd_flow *find(const bd_flows *flows, const bd_flow *parent, uint64_t id)
{
    bd_flow *flow = *bucket_of(flows, parent, id);
    while (flow && (flow->parent != parent || flow->id != id))
        flow = flow->chain;
    return flow;
}

/* Accepts NULL. */
static void unref(bd_flows *flows, bd_flow *flow)
{
    while (flow && --flow->references == 0) {
        bd_flow *parent = flow->parent, **bucket = bucket_of(flows, parent, flow->id);
        LL_DELETE2(*bucket, flow, chain);
        free(flow);
        flow = parent;
    }
}

static bd_flow *ref(bd_flow *flow)
{
    flow->references++;
    return flow;
}

/* Trades a reference to `parent` for one to its child. NULL if there is no memory, or no parent. */
static bd_flow *descend(bd_flows *flows, bd_flow *parent, uint64_t id)
{
    if (!parent)
        return NULL;
    bd_flow *flow = find(flows, parent, id);
    if (flow) {
        ref(flow);
    } else if ((flow = malloc(sizeof *flow))) {
        bd_flow **bucket = bucket_of(flows, parent, id);
        uint64_t rank = parent == &flows->root ? id - 1 : bd_flow_rank(parent);
        *flow = (bd_flow){ref(parent), id, *bucket, .references = 1, .turn.key.rank = rank};
        *bucket = flow;
    }
    unref(flows, parent);
    return flow;
}

bd_status bd_ticket_open(bd_flows *flows, bd_ticket *ticket, bd_sender sender, uint64_t priority,
                         size_t count, bd_error *err)
{
    bd_flow *caller = descend(flows, ref(&flows->no_priority), bd_sender_caller(sender));
    if (!caller)
        return bd_no_memory(err);
    bd_flow *flow =
        priority ? descend(flows, descend(flows, ref(&flows->root), priority), caller->id) : ref(caller);
    if (sender.key)
        flow = descend(flows, flow, sender.connection);
    if (!flow) {
        unref(flows, caller);
        return bd_no_memory(err);
    }
    ticket->caller = caller;
    ticket->flow = flow;
    ticket->unended = count;
    flow->unended += count;
    return BD_OK;
}

void bd_ticket_open_shared(bd_flows *flows, bd_ticket *ticket)
{
    ticket->caller = ref(&flows->shared);
    ticket->flow = ref(&flows->shared);
    ticket->unended = 1;
    flows->shared.unended++;
}

double bd_flow_load(const bd_flow *flow)
{
    return flow->work / (double)flow->count * (double)flow->unended;
}

static void file_by_load(bd_flows *flows, bd_flow *flow)
{
    if (flow->requests)
        bd_heap_set(&flows->by_load, &flow->by_load,
                    (bd_heap_key){bd_flow_rank(flow), bd_flow_load(flow), flow->turn.key.order});
    else
        bd_heap_remove(&flows->by_load, &flow->by_load);
}

void bd_ticket_forgo(bd_flows *flows, bd_ticket *ticket, size_t count)
{
    ticket->unended -= count;
    ticket->flow->unended -= count;
    file_by_load(flows, ticket->flow);
}

void bd_ticket_close(bd_flows *flows, bd_ticket *ticket)
{
    bd_ticket_set_place(flows, ticket, false);
    bd_ticket_forgo(flows, ticket, ticket->unended);
    unref(flows, BD_TAKE(ticket->flow));
    unref(flows, BD_TAKE(ticket->caller));
}

void bd_ticket_begin_member(bd_ticket *ticket, double work)
{
    ticket->flow->count++;
    ticket->flow->work += work;
}

void bd_ticket_end_member(bd_flows *flows, bd_ticket *ticket, double work)
{
    bd_flow *flow = ticket->flow;
    flow->work = --flow->count ? fmax(flow->work - work, 0) : 0; /* rounding must not build up */
    flow->unended--;
    ticket->unended--;
    file_by_load(flows, flow);
}

void bd_ticket_set_feeding(bd_ticket *ticket, bool is_feeding)
{
    for (bd_flow *flow = ticket->flow; flow; flow = flow->parent)
        if (is_feeding ? flow->feeding++ > 0 : --flow->feeding > 0)
            break;
}

double bd_ticket_feeding_parts(const bd_ticket *ticket)
{
    double parts = 1;
    for (const bd_flow *flow = ticket->flow; flow->parent; flow = flow->parent)
        parts *= (double)flow->feeding;
    return parts;
}

void bd_ticket_set_place(bd_flows *flows, bd_ticket *ticket, bool has_place)
{
    bd_flow *caller = ticket->caller;
    if (has_place == (ticket->prev != NULL))
        return;
    if (has_place) {
        DL_APPEND(caller->places, ticket);
        caller->place_count++;
        flows->place_count++;
    } else {
        DL_DELETE(caller->places, ticket);
        ticket->prev = NULL;
        caller->place_count--;
        flows->place_count--;
    }
    if (caller->place_count > 1 && caller != &flows->shared)
        bd_heap_set(&flows->by_places, &caller->by_places, (bd_heap_key){UINT64_MAX - caller->place_count});
    else
        bd_heap_remove(&flows->by_places, &caller->by_places);
}

bd_ticket *bd_flows_place_for(const bd_flows *flows, bd_sender sender)
{
    const bd_flow *heaviest = BD_HEAP_FIRST(&flows->by_places, bd_flow, by_places);
    const bd_flow *own = find(flows, &flows->no_priority, bd_sender_caller(sender));
    return heaviest && heaviest->place_count > (own ? own->place_count : 0) + 1 ? heaviest->places->prev
                                                                                : NULL;
}

/* Has a leaf that has requests, and the flows above it, wait for their turns. */
static void start_waiting(bd_flows *flows, bd_flow *leaf, bool keeps_turn)
{
    for (bd_flow *flow = leaf; flow->parent && !bd_heap_has(&flow->parent->waiting, &flow->turn);
         flow = flow->parent) {
        bd_heap_key key = flow->turn.key;
        if (!keeps_turn && flow != &flows->shared)
            key = (bd_heap_key){key.rank, fmax(key.value, flow->parent->clock), ++flows->last_order};
        bd_heap_set(&flow->parent->waiting, &flow->turn, key);
    }
    file_by_load(flows, leaf);
}

/* One that runs again gets back its place by arrival. */
static bool goes_before(const bd_request *rerun, const bd_request *other)
{
    return other->entry.reruns == 0 || rerun->entry.arrival_ns < other->entry.arrival_ns;
}

void bd_flows_join(bd_flows *flows, bd_request *request)
{
    bd_flow *flow = request->entry.ticket->flow;
    bd_request *behind = request->entry.reruns ? flow->requests : NULL;
    while (behind && !goes_before(request, behind))
        behind = behind->entry.next_in_flow;
    DL_PREPEND_ELEM2(flow->requests, behind, request, entry.prev_in_flow, entry.next_in_flow);
    start_waiting(flows, flow, false);
}

void bd_flows_put_back(bd_flows *flows, bd_request *request)
{
    bd_flow *flow = request->entry.ticket->flow;
    DL_PREPEND2(flow->requests, request, entry.prev_in_flow, entry.next_in_flow);
    start_waiting(flows, flow, true);
}

void bd_flows_leave(bd_flows *flows, bd_request *request, double work)
{
    bd_flow *leaf = request->entry.ticket->flow;
    DL_DELETE2(leaf->requests, request, entry.prev_in_flow, entry.next_in_flow);
    for (bd_flow *flow = leaf, *parent; (parent = flow->parent); flow = parent) {
        bd_heap_key key = flow->turn.key;
        if (work > 0) {
            parent->clock =
                fmax(parent->clock, parent->waiting.first->key.value) + work / (double)parent->waiting.count;
            key = (bd_heap_key){key.rank, key.value + work, ++flows->last_order};
        }
        if (flow->requests || flow->waiting.first) {
            bd_heap_set(&parent->waiting, &flow->turn, key);
        } else {
            bd_heap_remove(&parent->waiting, &flow->turn);
            flow->turn.key = key;
        }
    }
    file_by_load(flows, leaf);
}

bd_request *bd_flows_next(const bd_flows *flows)
{
    const bd_flow *flow = &flows->root;
    while (flow->waiting.first)
        flow = BD_HEAP_FIRST(&flow->waiting, bd_flow, turn);
    return flow->requests;
}

bd_request *bd_flows_lightest(const bd_flows *flows)
{
    const bd_flow *flow = BD_HEAP_FIRST(&flows->by_load, bd_flow, by_load);
    return flow ? flow->requests : NULL;
}
