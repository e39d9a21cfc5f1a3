/* src/batching/flows.h: whose turn it is in one queue. The caller locks.
 *
 * Flows form a tree: priorities, then callers, then the connections of a caller that is a key. Requests wait
 * in the leaves, in order of arrival. Among the callers of a priority, and the connections of a key, the one
 * that has had the least work done goes next. A flow lasts only while it has requests, and a new one starts
 * level with those that wait. */
#pragma once

#include "batching/request.h"

struct bd_flow {
    bd_flow *parent;
    uint64_t id;       /* among its siblings */
    bd_flow *chain;    /* in the table */
    size_t references; /* by children and tickets */
    bd_heap_node
        turn; /* in its parent, while any of its requests waits. Its value is the work that it has had */
    bd_heap waiting; /* its children */
    double clock;    /* the work that each of those would have had, if it were shared exactly */
    size_t feeding;  /* of a leaf, its fan-outs that make members; otherwise its children that have any */

    /* Of a leaf. */
    bd_request *requests;
    bd_heap_node by_load;
    double work;           /* of the members that wait or run */
    size_t count, unended; /* of those, and with the members that its fan-outs have yet to make */

    /* Of a caller, which keeps its places of every priority in its flow that has none. */
    bd_ticket *places; /* oldest first */
    size_t place_count;
    bd_heap_node by_places;
};

enum {
    BD_FLOW_BUCKETS = 4096,
};

/* Finds the flows of all queues. All zeros is empty. */
typedef struct bd_flow_table {
    bd_flow *buckets[BD_FLOW_BUCKETS];
} bd_flow_table;

typedef struct bd_flows {
    bd_flow_table *table;
    bd_flow root, no_priority;
    /* A leaf that goes first among those with no priority, for requests too few and small to be worth telling
     * their callers apart. Its places are never taken from it. */
    bd_flow shared;
    bd_heap by_load;   /* the leaves that wait: by priority, then lightest first */
    bd_heap by_places; /* the callers that hold several: most first */
    size_t place_count;
    uint64_t last_order;
} bd_flows;

/* For one that is all zeros, and will not move. */
void bd_flows_init(bd_flows *flows, bd_flow_table *table);

/* The lower, the more urgent. */
static inline uint64_t bd_flow_rank(const bd_flow *flow)
{
    return flow->turn.key.rank;
}

#define BD_NO_PRIORITY_RANK UINT64_MAX

/* All the work that a leaf has asked for and not yet got. It must have a member that waits or runs. */
double bd_flow_load(const bd_flow *flow);

/* Opens a ticket that is all zeros for `count` members, with no place. On BD_OK, close it. */
BD_MUST_USE bd_status bd_ticket_open(bd_flows *flows, bd_ticket *ticket, bd_sender sender, uint64_t priority,
                                     size_t count, bd_error *err);
void bd_ticket_open_shared(bd_flows *flows, bd_ticket *ticket); /* for one member */
void bd_ticket_close(bd_flows *flows, bd_ticket *ticket);

/* It will not make that many of its members. */
void bd_ticket_forgo(bd_flows *flows, bd_ticket *ticket, size_t count);

/* A member counts in its flow's load between these. */
void bd_ticket_begin_member(bd_ticket *ticket, double work);
void bd_ticket_end_member(bd_flows *flows, bd_ticket *ticket, double work);

/* For a fan-out, while it makes members. `parts` is how many of its share would fill its priority, if callers
 * shared that equally, and then their connections and their fan-outs. */
void bd_ticket_set_feeding(bd_ticket *ticket, bool is_feeding);
double bd_ticket_feeding_parts(const bd_ticket *ticket);

/* Whether it counts against queue_limit. */
void bd_ticket_set_place(bd_flows *flows, bd_ticket *ticket, bool has_place);

/* The newest place of the caller that holds most, if it would still hold as many as this caller after handing
 * that one over. Otherwise NULL. */
bd_ticket *bd_flows_place_for(const bd_flows *flows, bd_sender sender);

/* For a request whose entry has its ticket. Leaving charges its flow `work`. `put_back` undoes a leave that
 * charged nothing; undo several in reverse. */
void bd_flows_join(bd_flows *flows, bd_request *request);
void bd_flows_leave(bd_flows *flows, bd_request *request, double work);
void bd_flows_put_back(bd_flows *flows, bd_request *request);

/* Of the most urgent requests, the one whose turn it is, and the first of the lightest flow. NULL if none
 * waits. */
bd_request *bd_flows_next(const bd_flows *flows);
bd_request *bd_flows_lightest(const bd_flows *flows);
