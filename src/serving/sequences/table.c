#include "serving/sequences/table.h"

#include <inttypes.h>
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <utlist.h>

#include "base/lock.h"

enum {
    STATE_PARTS = 2, /* states may take this part of max_memory */
    NODE_BYTES = 64, /* of tsearch, and malloc's own */
};

typedef struct bd_sequence_undo {
    struct bd_sequence_undo *next;
    bd_live_sequence *sequence;
    uint64_t change_count; /* with this change */
    bool is_start, had_begun;
    size_t state_bytes; /* which count in the request's memory */
    nd_array states[];
} bd_sequence_undo;

/* The static functions need the lock, unless they say otherwise. */

static int compare(const void *first, const void *second)
{
    const bd_sequence_id *a = first, *b = second;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    if (a->text.size != b->text.size)
        return a->text.size < b->text.size ? -1 : 1;
    return a->text.size ? memcmp(a->text.bytes, b->text.bytes, a->text.size) : 0;
}

static bd_sequence_id id_of(const bd_call *call)
{
    const bd_sequence_tag *tag = &call->infer.sequence;
    return (bd_sequence_id){call->request.sender.key, tag->number, {tag->text, tag->text_size}};
}

static bd_live_sequence *find(const bd_sequence_table *table, bd_sequence_id id)
{
    bd_live_sequence **found = (bd_live_sequence **)tfind(&id, &table->tree, compare);
    return found ? *found : NULL;
}

static size_t entry_size(const bd_sequence_table *table, size_t text_size)
{
    return sizeof(bd_live_sequence) + 2 * table->state_count * sizeof(nd_array) + text_size;
}

static void update_budget(bd_sequences *all)
{
    if (all->memory.bytes != all->bytes)
        bd_reservation_set(&all->memory, all->bytes);
}

static void set_open(bd_live_sequence *sequence, bool is_open)
{
    if (is_open != sequence->is_open)
        sequence->table->open_count += is_open ? 1 : SIZE_MAX;
    sequence->is_open = is_open;
}

/* One whose end is on its way leaves its place to the next, which a client may start at once. */
static void review_open(bd_live_sequence *sequence)
{
    const bd_call *last = sequence->calls ? sequence->calls->in_sequence.prev : NULL;
    set_open(sequence, last ? !last->infer.sequence.is_end : sequence->has_begun);
}

static void remove_sequence(bd_sequences *all, bd_live_sequence *sequence)
{
    bd_sequence_table *table = sequence->table;
    set_open(sequence, false);
    tdelete(sequence, &table->tree, compare);
    if (!table->tree)
        DL_DELETE(all->tables, table);
    all->bytes -= entry_size(table, sequence->id.text.size) + NODE_BYTES + sequence->state_bytes;
}

/* Without the lock, since it may free the version. */
static void free_sequence(bd_live_sequence *sequence)
{
    bd_version *version = sequence->table->version;
    for (size_t i = 0; i < sequence->table->state_count; i++)
        nd_release(&sequence->states[i]);
    free(sequence);
    bd_version_unref(version);
}

/* If none has expired, it sets when the first will. */
static bd_live_sequence *take_expired(bd_sequences *all, uint64_t now_ns)
{
    all->due_ns = BD_NEVER;
    for (bd_sequence_table *table = all->tables; table; table = table->next) {
        bd_live_sequence *oldest = table->idle;
        if (oldest && oldest->due_ns <= now_ns) {
            DL_DELETE(table->idle, oldest);
            remove_sequence(all, oldest);
            update_budget(all);
            return oldest;
        }
        if (oldest)
            all->due_ns = BD_MIN(all->due_ns, oldest->due_ns);
    }
    return NULL;
}

static void *expire(void *context)
{
    bd_sequences *all = context;
    pthread_setname_np(pthread_self(), "batchd-sequence");
    BD_LOCK(&all->lock);
    for (;;) {
        bd_live_sequence *expired = take_expired(all, all->is_stopped ? BD_NEVER : bd_now_ns());
        if (expired) {
            pthread_mutex_unlock(&all->lock);
            free_sequence(expired);
            pthread_mutex_lock(&all->lock);
        } else if (all->is_stopped) {
            return NULL;
        } else {
            bd_wait_until(&all->has_news, &all->lock, all->due_ns);
        }
    }
}

static bd_status start_thread(bd_sequences *all, bd_error *err)
{
    sigset_t every, before;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    int error = pthread_create(&all->thread, NULL, expire, all);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return bd_fail(err, BD_OVERLOADED, "cannot start a thread for sequences: %s", strerror(error));
    all->has_thread = true;
    return BD_OK;
}

void bd_sequences_stop(bd_sequences *all)
{
    if (!all->has_thread)
        return;
    pthread_mutex_lock(&all->lock);
    all->is_stopped = true;
    pthread_cond_signal(&all->has_news);
    pthread_mutex_unlock(&all->lock);
    pthread_join(all->thread, NULL);
}

static bd_status check_room(const bd_sequences *all, size_t own, size_t more, bd_error *err)
{
    size_t most = all->memory.budget->usage.limit / STATE_PARTS;
    if (own + more > most)
        return bd_fail(err, BD_TOO_LARGE,
                       "the sequence's state would take %zu bytes, but states may take half of max_memory, "
                       "which is %zu",
                       own + more, most);
    if (all->bytes + more > most)
        return bd_fail(err, BD_OVERLOADED,
                       "the server is busy: the states of sequences hold %zu bytes, and may take half of "
                       "max_memory, which is %zu; try again when some have ended",
                       all->bytes, most);
    return BD_OK;
}

static bd_status add_sequence(bd_sequences *all, bd_sequence_table *table, bd_sequence_id id,
                              bd_live_sequence **out, bd_error *err)
{
    size_t size = entry_size(table, id.text.size);
    if (!all->has_thread)
        BD_TRY(start_thread(all, err));
    BD_TRY(check_room(all, 0, size + NODE_BYTES, err));
    BD_AUTO_FREE bd_live_sequence *sequence = calloc(1, size);
    if (!sequence)
        return bd_no_memory(err);
    id.text.bytes = memcpy((char *)sequence + size - id.text.size, id.text.bytes, id.text.size);
    sequence->id = id;
    sequence->table = table;
    bool is_listed = table->tree;
    if (!tsearch(sequence, &table->tree, compare))
        return bd_no_memory(err);
    if (!is_listed)
        DL_APPEND(all->tables, table);
    all->bytes += size + NODE_BYTES;
    bd_version_ref(table->version);
    *out = BD_TAKE(sequence);
    return BD_OK;
}

/* Clients look for the first words, which are Triton's. */
bd_status bd_sequence_fail_unknown(const bd_sequence_table *table, const bd_sequence_tag *tag, bd_error *err)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, tag->number);
    return bd_fail(err, BD_INVALID,
                   "inference request for sequence %s to model '%s' must specify the START flag on the first "
                   "request of the sequence: it is unknown, has ended, or was idle for %" PRIu64
                   " microseconds",
                   tag->text_size ? bd_quote((nd_string){tag->text, tag->text_size}).text : digits,
                   table->version->name, table->idle_ns / BD_NS_PER_US);
}

bd_status bd_sequence_join(bd_sequence_table *table, bd_call *call, bool *is_first, bd_error *err)
{
    bd_sequences *all = call->calls->sequences;
    const bd_sequence_tag *tag = &call->infer.sequence;
    BD_LOCK(&all->lock);
    bd_live_sequence *sequence = find(table, id_of(call));
    if (!sequence && !tag->is_start)
        return bd_sequence_fail_unknown(table, tag, err);
    if (tag->is_start && !(sequence && sequence->is_open) && table->open_count >= table->limit)
        return bd_fail(err, BD_OVERLOADED,
                       "model \"%s\" has the %zu open sequences that max_sequences, or else "
                       "max_candidate_sequences, allows; try again when one has ended",
                       table->version->name, table->limit);
    if (!sequence)
        BD_TRY(add_sequence(all, table, id_of(call), &sequence, err));
    else if (!sequence->calls && !sequence->undo_count)
        DL_DELETE(table->idle, sequence);
    if (tag->is_start)
        sequence->serial = ++all->last_serial;
    *is_first = !sequence->calls;
    call->in_sequence.sequence = sequence;
    DL_APPEND2(sequence->calls, call, in_sequence.prev, in_sequence.next);
    review_open(sequence);
    return BD_OK;
}

/* Takes the lock. */
static bd_status resize(const bd_call *call, size_t bytes, bd_error *err)
{
    bd_sequences *all = call->calls->sequences;
    bd_live_sequence *sequence = call->in_sequence.sequence;
    if (bytes == sequence->state_bytes)
        return BD_OK;
    BD_LOCK(&all->lock);
    if (bytes > sequence->state_bytes)
        BD_TRY(check_room(all, sequence->state_bytes, bytes - sequence->state_bytes, err));
    all->bytes += bytes - sequence->state_bytes;
    sequence->state_bytes = bytes;
    return BD_OK;
}

bd_status bd_sequence_advance(bd_call *call, size_t bytes, bd_error *err)
{
    bd_live_sequence *sequence = call->in_sequence.sequence;
    size_t count = sequence->table->state_count, old_bytes = sequence->state_bytes;
    BD_AUTO_FREE bd_sequence_undo *undo =
        call->parent ? malloc(sizeof *undo + count * sizeof(nd_array)) : NULL;
    if (call->parent && !undo)
        return bd_no_memory(err);
    BD_TRY(resize(call, bytes, err));
    sequence->change_count++;
    if (undo) {
        *undo = (bd_sequence_undo){
            NULL,     sequence, sequence->change_count, call->infer.sequence.is_start, sequence->has_begun,
            old_bytes};
        bd_reservation_charge(bd_call_memory(call), old_bytes);
    }
    for (size_t i = 0; i < count; i++) {
        if (undo)
            undo->states[i] = sequence->states[i];
        else
            nd_release(&sequence->states[i]);
        sequence->states[i] = sequence->states[count + i];
        sequence->states[count + i] = (nd_array){0};
    }
    call->in_sequence.undo = BD_TAKE(undo);
    return BD_OK;
}

static bool is_named(const bd_sequence_table *table, nd_string name, nd_string number)
{
    return bd_string_is(name, table->version->name) &&
           (!number.size || bd_string_is(number, table->version->number));
}

static void supersede(const bd_sequences *all, const bd_live_sequence *fresh)
{
    for (const bd_sequence_table *table = all->tables; table; table = table->next) {
        bool is_related = is_named(table, bd_string(fresh->table->version->name), (nd_string){0});
        bd_live_sequence *same = is_related ? find(table, fresh->id) : NULL;
        if (same && same->serial <= fresh->serial)
            same->is_superseded = same != fresh;
    }
}

static void take_out(bd_call *call)
{
    bd_live_sequence *sequence = BD_TAKE(call->in_sequence.sequence);
    DL_DELETE2(sequence->calls, call, in_sequence.prev, in_sequence.next);
    review_open(sequence);
}

static void rest(bd_sequences *all, bd_live_sequence *sequence)
{
    uint64_t now_ns = bd_now_ns();
    sequence->due_ns = now_ns + BD_MIN(sequence->table->idle_ns, BD_NEVER - now_ns);
    DL_APPEND(sequence->table->idle, sequence);
    if (sequence->due_ns < all->due_ns) {
        all->due_ns = sequence->due_ns;
        pthread_cond_signal(&all->has_news);
    }
}

/* Whether it is over, and is now the caller's to free. */
static bool put_away(bd_sequences *all, bd_live_sequence *sequence)
{
    bool is_in_use = sequence->calls || sequence->undo_count, is_over = !is_in_use && !sequence->has_begun;
    if (is_over)
        remove_sequence(all, sequence);
    else if (!is_in_use)
        rest(all, sequence);
    update_budget(all);
    return is_over;
}

bd_call *bd_sequence_leave(bd_call *call)
{
    bd_sequences *all = call->calls->sequences;
    bd_live_sequence *sequence = call->in_sequence.sequence;
    const bd_sequence_tag *tag = &call->infer.sequence;
    pthread_mutex_lock(&all->lock);
    if (call->request.error.status == BD_OK) {
        sequence->has_begun = !tag->is_end;
        if (tag->is_start && !call->in_sequence.undo)
            supersede(all, sequence);
    }
    sequence->undo_count += call->in_sequence.undo != NULL;
    take_out(call);
    bd_call *next = sequence->calls;
    bool is_over = put_away(all, sequence);
    pthread_mutex_unlock(&all->lock);
    if (is_over)
        free_sequence(sequence); /* the call still holds the version */
    return next;
}

void bd_sequences_keep_undo(bd_call *step)
{
    bd_call *call = step;
    while (call->parent)
        call = call->parent;
    bd_sequence_undo *undo = BD_TAKE(step->in_sequence.undo);
    if (undo)
        LL_PREPEND(call->in_sequence.undo, undo);
}

/* Takes the lock. Leaves in `undo` the states that are no longer needed, and returns as put_away does. */
static bool conclude(bd_sequences *all, bd_sequence_undo *undo, bool has_failed)
{
    bd_live_sequence *sequence = undo->sequence;
    BD_LOCK(&all->lock);
    if (has_failed && !sequence->calls && sequence->change_count == undo->change_count) {
        for (size_t i = 0; i < sequence->table->state_count; i++) {
            nd_array undone = sequence->states[i];
            sequence->states[i] = undo->states[i];
            undo->states[i] = undone;
        }
        all->bytes += undo->state_bytes - sequence->state_bytes;
        sequence->state_bytes = undo->state_bytes;
        sequence->has_begun = undo->had_begun;
        sequence->change_count--;
        review_open(sequence);
    } else if (undo->is_start) {
        supersede(all, sequence);
    }
    sequence->undo_count--;
    return put_away(all, sequence);
}

void bd_sequences_conclude(bd_call *call, bool has_failed)
{
    for (bd_sequence_undo *undo; (undo = call->in_sequence.undo); free(undo)) {
        call->in_sequence.undo = undo->next;
        const bd_sequence_table *table = undo->sequence->table;
        bd_version *version = bd_version_ref(table->version); /* so that the loop does not free it */
        if (conclude(call->calls->sequences, undo, has_failed))
            free_sequence(undo->sequence);
        for (size_t i = 0; i < table->state_count; i++)
            nd_release(&undo->states[i]);
        bd_reservation_shrink(&call->memory, undo->state_bytes);
        bd_calls_drop_version(call->calls, version);
    }
}

bool bd_sequence_withdraw(bd_call *call)
{
    BD_LOCK(&call->calls->sequences->lock);
    bool waits = call->in_sequence.sequence && call->in_sequence.sequence->calls != call;
    if (waits)
        take_out(call);
    return waits;
}

bd_version *bd_sequences_find_other(bd_sequences *all, nd_string name, nd_string number,
                                    const bd_version *other_than)
{
    BD_LOCK(&all->lock);
    for (const bd_sequence_table *table = all->tables; table; table = table->next)
        if (table->version != other_than && is_named(table, name, number))
            return bd_version_ref(table->version);
    return NULL;
}

bd_version *bd_sequences_find_owner(const bd_call *call, nd_string name, nd_string number)
{
    bd_sequences *all = call->calls->sequences;
    BD_LOCK(&all->lock);
    const bd_live_sequence *latest = NULL;
    for (const bd_sequence_table *table = all->tables; table; table = table->next) {
        const bd_live_sequence *found = is_named(table, name, number) ? find(table, id_of(call)) : NULL;
        if (found && !found->is_superseded && (!latest || found->serial > latest->serial))
            latest = found;
    }
    return latest ? bd_version_ref(latest->table->version) : NULL;
}
