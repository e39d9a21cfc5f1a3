#include "core/memory/meter.h"

#include "base/util.h"

enum {
    MIN_STEP = 16 << 10, /* so that a run of small buffers asks for more only once */
};

static _Thread_local nd_meter *current;

nd_meter *nd_meter_current(void)
{
    return current;
}

nd_meter *nd_meter_swap(nd_meter *meter)
{
    nd_meter *was = current;
    current = meter;
    return was;
}

void nd_meter_start(nd_meter *meter, size_t granted, nd_meter_extend *extend, void *context)
{
    static _Atomic uint32_t last_serial;
    *meter = (nd_meter){
        .granted = granted,
        .extend = extend,
        .context = context,
        .serial = atomic_fetch_add_explicit(&last_serial, 2, memory_order_relaxed) + 1, /* odd, so never 0 */
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .outer = nd_meter_swap(meter),
    };
}

void nd_meter_stop(nd_meter *meter)
{
    current = meter->outer;
}

/* With the lock held. */
static bool extend_to(nd_meter *meter, size_t bytes)
{
    size_t lacking = bytes - BD_MIN(bytes, meter->granted);
    if (lacking > 0 && lacking < MIN_STEP && meter->extend(meter->context, MIN_STEP))
        lacking = MIN_STEP;
    else if (lacking > 0 && !meter->extend(meter->context, lacking))
        return false;
    meter->granted += lacking;
    return true;
}

bool nd_meter_add(nd_meter *meter, size_t bytes)
{
    size_t held = atomic_fetch_add_explicit(&meter->held, bytes, memory_order_relaxed) + bytes;
    if (held <= atomic_load_explicit(&meter->granted, memory_order_relaxed))
        return true;
    pthread_mutex_lock(&meter->lock);
    bool fits = extend_to(meter, held);
    if (!fits) {
        meter->wanted = BD_MAX(meter->wanted, held);
        nd_meter_subtract(meter, bytes);
    }
    pthread_mutex_unlock(&meter->lock);
    return fits;
}

void nd_meter_subtract(nd_meter *meter, size_t bytes)
{
    atomic_fetch_sub_explicit(&meter->held, bytes, memory_order_relaxed);
}
