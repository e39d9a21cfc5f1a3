/* src/core/device/state.h: devices and their streams. Private to core.
 *
 * Closing a stream waits for its work. So a block that is released before its stream is closed is safe for
 * that stream at once, and for all after its next wait. */
#pragma once

#include <pthread.h>

#include "core/device/device.h"
#include "core/memory/block.h"

/* Blocks by whether they are pinned, and by size class. */
typedef nd_buffer *nd_shelves[2][ND_CLASS_COUNT];

struct nd_device {
    const nd_backend *backend;
    int index;
    char name[sizeof "cuda:2147483647"], description[ND_DEVICE_NAME_SIZE];
    nd_device *next;
    atomic_bool is_lost;
    bd_error first_failure;   /* written by the thread that sets is_lost */
    const char *_Atomic loss; /* its message, once that is whole */

    pthread_mutex_t lock; /* of the rest */
    nd_stream *idle_streams;
    nd_shelves cached;
    uint64_t shelvings;
    nd_allocator_stats stats;
};

/* A buffer from a device's heap. */
typedef struct nd_heap_block {
    nd_buffer buffer;
    nd_device *device;
    bool is_pinned;
    nd_stream *stream;   /* that allocated it; NULL if it is only released after a wait */
    uint64_t closings;   /* that stream's, at the time */
    uint64_t shelved_at; /* in its device's shelvings */
    void *destination;   /* of a download that it receives */
} nd_heap_block;

static inline nd_heap_block *nd_heap_block_of(nd_buffer *buffer)
{
    return (nd_heap_block *)buffer;
}

typedef struct nd_pending_job {
    nd_job job;
    size_t depth; /* its place in its lane */
} nd_pending_job;

/* Lists of buffers are linked by `next`. */
struct nd_stream {
    nd_device *device;
    nd_backend_stream *handle;
    nd_stream *next;
    _Atomic uint64_t closings; /* how often it has been closed; it is then kept for reuse */
    bd_error failure;          /* the first since the last wait */

    nd_buffer *held;      /* released, but jobs that are not yet queued may use them */
    nd_buffer *retired;   /* released, and only queued work may use them */
    size_t retired_bytes; /* by class */
    nd_buffer *borrowed;  /* for copies; released by the next wait */
    size_t borrowed_bytes;

    /* Host operands and tables gather in a pinned block, and go to its twin together. */
    struct {
        char *pinned, *twin;
        size_t sent, used, capacity;
    } staging;

    nd_pending_job *jobs;
    const nd_job **order; /* as much room as `jobs` has */
    size_t job_count, job_capacity;
    size_t depth;
    int open_lanes;

    const nd_mirrors *mirrors;
    nd_fault *fault;
    int32_t site;
};

struct nd_mirror {
    uintptr_t start, end;
    nd_buffer *copy;
};

extern nd_device_options nd_device_settings;

#define ND_DEVICE_BIT ((uintptr_t)1 << 63)

/* As the module knows it. */
static inline void *nd_raw_address(const void *data)
{
    return (void *)((uintptr_t)data & ~ND_DEVICE_BIT); /* NOLINT(performance-no-int-to-ptr) */
}

/* In module.c. Passes on the status of a call to the module, and notes a lost device. */
bd_status nd_device_check(nd_device *device, bd_status status, bd_error *err);

/* In heap.c. */
BD_MUST_USE bd_status nd_heap_allocate(nd_stream *stream, bool is_pinned, size_t bytes, nd_buffer **out,
                                       bd_error *err);
/* The pending jobs have been queued. */
void nd_heap_retire_held(nd_stream *stream);
/* Waits for the work that is queued, and gives the retired blocks back to the device. */
void nd_heap_drain(nd_stream *stream);
/* Empties every device's cache. */
void nd_heaps_trim(void);

/* In stream.c. Keeps the first failure of the stream's work, for the next wait, and passes the status on. */
bd_status nd_stream_check(nd_stream *stream, bd_status status, bd_error *err);
/* Copies `bytes` towards the device, and gives their raw address there, which lasts until the next wait.
 * nd_stream_send_staged queues the upload. */
BD_MUST_USE bd_status nd_stream_stage(nd_stream *stream, const void *host, size_t bytes, void **address,
                                      bd_error *err);
BD_MUST_USE bd_status nd_stream_send_staged(nd_stream *stream, bd_error *err);

/* In jobs.c. Queues the pending jobs; a failure is the stream's. */
void nd_stream_flush(nd_stream *stream);
