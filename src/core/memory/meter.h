/* src/core/memory/meter.h: counts the host buffers that a piece of work holds, and refuses those that it has
 * no room for. The allocator does the counting, so it holds whatever scratch an operator declares. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct nd_meter nd_meter;

/* Asks for `bytes` more than were granted so far. From any thread, one call at a time. */
typedef bool nd_meter_extend(void *context, size_t bytes);

/* Read its figures once it has stopped. */
struct nd_meter {
    atomic_size_t held;    /* by the buffers that were made under it and are still there */
    atomic_size_t granted; /* at least the most that it has held */
    size_t wanted;         /* the most that it would have held but for a refusal; 0 if there was none */
    bool is_frugal;        /* the work should keep no buffer for later use. Set it before the work starts */

    nd_meter_extend *extend;
    void *context;
    uint32_t serial; /* marks its buffers, which may outlive it */
    pthread_mutex_t lock;
    nd_meter *outer;
};

/* Between these, *meter counts what this thread allocates and releases, and what the workers that help it
 * do. A buffer that is refused fails with BD_NO_MEMORY. */
void nd_meter_start(nd_meter *meter, size_t granted, nd_meter_extend *extend, void *context);
void nd_meter_stop(nd_meter *meter);

/* This thread's, or NULL. */
nd_meter *nd_meter_current(void);

/* Makes `meter`, which may be NULL, this thread's, and returns the one that was. */
nd_meter *nd_meter_swap(nd_meter *meter);

/* For the allocator, and for what a library allocates. The first is false if the bytes are refused. */
bool nd_meter_add(nd_meter *meter, size_t bytes);
void nd_meter_subtract(nd_meter *meter, size_t bytes);
