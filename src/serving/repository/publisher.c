/* Hands snapshots to the loops. A change of one model takes turns between two snapshots, so that it costs the
 * same in a repository of any size: it is made in the spare one, and in the other once the loops have left
 * it.
 */
#include "serving/repository/repository.h"

/* Returns the one before, which no loop holds any more. */
static bd_repository *swap(bd_publisher *publisher, bd_repository *fresh)
{
    pthread_mutex_lock(&publisher->lock);
    bd_repository *old = atomic_exchange(&publisher->latest, fresh);
    while (old && old->readers) {
        publisher->hooks.wake(publisher->hooks.context);
        pthread_cond_wait(&publisher->has_no_readers, &publisher->lock);
    }
    pthread_mutex_unlock(&publisher->lock);
    return old;
}

void bd_publisher_replace(bd_publisher *publisher, bd_repository *fresh)
{
    bd_repository_free(swap(publisher, fresh));
    bd_repository_free(BD_TAKE(publisher->spare));
}

static bd_repository *copy(const bd_repository *repository)
{
    BD_AUTO(bd_repository) fresh = bd_repository_new(repository->count);
    for (size_t i = 0; fresh && i < repository->count; i++)
        if (!bd_repository_append(fresh, &repository->entries[i]))
            return NULL;
    return BD_TAKE(fresh);
}

bool bd_publisher_update(bd_publisher *publisher, const bd_entry *entry)
{
    BD_AUTO(bd_repository) fresh = publisher->spare ? BD_TAKE(publisher->spare) : copy(publisher->latest);
    if (!fresh || !bd_repository_update(fresh, entry))
        return false;
    BD_AUTO(bd_repository) old = swap(publisher, BD_TAKE(fresh));
    if (bd_repository_update(old, entry))
        publisher->spare = BD_TAKE(old);
    return true;
}

static void drop_reader(bd_publisher *publisher, bd_repository *held)
{
    if (held && --held->readers == 0)
        pthread_cond_signal(&publisher->has_no_readers);
}

void bd_publisher_leave(bd_publisher *publisher, bd_repository **held)
{
    pthread_mutex_lock(&publisher->lock);
    drop_reader(publisher, BD_TAKE(*held));
    pthread_mutex_unlock(&publisher->lock);
}

bool bd_publisher_follow(bd_publisher *publisher, bd_repository **held)
{
    if (*held == atomic_load_explicit(&publisher->latest, memory_order_relaxed))
        return false;
    pthread_mutex_lock(&publisher->lock);
    drop_reader(publisher, *held);
    *held = publisher->latest;
    (*held)->readers++;
    pthread_mutex_unlock(&publisher->lock);
    return true;
}

void bd_publisher_release(bd_publisher *publisher)
{
    bd_repository_free(atomic_exchange(&publisher->latest, NULL));
    bd_repository_free(BD_TAKE(publisher->spare));
}
