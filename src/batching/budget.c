#include "batching/budget.h"

#include <utlist.h>

#include "base/lock.h"
#include "base/util.h"

enum {
    SHARE_OF_SPARE = 2,
    /* An account's oldest reservation leaves this part of what the others hold, for those that come next.
     * Batches that run beside another leave this part of the limit. */
    HEADROOM_PARTS = 16,
    /* Accounts that hold no more than this are let in even while a large request waits for room, and do
     * not keep one of their own from counting as the oldest. */
    SMALL_BYTES = 64 << 10,
    /* Replies that wait for an earlier one of their connection may hold this part of what is not promised. */
    EARLY_REPLY_PARTS = 8,
};

static size_t less_or_zero(size_t a, size_t b)
{
    return a - BD_MIN(a, b);
}

/* The static functions need the lock. */

/* What would be left if the running batches ended. */
static size_t spare_bytes(const bd_budget *budget)
{
    return less_or_zero(budget->usage.limit, budget->usage.used - budget->running);
}

static size_t free_bytes(const bd_budget *budget)
{
    return less_or_zero(budget->usage.limit, budget->usage.used);
}

/* The lock orders these, so they need not cost a fence each. */
static void store(atomic_size_t *figure, size_t value)
{
    atomic_store_explicit(figure, value, memory_order_relaxed);
}

static void resize(bd_reservation *reservation, size_t bytes)
{
    size_t change = bytes - reservation->bytes; /* modulo its size */
    store(&reservation->bytes, bytes);
    store(&reservation->budget->usage.used, reservation->budget->usage.used + change);
    if (reservation->is_answered)
        reservation->budget->unread += change;
    for (int kind = 0; kind < BD_ACCOUNT_KINDS; kind++)
        if (reservation->in[kind].account)
            reservation->in[kind].account->held += change;
}

static void grow_reply(bd_reservation *reservation, size_t more)
{
    resize(reservation, reservation->bytes + more);
    reservation->reply_bytes += more;
}

static void set_answered(bd_reservation *reservation, bool is_answered)
{
    reservation->budget->unread -= reservation->is_answered ? reservation->bytes : 0;
    reservation->budget->unread += is_answered ? reservation->bytes : 0;
    reservation->is_answered = is_answered;
    reservation->reply_bytes = 0;
}

static void resize_run(bd_run_memory *run, size_t bytes)
{
    size_t change = bytes - run->bytes;
    run->bytes = bytes;
    run->budget->running += change;
    store(&run->budget->usage.used, run->budget->usage.used + change);
}

static void leave(bd_reservation *reservation, bd_account_kind kind)
{
    bd_account *account = BD_TAKE(reservation->in[kind].account);
    if (!account)
        return;
    account->held -= reservation->bytes;
    DL_DELETE2(account->reservations, reservation, in[kind].prev, in[kind].next);
}

/* The first of its accounts that would be past its share with `more` bytes and `spare` left, or NULL. */
static const bd_account *account_past_share(const bd_reservation *reservation, size_t more, size_t spare)
{
    const bd_budget *budget = reservation->budget;
    for (int kind = 0; kind < BD_ACCOUNT_KINDS; kind++) {
        const bd_account *account = reservation->in[kind].account;
        if (!account)
            continue;
        size_t to_leave = (account->held + more) / SHARE_OF_SPARE;
        size_t of_others = budget->usage.used - budget->running - account->held;
        if (account->reservations == reservation || account->held - reservation->bytes <= SMALL_BYTES)
            to_leave = BD_MIN(to_leave, of_others / HEADROOM_PARTS);
        if (spare < to_leave)
            return account;
    }
    return NULL;
}

static bd_status refuse(const bd_reservation *reservation, size_t more, bd_error *err)
{
    const bd_budget *budget = reservation->budget;
    size_t limit = budget->usage.limit, bytes;
    if (!bd_checked_add((size_t)reservation->bytes, more, &bytes))
        bytes = SIZE_MAX;
    if (bytes > limit)
        return bd_fail(err, BD_TOO_LARGE, "the request needs %zu bytes of memory, but max_memory is %zu",
                       bytes, limit);
    return bd_fail(
        err, BD_OVERLOADED,
        "the server is busy: the request needs %zu bytes, and other work holds or waits for %zu of "
        "the %zu that max_memory allows",
        bytes, budget->usage.used - reservation->bytes + less_or_zero(budget->promised, budget->running),
        limit);
}

static bool is_small(const bd_reservation *reservation, size_t more)
{
    size_t most = reservation->bytes;
    for (int kind = 0; kind < BD_ACCOUNT_KINDS; kind++)
        if (reservation->in[kind].account)
            most = BD_MAX(most, reservation->in[kind].account->held);
    return most + more <= SMALL_BYTES;
}

static bd_status check(const bd_reservation *reservation, size_t more, bd_error *err)
{
    const bd_budget *budget = reservation->budget;
    if (more > free_bytes(budget))
        return refuse(reservation, more, err);
    size_t spare = spare_bytes(budget) - more, promised = is_small(reservation, more) ? 0 : budget->promised;
    if (spare < promised)
        return refuse(reservation, more, err);
    const bd_account *account = account_past_share(reservation, more, spare - promised);
    if (!account)
        return BD_OK;
    return bd_fail(
        err, BD_OVERLOADED,
        "the server is busy: the requests of this %s hold %zu bytes, which is their share of the %zu "
        "that max_memory allows",
        account->kind == BD_MODEL_ACCOUNT ? "model" : "connection", account->held,
        (size_t)budget->usage.limit);
}

/* Ignores budget->promised, which is kept for just such a request. */
static bool has_share_for_reply(const bd_reservation *reservation, size_t more)
{
    size_t spare = spare_bytes(reservation->budget);
    return more <= spare && (more == 0 || !account_past_share(reservation, more, spare - more));
}

/* The oldest reservation of its sequence, or the oldest that has yet to be answered. */
static const bd_reservation *first_in_sequence(const bd_reservation *reservation, bool may_be_answered)
{
    const bd_reservation *other = reservation->in[BD_CONNECTION_ACCOUNT].account->reservations;
    while (other != reservation && (!other->sequence || other->sequence != reservation->sequence ||
                                    (other->is_answered && !may_be_answered)))
        other = other->in[BD_CONNECTION_ACCOUNT].next;
    return other;
}

/* Replies that cannot be sent before an earlier one would hold for ever the memory that it waits for. */
static bool is_too_early(const bd_reservation *reservation, size_t more)
{
    const bd_budget *budget = reservation->budget;
    const bd_account *connection = reservation->in[BD_CONNECTION_ACCOUNT].account;
    size_t most = less_or_zero(budget->usage.limit, budget->promised) / EARLY_REPLY_PARTS;
    if (!connection || more == 0 || connection->held + more <= most)
        return false;
    const bd_reservation *other = first_in_sequence(reservation, false);
    if (other == reservation)
        return false;
    while ((other = other->in[BD_CONNECTION_ACCOUNT].next))
        if (other->sequence == reservation->sequence)
            more += other->is_answered ? other->bytes : other->reply_bytes;
    return more > most;
}

/* For a request that has no room for `more` bytes. */
static bd_fit blocked_by(const bd_reservation *reservation, size_t more)
{
    const bd_account *connection = reservation->in[BD_CONNECTION_ACCOUNT].account;
    if (connection &&
        (connection->reservations->is_answered || first_in_sequence(reservation, true) != reservation))
        return BD_BEHIND;
    return bd_budget_could_fit(reservation, more, reservation->budget->unread) ? BD_BLOCKED : BD_STALLED;
}

/* Only a request that runs alone, with nothing beside it, may take the last byte. */
static bool has_room_to_run(const bd_run_memory *run, size_t members, size_t more)
{
    const bd_budget *budget = run->budget;
    size_t free = free_bytes(budget);
    if (more > free)
        return false;
    return (members == 1 && budget->running == run->bytes) ||
           free - more >= BD_MIN(run->bytes + more, budget->usage.limit / HEADROOM_PARTS);
}

void bd_account_close(bd_account *account, bd_budget *budget)
{
    BD_LOCK(&budget->lock);
    while (account->reservations)
        leave(account->reservations, account->kind);
}

void bd_reservation_join(bd_reservation *reservation, bd_account *account)
{
    BD_LOCK(&reservation->budget->lock);
    bd_account_kind kind = account->kind;
    if (reservation->in[kind].account == account)
        return;
    leave(reservation, kind);
    set_answered(reservation, false);
    reservation->in[kind].account = account;
    account->held += reservation->bytes;
    DL_APPEND2(account->reservations, reservation, in[kind].prev, in[kind].next);
}

bd_status bd_reservation_check(bd_reservation *reservation, size_t more, bd_error *err)
{
    BD_LOCK(&reservation->budget->lock);
    return check(reservation, more, err);
}

bd_status bd_reservation_grow(bd_reservation *reservation, size_t more, bd_error *err)
{
    BD_LOCK(&reservation->budget->lock);
    BD_TRY(check(reservation, more, err));
    resize(reservation, reservation->bytes + more);
    return BD_OK;
}

void bd_reservation_set(bd_reservation *reservation, size_t bytes)
{
    BD_LOCK(&reservation->budget->lock);
    resize(reservation, bytes);
}

void bd_reservation_charge(bd_reservation *reservation, size_t more)
{
    BD_LOCK(&reservation->budget->lock);
    resize(reservation, reservation->bytes + more);
}

void bd_reservation_shrink(bd_reservation *reservation, size_t less)
{
    BD_LOCK(&reservation->budget->lock);
    resize(reservation, reservation->bytes - less);
}

void bd_reservation_keep_outputs(bd_reservation *reservation, size_t bytes)
{
    BD_LOCK(&reservation->budget->lock);
    resize(reservation, reservation->bytes - reservation->reply_bytes + bytes);
    reservation->reply_bytes = 0;
}

void bd_reservation_leave_model(bd_reservation *reservation, size_t bytes)
{
    BD_LOCK(&reservation->budget->lock);
    leave(reservation, BD_MODEL_ACCOUNT);
    set_answered(reservation, true);
    resize(reservation, bytes);
}

void bd_reservation_release(bd_reservation *reservation)
{
    BD_LOCK(&reservation->budget->lock);
    for (bd_account_kind kind = 0; kind < BD_ACCOUNT_KINDS; kind++)
        leave(reservation, kind);
    set_answered(reservation, false);
    resize(reservation, 0);
}

bd_status bd_budget_check_run(const bd_reservation *reservation, size_t bytes, bd_error *err)
{
    BD_LOCK(&reservation->budget->lock);
    return bytes <= spare_bytes(reservation->budget) ? BD_OK : refuse(reservation, bytes, err);
}

bool bd_budget_could_fit(const bd_reservation *reservation, size_t more, size_t others_bytes)
{
    size_t taken = reservation->bytes + others_bytes + others_bytes / HEADROOM_PARTS;
    return more <= less_or_zero(reservation->budget->usage.limit, taken);
}

size_t bd_budget_room_beside(bd_budget *budget, size_t bytes)
{
    BD_LOCK(&budget->lock);
    return less_or_zero(less_or_zero(spare_bytes(budget), bytes), budget->usage.limit / HEADROOM_PARTS);
}

bd_fit bd_run_memory_add(bd_run_memory *run, size_t run_bytes, bd_reservation *reservation,
                         size_t reply_bytes)
{
    BD_LOCK(&run->budget->lock);
    size_t more = run_bytes + reply_bytes;
    if (is_too_early(reservation, reply_bytes))
        return BD_BEHIND;
    if (!has_share_for_reply(reservation, reply_bytes) || more > spare_bytes(run->budget))
        return blocked_by(reservation, more);
    if (run->bytes + more > run->most_at_start || !has_room_to_run(run, run->members + 1, more))
        return BD_FITS_LATER;
    grow_reply(reservation, reply_bytes);
    resize_run(run, run->bytes + run_bytes);
    run->members++;
    return BD_FITS;
}

bool bd_run_memory_extend(void *run, size_t more)
{
    bd_run_memory *self = run;
    BD_LOCK(&self->budget->lock);
    bool fits = has_room_to_run(self, self->members, more);
    if (fits)
        resize_run(self, self->bytes + more);
    return fits;
}

bool bd_reservation_extend(void *reservation, size_t more)
{
    bd_reservation *self = reservation;
    BD_LOCK(&self->budget->lock);
    bool fits =
        more <= free_bytes(self->budget) && has_share_for_reply(self, more) && !is_too_early(self, more);
    if (fits)
        grow_reply(self, more);
    return fits;
}

void bd_reservation_drop_reply(bd_reservation *reservation)
{
    BD_LOCK(&reservation->budget->lock);
    resize(reservation, reservation->bytes - reservation->reply_bytes);
    reservation->reply_bytes = 0;
}

void bd_run_memory_shrink_to(bd_run_memory *run, size_t bytes)
{
    BD_LOCK(&run->budget->lock);
    resize_run(run, bytes);
}
