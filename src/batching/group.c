#include "batching/group.h"

#include "base/clock.h"
#include "base/util.h"
#include "batching/state.h"

bd_status bd_group_open(bd_group *group, bd_queue *queue, uint64_t now_ns, bd_error *err)
{
    pthread_mutex_lock(&queue->scheduler->lock);
    bd_status status = bd_queue_check_place(queue, err);
    if (status == BD_OK) {
        group->queue = queue;
        group->unstarted = group->count;
        group->arrival_ns = now_ns;
        queue->waiting_groups++;
    }
    pthread_mutex_unlock(&queue->scheduler->lock);
    return status;
}

/* Keeps the first failure, and ends the members that wait. */
static void fail(bd_group *group, const bd_error *err)
{
    bd_queue *queue = group->queue;
    bd_batch ended = {0};
    pthread_mutex_lock(&queue->scheduler->lock);
    if (group->error.status == BD_OK) {
        group->error = *err;
        group->has_failed = true;
        uint64_t now_ns = bd_now_ns();
        for (bd_request *request = queue->line.first, *next; request; request = next) {
            next = request->ticket.next;
            if (request->group == group) {
                request->error = *err;
                bd_queue_drop(queue, request, now_ns, &ended);
            }
        }
    }
    pthread_mutex_unlock(&queue->scheduler->lock);
    bd_batch_notify(&ended);
}

/* A queue's groups share a batch for each worker among them, and each has at least one member out. */
static bool wants_more(bd_group *group)
{
    bd_queue *queue = group->queue;
    pthread_mutex_lock(&queue->scheduler->lock);
    double batches = bd_queue_fullness(queue, &group->load, queue->policy.timeout_ns);
    bool wants = group->error.status == BD_OK &&
                 (group->load.count == 0 || batches * (double)queue->feeding_groups < nd_pool_size());
    pthread_mutex_unlock(&queue->scheduler->lock);
    return wants;
}

static void count_feeding(bd_queue *queue, int change)
{
    pthread_mutex_lock(&queue->scheduler->lock);
    queue->feeding_groups += change;
    pthread_mutex_unlock(&queue->scheduler->lock);
}

static void member_ended(bd_request *member);

static bd_status submit_next(bd_group *group, bd_error *err)
{
    bd_request *member;
    BD_TRY(group->make(group, group->made, &member, err));
    member->group = group;
    member->group_failed = &group->has_failed;
    member->done = member_ended;
    group->awaited++;
    uint64_t now_ns = group->made++ ? bd_now_ns() : group->arrival_ns;
    if (bd_queue_submit(group->queue, member, now_ns, &member->error) != BD_OK)
        member->done(member);
    return BD_OK;
}

/* One thread feeds the queue at a time, and deals with what ends meanwhile. So members that end inside
 * bd_queue_submit cause no recursion, and no thread touches the group after the one that ends it. */
static void advance(bd_group *group)
{
    if (atomic_fetch_add(&group->events, 1) > 0)
        return;
    for (size_t events = 1; events; events = atomic_fetch_sub(&group->events, events) - events) {
        group->awaited -= events;
        bd_error err;
        while (group->made < group->count && wants_more(group))
            if (submit_next(group, &err) != BD_OK)
                fail(group, &err);
        if (group->awaited == 0) {
            count_feeding(group->queue, -1);
            group->done(group);
            return;
        }
    }
}

static void member_ended(bd_request *member)
{
    bd_group *group = member->group;
    if (member->error.status != BD_OK)
        fail(group, &member->error);
    bd_error err;
    if (group->take(group, member, &err) != BD_OK)
        fail(group, &err);
    advance(group);
}

void bd_group_start(bd_group *group)
{
    count_feeding(group->queue, 1);
    group->awaited = 1; /* this call */
    advance(group);
}

void bd_group_cancel(bd_group *group)
{
    fail(group, &(bd_error){BD_CANCELLED, "the client left before the request was done"});
}

void bd_group_count_run(bd_group *group, const bd_request *member, const bd_batch_times *times)
{
    bd_load_remove(&group->load, member);
    group->has_failed_running |= member->error.status != BD_OK;
    if (!group->times.start_ns)
        group->times = *times;
    group->times.ran_ns = BD_MAX(group->times.ran_ns, times->ran_ns);
    group->times.torn_ns = BD_MAX(group->times.torn_ns, times->torn_ns);
}

void bd_group_close(bd_group *group, bd_status status)
{
    bd_queue *queue = group->queue;
    pthread_mutex_lock(&queue->scheduler->lock);
    queue->waiting_groups -= group->unstarted > 0;
    if (status == BD_OK || group->has_failed_running)
        bd_stats_count_run(&queue->stats, status, group->arrival_ns, &group->times);
    else
        bd_stats_count_drop(&queue->stats, status, bd_now_ns() - group->arrival_ns);
    pthread_mutex_unlock(&queue->scheduler->lock);
}
