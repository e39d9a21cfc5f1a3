#include "core/threads/workers.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/util.h"
#include "core/memory/meter.h"
#include "core/threads/yield.h"

enum {
    WORK_PER_THREAD = 40000, /* cycles; less does not repay handing it over */
    RANGES_PER_THREAD = 4,   /* so that one that starts late or runs slowly holds nobody up */
    /* The steps of a batch follow each other faster than a thread wakes, so a worker that has
     * helped with one spins this long for the next before it sleeps. */
    SPIN_NS = 200000,
    /* A range is short, so that its thread soon sees to waiting work. */
    SHARED_RANGE_WORK = 2000000,
    FIRST_RANGE_WORK = 400000,
    RANGE_NS = 1000000,
    MOST_GROWTH = 8,  /* from one range to the next */
    POLL_NS = 500000, /* between the yield points of a thread that waits for its helpers */
    STACK_BYTES = 8 << 20,
    YIELDING_STACK_BYTES = 1 << 20, /* work that is deeper than this has nothing run on top of it */
};

/* A call of nd_parallel_for, on its caller's stack. */
typedef struct loop {
    nd_range_fn *fn;
    void *context;
    int64_t count, grain;
    nd_meter *meter; /* the caller's, which counts its helpers' scratch too */
    _Atomic int64_t next_item;
    int vacancies; /* how many more workers may join */
    atomic_int helpers;
    struct loop *next;
} loop;

/* Everything changes under the lock. What is atomic is also read without it. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t work_arrived, helper_left;
    pthread_t *threads;
    nd_task *first_task, *last_task;
    loop *loops;
    bool stopping;
    atomic_int size;
    atomic_int tasks;   /* queued or running */
    atomic_int helping; /* workers inside another thread's loop */
    atomic_uint offers; /* counts the tasks and loops ever offered */
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

static _Thread_local bool inside_loop;
static _Thread_local nd_yielder *current_yielder;
static _Thread_local uintptr_t stack_top;

static bool task_lacks_worker(void)
{
    return pool.tasks + pool.helping > pool.size;
}

void nd_yielder_set(nd_yielder *yielder)
{
    current_yielder = yielder;
}

void nd_yield(void)
{
    nd_yielder *yielder = current_yielder;
    if (!yielder || !task_lacks_worker())
        return;
    uint64_t now_ns = bd_now_ns();
    if (now_ns < yielder->next_ns || stack_top - (uintptr_t)__builtin_frame_address(0) > YIELDING_STACK_BYTES)
        return;
    bool was_inside_loop = inside_loop;
    nd_meter *meter = nd_meter_swap(NULL);
    inside_loop = false;
    current_yielder = NULL;
    yielder->yield(yielder, now_ns);
    current_yielder = yielder;
    inside_loop = was_inside_loop;
    nd_meter_swap(meter);
}

static bool run_one_range(loop *l)
{
    int64_t begin = atomic_fetch_add_explicit(&l->next_item, l->grain, memory_order_relaxed);
    if (begin >= l->count)
        return false;
    inside_loop = true;
    l->fn(l->context, begin, BD_MIN(begin + l->grain, l->count));
    inside_loop = false;
    return true;
}

/* The next four are entered and left with the lock held. */

static void run_first_task(void)
{
    nd_task *task = pool.first_task;
    pool.first_task = task->next;
    pthread_mutex_unlock(&pool.lock);
    task->run(task);
    pthread_mutex_lock(&pool.lock);
    pool.tasks--;
}

static loop *loop_that_wants_help(void)
{
    loop *l = pool.loops;
    while (l && (l->vacancies == 0 || l->next_item >= l->count))
        l = l->next;
    return l;
}

static void help(loop *l)
{
    l->vacancies--;
    l->helpers++;
    pool.helping++;
    pthread_mutex_unlock(&pool.lock);
    nd_meter_swap(l->meter);
    /* A task that has no other worker to take it comes first. */
    while (run_one_range(l) && !task_lacks_worker()) {
    }
    nd_meter_swap(NULL);
    pthread_mutex_lock(&pool.lock);
    pool.helping--;
    l->helpers--;
    l->vacancies++;
    pthread_cond_broadcast(&pool.helper_left);
}

static void spin_for_work(void)
{
    unsigned seen = pool.offers;
    pthread_mutex_unlock(&pool.lock);
    for (uint64_t end = bd_now_ns() + SPIN_NS; pool.offers == seen && bd_now_ns() < end;)
        sched_yield();
    pthread_mutex_lock(&pool.lock);
}

static void *worker_main(BD_UNUSED void *unused)
{
    pthread_setname_np(pthread_self(), "batchd-worker");
    stack_top = (uintptr_t)__builtin_frame_address(0);
    bool has_helped = false;
    pthread_mutex_lock(&pool.lock);
    while (pool.first_task || !pool.stopping) {
        loop *l = pool.first_task ? NULL : loop_that_wants_help();
        if (pool.first_task)
            run_first_task();
        else if (l)
            help(l);
        else if (has_helped)
            spin_for_work();
        else
            pthread_cond_wait(&pool.work_arrived, &pool.lock);
        has_helped = l != NULL;
    }
    pthread_mutex_unlock(&pool.lock);
    return NULL;
}

bd_status nd_workers_start(int workers, bd_error *err)
{
    pool.threads = calloc((size_t)workers, sizeof *pool.threads);
    pthread_attr_t attributes;
    if (!pool.threads || pthread_attr_init(&attributes) != 0) {
        free(BD_TAKE(pool.threads));
        return bd_no_memory(err);
    }
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = 0;
    while (pool.size < workers && !failure) {
        failure = pthread_create(&pool.threads[pool.size], &attributes, worker_main, NULL);
        pool.size += !failure;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (!failure)
        return BD_OK;
    nd_workers_stop();
    return bd_fail(err, BD_INTERNAL, "cannot start %d worker threads: %s", workers, strerror(failure));
}

void nd_workers_stop(void)
{
    pthread_mutex_lock(&pool.lock);
    pool.stopping = true;
    pthread_cond_broadcast(&pool.work_arrived);
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; i < pool.size; i++)
        pthread_join(pool.threads[i], NULL);
    free(BD_TAKE(pool.threads));
    pool.size = 0;
    pool.stopping = false;
}

int nd_workers_count(void)
{
    return pool.size;
}

void nd_workers_submit(nd_task *task)
{
    task->next = NULL;
    pthread_mutex_lock(&pool.lock);
    *(pool.first_task ? &pool.last_task->next : &pool.first_task) = task;
    pool.last_task = task;
    pool.tasks++;
    pool.offers++;
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_signal(&pool.work_arrived);
}

int nd_parallel_width(int64_t work)
{
    if (work / WORK_PER_THREAD < 2 || inside_loop)
        return 1;
    int size = pool.size;
    int free_workers = size - pool.tasks - pool.helping;
    int64_t width = BD_MIN(BD_MIN(free_workers + 1, size), work / WORK_PER_THREAD);
    return (int)BD_MAX(width, 1);
}

static void open_loop(loop *l)
{
    int vacancies = l->vacancies;
    pthread_mutex_lock(&pool.lock);
    l->next = pool.loops;
    pool.loops = l;
    pthread_mutex_unlock(&pool.lock);
    pool.offers++; /* after the lock is free, as a spinning worker takes it at once */
    for (int i = 0; i < vacancies; i++)
        pthread_cond_signal(&pool.work_arrived);
}

static void close_loop(loop *l)
{
    for (uint64_t end = bd_now_ns() + SPIN_NS; l->helpers > 0 && bd_now_ns() < end;)
        sched_yield();
    pthread_mutex_lock(&pool.lock);
    loop **link = &pool.loops;
    while (*link != l)
        link = &(*link)->next;
    *link = l->next;
    while (l->helpers > 0) {
        if (bd_wait_until(&pool.helper_left, &pool.lock, current_yielder ? bd_now_ns() + POLL_NS : BD_NEVER))
            continue;
        pthread_mutex_unlock(&pool.lock);
        nd_yield();
        pthread_mutex_lock(&pool.lock);
    }
    pthread_mutex_unlock(&pool.lock);
}

static int64_t items_for(int64_t work, int64_t item_work)
{
    return BD_MAX(work / BD_MAX(item_work, 1), 1);
}

/* The clock sizes the ranges, since a page fault or a cache miss can make an item far dearer than was said.
 */
static void run_alone(int64_t count, int64_t item_work, nd_range_fn *fn, void *context)
{
    int64_t grain = current_yielder ? items_for(FIRST_RANGE_WORK, item_work) : count, begin = 0;
    while (count - begin > grain) {
        uint64_t start_ns = bd_now_ns();
        fn(context, begin, begin + grain);
        begin += grain;
        uint64_t took_ns = BD_MAX(bd_now_ns() - start_ns, RANGE_NS / MOST_GROWTH);
        grain = BD_MAX((int64_t)((double)grain * RANGE_NS / (double)took_ns), 1);
        nd_yield();
    }
    fn(context, begin, count);
}

void nd_parallel_for(int64_t count, int64_t item_work, nd_range_fn *fn, void *context)
{
    nd_yield();
    int64_t work = 0;
    int width = count < 2 ? 1 : nd_parallel_width(bd_checked_mul(count, item_work, &work) ? work : INT64_MAX);
    if (width == 1) {
        run_alone(count, item_work, fn, context);
        return;
    }
    loop l = {fn,
              context,
              count,
              .grain = BD_MIN(bd_ceil_div(count, (int64_t)width * RANGES_PER_THREAD),
                              items_for(SHARED_RANGE_WORK, item_work)),
              .meter = nd_meter_current(),
              .vacancies = (int)BD_MIN(width, count) - 1};
    open_loop(&l);
    while (run_one_range(&l))
        nd_yield();
    close_loop(&l);
}
