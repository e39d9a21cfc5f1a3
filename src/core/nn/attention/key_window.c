#include "core/nn/attention/key_window.h"

#include "base/util.h"

static int64_t clamped(int64_t value, int64_t low, int64_t high)
{
    return BD_MAX(BD_MIN(value, high), low);
}

nd_key_window nd_key_window_around(int64_t left, int64_t right, int64_t offset)
{
    if (left < 0 && right < 0)
        return (nd_key_window){0};
    nd_key_window window = {true, left < 0 ? -ND_FAR_KEY : -BD_MIN(left, ND_FAR_KEY),
                            right < 0 ? ND_FAR_KEY : BD_MIN(right, ND_FAR_KEY)};
    return nd_key_window_moved(window, offset);
}

nd_key_window nd_key_window_moved(nd_key_window window, int64_t offset)
{
    offset = clamped(offset, -ND_FAR_OFFSET, ND_FAR_OFFSET);
    return (nd_key_window){window.is_set, window.first + offset, window.last + offset};
}

nd_key_range nd_keys_seen(const nd_key_window *window, int64_t query, int64_t count, int64_t keys)
{
    if (!window->is_set)
        return (nd_key_range){0, keys};
    return (nd_key_range){clamped(query + window->first, 0, keys),
                          clamped(query + count + window->last, 0, keys)};
}

int64_t nd_most_keys_seen(const nd_key_window *window, int64_t count, int64_t keys)
{
    return window->is_set ? BD_MIN(window->last - window->first + count, keys) : keys;
}

/* The sum of min(i, limit) for i from 1 to n. */
static double sum_of_ramp(int64_t n, int64_t limit)
{
    double rising = (double)clamped(n, 0, limit);
    return rising * (rising + 1) / 2 + (double)BD_MAX(n - limit, 0) * (double)limit;
}

/* The pairs whose key is at most `last` after their query. */
static double count_pairs(int64_t last, int64_t queries, int64_t keys)
{
    last = clamped(last, -queries, keys);
    return sum_of_ramp(queries + last, keys) - sum_of_ramp(last, keys);
}

double nd_mean_keys_seen(const nd_key_window *window, int64_t queries, int64_t keys)
{
    if (!window->is_set || queries == 0 || queries > ND_FAR_KEY || keys > ND_FAR_KEY)
        return (double)keys;
    return (count_pairs(window->last, queries, keys) - count_pairs(window->first - 1, queries, keys)) /
           (double)queries;
}
