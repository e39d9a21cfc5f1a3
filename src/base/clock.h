/* src/base/clock.h: monotonic time. */
#pragma once

#include <stdint.h>
#include <time.h>

#define BD_NS_PER_US UINT64_C(1000)
#define BD_NS_PER_MS UINT64_C(1000000)
#define BD_NS_PER_S UINT64_C(1000000000)
#define BD_NEVER UINT64_MAX /* as a deadline */

static inline uint64_t bd_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * BD_NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline struct timespec bd_timespec(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / BD_NS_PER_S), (long)(ns % BD_NS_PER_S)};
}

/* Saturates, so that adding the time cannot overflow. */
static inline uint64_t bd_ns_from_us(uint64_t us)
{
    return (us < INT64_MAX / BD_NS_PER_US ? us : INT64_MAX / BD_NS_PER_US) * BD_NS_PER_US;
}
