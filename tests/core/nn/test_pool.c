#include "core/threads/workers.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "base/util.h"
#include "support/check.h"

enum {
    WORKERS = 3,
    ITEMS = 1000,
    HEAVY = 1 << 20, /* work enough to be shared */
};

static bd_error err;

static int start_pool(BD_UNUSED void **state)
{
    return nd_workers_start(WORKERS, &err) != BD_OK;
}

static int stop_pool(BD_UNUSED void **state)
{
    nd_workers_stop();
    return 0;
}

typedef struct tally {
    nd_task task;
    int rounds_left;
    int visits[ITEMS];
    atomic_int calls;
} tally;

static atomic_int computing;
static atomic_bool was_crowded;

static void visit(void *context, int64_t begin, int64_t end)
{
    tally *t = context;
    if (++computing > WORKERS)
        was_crowded = true;
    t->calls++;
    sched_yield();
    for (int64_t i = begin; i < end; i++)
        t->visits[i]++;
    computing--;
}

static void visit_all_and_resubmit(nd_task *task)
{
    tally *t = (tally *)task;
    nd_parallel_for(ITEMS, HEAVY, visit, t);
    if (--t->rounds_left > 0)
        nd_workers_submit(task);
}

static void stopping_finishes_every_task_and_each_loop_covers_its_items_once(BD_UNUSED void **state)
{
    static tally tallies[5];
    for (int i = 0; i < (int)BD_COUNT(tallies); i++) {
        tallies[i] = (tally){{visit_all_and_resubmit}, .rounds_left = 1 + 20 * i};
        nd_workers_submit(&tallies[i].task);
    }
    while (nd_parallel_width(INT64_MAX) < WORKERS)
        sched_yield();

    nd_workers_stop();

    for (int i = 0; i < (int)BD_COUNT(tallies); i++)
        for (int item = 0; item < ITEMS; item++)
            assert_int_equal(tallies[i].visits[item], 1 + 20 * i);
    assert_false(was_crowded);
    assert_int_equal(nd_workers_count(), 0);
}

static void meet(void *barrier, BD_UNUSED int64_t begin, BD_UNUSED int64_t end)
{
    pthread_barrier_wait(barrier);
}

static void idle_workers_share_a_loop(BD_UNUSED void **state)
{
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, WORKERS);
    for (int round = 0; round < 50; round++) {
        assert_int_equal(nd_parallel_width(HEAVY), WORKERS);
        nd_parallel_for(WORKERS, HEAVY, meet, &barrier); /* returns only if all run at once */
    }
    pthread_barrier_destroy(&barrier);
}

static sem_t gate;

static void wait_at_gate(BD_UNUSED nd_task *task)
{
    sem_wait(&gate);
}

static void visit_from_inside(void *context, int64_t begin, BD_UNUSED int64_t end)
{
    if (begin == 0)
        nd_parallel_for(ITEMS, HEAVY, visit, context);
}

static void a_loop_is_one_call_if_small_nested_or_without_idle_workers(BD_UNUSED void **state)
{
    static tally t;
    static nd_task blockers[WORKERS + 1];
    sem_init(&gate, 0, 0);

    nd_parallel_for(ITEMS, 1, visit, &t);
    nd_parallel_for(2, HEAVY, visit_from_inside, &t);
    for (int i = 0; i <= WORKERS; i++) {
        assert_int_equal(nd_parallel_width(INT64_MAX), BD_MIN(WORKERS - i + 1, WORKERS));
        blockers[i].run = wait_at_gate;
        nd_workers_submit(&blockers[i]);
    }
    nd_parallel_for(ITEMS, HEAVY, visit, &t);
    for (int i = 0; i <= WORKERS; i++)
        sem_post(&gate);
    nd_workers_stop();
    nd_parallel_for(ITEMS, HEAVY, visit, &t);

    assert_int_equal(t.calls, 4);
    assert_int_equal(t.visits[ITEMS - 1], 4);
}

static void the_default_size_follows_the_affinity_mask(BD_UNUSED void **state)
{
    cpu_set_t before;
    cpu_set_t one = {0};
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_SET(sched_getcpu(), &one);
    assert_in_range(nd_workers_default_count(), 1, CPU_COUNT(&before));

    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);

    assert_int_equal(nd_workers_default_count(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(stopping_finishes_every_task_and_each_loop_covers_its_items_once,
                                        start_pool, stop_pool),
        cmocka_unit_test_setup_teardown(idle_workers_share_a_loop, start_pool, stop_pool),
        cmocka_unit_test_setup_teardown(a_loop_is_one_call_if_small_nested_or_without_idle_workers,
                                        start_pool, stop_pool),
        cmocka_unit_test(the_default_size_follows_the_affinity_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
