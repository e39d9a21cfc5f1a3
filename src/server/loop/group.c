#include "server/loop/group.h"

#include <sys/resource.h>

#include "base/lock.h"
#include "core/threads/workers.h"
#include "server/loop/sweeper.h"

enum {
    /* A loop runs small batches itself and leaves large ones to workers, so either may need the cores. */
    CORES_PER_LOOP = 2,
    MOST_AUTOMATIC = 16, /* they share the locks of the scheduler and the budget */
    FILES_PER_LOOP = 8 * BD_LOOP_DESCRIPTORS,
    STACK_BYTES = 8 << 20, /* as for a worker, since a loop runs models too */
    ABANDON_SECONDS = 1,
};

static const uint64_t STOPPED = UINT64_MAX; /* as an answer, it stands for all that are yet to be asked for */

typedef enum phase {
    SERVING,
    DRAINING,
    ENDING, /* after one more turn */
} phase;

typedef struct orders {
    bd_config *config;
    bd_access *access;
    size_t connection_limit;
    phase phase;
} orders;

typedef struct member {
    bd_loop loop; /* first, so that it can be cast back */
    bd_loop_group *group;
    uv_prepare_t before_sleep;
    bd_sweeper sweeper;
    phase phase;
    _Atomic uint64_t answer; /* the last question that it has answered */
    pthread_t thread;
    bool has_thread;
} member;

struct bd_loop_group {
    bd_loop_group_options options;
    pthread_mutex_t lock; /* for the orders */
    orders orders;
    _Atomic uint64_t question;
    uint64_t phase_question; /* that came with the last change of phase */
    atomic_bool is_sweep_due;
    size_t count;
    member members[];
};

size_t bd_loop_count(const bd_config *config)
{
    size_t asked = bd_config_number(config, BD_KEY_LOOPS);
    if (asked)
        return asked;
    size_t count = BD_MIN((size_t)nd_workers_default_count() / CORES_PER_LOOP, MOST_AUTOMATIC);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        count = BD_MIN(count, files.rlim_cur / FILES_PER_LOOP);
    return BD_MAX(count, 1);
}

bd_status bd_loop_group_new(bd_service *service, size_t count, bd_loop_group **out, bd_error *err)
{
    BD_AUTO(bd_loop_group) group = calloc(1, sizeof *group + count * sizeof(member));
    if (!group)
        return bd_no_memory(err);
    pthread_mutex_init(&group->lock, NULL);
    for (; group->count < count; group->count++) {
        member *added = &group->members[group->count];
        if (bd_loop_init(&added->loop, service, err) != BD_OK)
            return group->count ? bd_error_prefix(err, "loops = %zu", count) : err->status;
        added->group = group;
        added->loop.calls.large_places = bd_calls_large_places(count);
        if (group->count)
            bd_connections_append(&added[-1].loop.connections, &added->loop.connections);
    }
    *out = BD_TAKE(group);
    return BD_OK;
}

bd_loop *bd_loop_group_first(bd_loop_group *group)
{
    return &group->members->loop;
}

void bd_loop_group_wake(bd_loop_group *group)
{
    for (size_t i = 0; i < group->count; i++)
        bd_loop_wake(&group->members[i].loop);
}

uint64_t bd_loop_group_ask(bd_loop_group *group)
{
    uint64_t question = ++group->question;
    for (size_t i = 1; i < group->count; i++)
        bd_loop_wake(&group->members[i].loop);
    return question;
}

bool bd_loop_group_has_answered(const bd_loop_group *group, uint64_t question)
{
    for (size_t i = 1; i < group->count; i++)
        if (group->members[i].answer < question)
            return false;
    return true;
}

/* The clients that were handed to it before the listeners closed are drained with the rest. */
static void follow_orders(member *self)
{
    bd_loop_group *group = self->group;
    pthread_mutex_lock(&group->lock);
    BD_AUTO(bd_config) config = bd_config_ref(group->orders.config);
    BD_AUTO(bd_access) access = bd_access_ref(group->orders.access);
    size_t connection_limit = group->orders.connection_limit;
    self->phase = group->orders.phase;
    pthread_mutex_unlock(&group->lock);

    bd_loop_configure(&self->loop, config, access, connection_limit);
    if (self->phase != SERVING && !self->loop.connections.is_draining)
        bd_connections_drain(&self->loop.connections);
}

void bd_loop_group_configure(bd_loop_group *group, const bd_config *config, const bd_access *access,
                             size_t connection_limit)
{
    pthread_mutex_lock(&group->lock);
    orders old = group->orders;
    group->orders = (orders){bd_config_ref(config), bd_access_ref(access), connection_limit, old.phase};
    pthread_mutex_unlock(&group->lock);
    bd_config_unref(old.config);
    bd_access_unref(old.access);
    follow_orders(group->members);
    bd_loop_group_ask(group);
}

static void enter_phase(bd_loop_group *group, phase next)
{
    pthread_mutex_lock(&group->lock);
    group->orders.phase = next;
    pthread_mutex_unlock(&group->lock);
    group->phase_question = bd_loop_group_ask(group);
}

void bd_loop_group_drain(bd_loop_group *group)
{
    enter_phase(group, DRAINING);
    follow_orders(group->members);
}

static void answer(member *self, uint64_t question)
{
    self->answer = question;
    bd_loop_wake(bd_loop_group_first(self->group));
}

static void end_other_turn(uv_prepare_t *handle)
{
    member *self = handle->loop->data;
    uint64_t question = self->group->question;
    bool is_asked = question != self->answer;
    if (is_asked)
        follow_orders(self);
    bd_loop_end_turn(&self->loop, false);
    bd_sweeper_watch(&self->sweeper);
    if (is_asked)
        answer(self, question);
    if (self->phase == ENDING || bd_loop_is_drained(&self->loop))
        uv_stop(&self->loop.uv);
}

/* It outlasts the others, since it has the signals and the time limit. */
static void end_first_turn(uv_prepare_t *handle)
{
    member *self = handle->loop->data;
    const bd_loop_group *group = self->group;
    /* Few requests are left to come, and every loop knows that its replies are the last. */
    bool ends_delays = self->phase != SERVING && bd_loop_group_has_answered(group, group->phase_question);
    group->options.after_turn(group->options.context, bd_loop_end_turn(&self->loop, ends_delays));
    bd_sweeper_watch(&self->sweeper);
    if (bd_loop_is_drained(&self->loop) && bd_loop_group_has_answered(group, STOPPED))
        uv_stop(&self->loop.uv);
}

static void *run_other(void *context)
{
    member *self = context;
    pthread_setname_np(pthread_self(), "batchd-loop");
    uv_run(&self->loop.uv, UV_RUN_DEFAULT);
    bd_publisher_leave(&self->loop.service->publisher, &self->loop.calls.repository);
    answer(self, STOPPED);
    return NULL;
}

/* Returns an errno value. */
static int start_thread(member *self)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int error = pthread_create(&self->thread, &attributes, run_other, self);
    pthread_attr_destroy(&attributes);
    self->has_thread = !error;
    return error;
}

bd_status bd_loop_group_start(bd_loop_group *group, const bd_loop_group_options *options, bd_error *err)
{
    group->options = *options;
    for (size_t i = 0; i < group->count; i++) {
        member *each = &group->members[i];
        each->loop.connections.protocol = options->protocol;
        each->loop.connections.alternative = options->alternative;
        follow_orders(each);
        bd_sweeper_init(&each->sweeper, &each->loop.uv, &group->is_sweep_due);
        uv_prepare_init(&each->loop.uv, &each->before_sleep);
        uv_prepare_start(&each->before_sleep, i ? end_other_turn : end_first_turn);
        int error = i ? start_thread(each) : 0;
        if (error)
            return bd_fail(err, BD_INTERNAL, "cannot start %zu event loops: %s; lower loops in [server]",
                           group->count, strerror(error));
    }
    return BD_OK;
}

void bd_loop_group_run(bd_loop_group *group)
{
    uv_run(&group->members->loop.uv, UV_RUN_DEFAULT);
}

size_t bd_loop_group_count_calls(const bd_loop_group *group)
{
    size_t count = 0;
    for (size_t i = 0; i < group->count; i++)
        count += group->members[i].loop.calls.count;
    return count;
}

/* `deadline` is NULL for none. */
static void end_others(bd_loop_group *group, const struct timespec *deadline)
{
    enter_phase(group, ENDING);
    for (member *each = group->members; each < group->members + group->count; each++)
        if (each->has_thread)
            each->has_thread = (deadline ? pthread_timedjoin_np(each->thread, NULL, deadline)
                                         : pthread_join(each->thread, NULL)) != 0;
}

void bd_loop_group_abandon(bd_loop_group *group)
{
    bd_loop_settle(bd_loop_group_first(group));
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += ABANDON_SECONDS;
    end_others(group, &deadline);
}

void bd_loop_group_join(bd_loop_group *group)
{
    end_others(group, NULL);
}

void bd_loop_group_free(bd_loop_group *group)
{
    if (!group)
        return;
    for (size_t i = 0; i < group->count; i++)
        bd_loop_close(&group->members[i].loop);
    bd_config_unref(group->orders.config);
    bd_access_unref(group->orders.access);
    pthread_mutex_destroy(&group->lock);
    free(group);
}
