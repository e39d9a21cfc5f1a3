/* src/base/lock.h: mutexes that are held for a block, and waits that end at a time of bd_now_ns. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/clock.h"

/* Holds *mutex until the end of the block. */
#define BD_LOCK(mutex)                                                                                       \
    __attribute__((cleanup(bd_unlock))) pthread_mutex_t *locked_ = (mutex);                                  \
    pthread_mutex_lock(locked_)

static inline void bd_unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* False if the deadline, which may be BD_NEVER, has passed. */
static inline bool bd_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
    struct timespec deadline = bd_timespec(deadline_ns);
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &deadline) == 0;
}
