#include "server/loop/sweeper.h"

#include "core/memory/allocator.h"
#include "model/model.h"

/* Memory goes at the second sweep that finds it unused. Buffers held by shapes take two more. */
enum {
    INTERVAL_MS = 2250
};

/* Off the loop, since unmapping a gigabyte takes a tenth of a second. */
static void sweep(BD_UNUSED uv_work_t *work)
{
    nd_allocator_sweep(bd_shape_caches_sweep());
}

static void after_sweep(uv_work_t *work, BD_UNUSED int result)
{
    *((bd_sweeper *)work->data)->is_due = false;
}

static void start_sweep(uv_timer_t *timer)
{
    bd_sweeper *sweeper = timer->data;
    uv_queue_work(timer->loop, &sweeper->work, sweep, after_sweep);
}

void bd_sweeper_init(bd_sweeper *sweeper, uv_loop_t *loop, atomic_bool *is_due)
{
    *sweeper = (bd_sweeper){.timer.data = sweeper, .work.data = sweeper};
    sweeper->is_due = is_due;
    uv_timer_init(loop, &sweeper->timer);
    uv_unref((uv_handle_t *)&sweeper->timer);
}

void bd_sweeper_watch(bd_sweeper *sweeper)
{
    if (*sweeper->is_due || !(nd_allocator_wants_sweep() || bd_shape_caches_bytes() > 0))
        return;
    if (!atomic_exchange(sweeper->is_due, true))
        uv_timer_start(&sweeper->timer, start_sweep, INTERVAL_MS, 0);
}
