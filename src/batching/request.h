/* src/batching/request.h: one caller's inputs on their way to a model, and the answer. */
#pragma once

#include "core/array.h"

typedef struct bd_request bd_request;
typedef struct bd_group bd_group;

/* The queue's notes on a request that it has borrowed. Nobody else reads or sets them. */
typedef struct bd_ticket {
    bd_request *prev, *next;         /* in its queue or its batch */
    bd_request *prev_due, *next_due; /* among those that wait with a deadline */
    uint64_t arrival_ns, deadline_ns;
    size_t input_bytes;
    int64_t rows;
    bool is_waiting;
} bd_ticket;

/* The caller owns it, wherever it likes, and sets every field above `error`. */
struct bd_request {
    const nd_array *inputs; /* one for each input of the model, in the shapes that the model takes */
    nd_array *outputs;      /* room for one for each output; the caller's to release if the status is BD_OK */
    bool is_bare;           /* the caller added a leading 1: each output loses its axis 0 where that is 1 */

    double work;          /* floating-point operations, or their equivalent */
    size_t peak_bytes;    /* intermediate values and outputs held at once */
    size_t largest_bytes; /* of any one value */
    bool is_complete;     /* false if the data may make it take more than those say */

    uint64_t priority;   /* 1 goes first; 0 goes after every number */
    uint64_t timeout_ns; /* the longest wait in the queue; 0 for the queue's own */

    /* The observer, which may be NULL. It runs with no lock held, and may free the request. */
    void (*done)(bd_request *request);
    void *context;
    bd_group *group; /* NULL unless it is a member of one */

    bd_error error; /* its status is the outcome, and is always set before `done` runs */
    bd_ticket ticket;
};
