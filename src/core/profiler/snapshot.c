/* The tallies that the profiler adds to, and copies of them. */
#include "core/profiler/snapshot.h"

#include <pthread.h>
#include <string.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "base/util.h"
#include "core/profiler/tally.h"

enum {
    LABEL_BYTES = 256, /* a longer label keeps its end, which is what tells nodes apart */
    KEY_BYTES = ND_MAX_LABELS * LABEL_BYTES,
    MAX_ROWS = 65536, /* in a table, however many models come and go */
};

typedef struct entry {
    nd_tally tally; /* its labels point into the key */
    UT_hash_handle hh;
    char key[];
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *tables[ND_TABLE_COUNT];

/* Lays the labels end to end, each with its terminator, and returns the size. */
static size_t make_key(const nd_tally *tally, char *key)
{
    size_t size = 0;
    for (int i = 0; i < ND_MAX_LABELS; i++) {
        const char *label = tally->labels[i] ? tally->labels[i] : "";
        size_t whole = strlen(label) + 1, kept = BD_MIN(whole, LABEL_BYTES);
        memcpy(key + size, label + whole - kept, kept);
        size += kept;
    }
    return size;
}

static void point_labels_into(const char *key, nd_tally *tally)
{
    for (int i = 0; i < ND_MAX_LABELS; i++) {
        tally->labels[i] = key;
        key += strlen(key) + 1;
    }
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
static nd_tally *find_or_make(nd_table table, const char *key, size_t size)
{
    entry *found;
    HASH_FIND(hh, tables[table], key, size, found);
    if (found)
        return &found->tally;
    found = HASH_COUNT(tables[table]) < MAX_ROWS ? calloc(1, sizeof *found + size) : NULL;
    if (!found)
        return NULL;
    memcpy(found->key, key, size);
    point_labels_into(found->key, &found->tally);
    HASH_ADD_KEYPTR(hh, tables[table], found->key, size, found);
    if (found->hh.tbl)
        return &found->tally;
    free(found);
    return NULL;
}

void nd_tally_add(nd_table table, const nd_tally *figures)
{
    char key[KEY_BYTES];
    size_t size = make_key(figures, key);
    pthread_mutex_lock(&lock);
    nd_tally *tally = find_or_make(table, key, size);
    if (tally) {
        tally->calls += figures->calls;
        tally->ns += figures->ns;
        tally->slow_calls += figures->slow_calls;
        tally->longest_ns = BD_MAX(tally->longest_ns, figures->longest_ns);
        tally->in_place += figures->in_place;
        tally->runs += figures->runs;
        tally->members += figures->members;
        tally->flops += figures->flops;
    }
    pthread_mutex_unlock(&lock);
}

void nd_tally_clear(void)
{
    pthread_mutex_lock(&lock);
    for (nd_table table = 0; table < ND_TABLE_COUNT; table++) {
        entry *each = tables[table];
        HASH_CLEAR(hh, tables[table]);
        while (each) {
            entry *next = each->hh.next;
            free(each);
            each = next;
        }
    }
    pthread_mutex_unlock(&lock);
}

bd_status nd_profile_append(nd_profile *profile, nd_table table, const nd_tally *row, bd_error *err)
{
    struct nd_tallies *tallies = &profile->tables[table];
    if ((tallies->count & (tallies->count - 1)) == 0) { /* the room doubles at each power of two */
        nd_tally *rows = reallocarray(tallies->rows, BD_MAX(2 * tallies->count, 1), sizeof *rows);
        if (!rows)
            return bd_no_memory(err);
        tallies->rows = rows;
    }
    char key[KEY_BYTES];
    size_t size = make_key(row, key);
    char *labels = malloc(size);
    if (!labels)
        return bd_no_memory(err);
    nd_tally *copy = &tallies->rows[tallies->count++];
    *copy = *row;
    point_labels_into(memcpy(labels, key, size), copy);
    return BD_OK;
}

static int heaviest_first(const void *left, const void *right)
{
    const nd_tally *a = left, *b = right;
    if (a->ns != b->ns)
        return a->ns < b->ns ? 1 : -1;
    return (a->calls < b->calls) - (a->calls > b->calls);
}

bd_status nd_profile_take(nd_profile *out, bd_error *err)
{
    *out = (nd_profile){.mode = nd_profiler_get_mode(), .allocator = nd_allocator_read_stats()};
    bd_status status = BD_OK;
    pthread_mutex_lock(&lock);
    for (nd_table table = 0; table < ND_TABLE_COUNT; table++)
        for (const entry *each = tables[table]; each && status == BD_OK; each = each->hh.next)
            status = nd_profile_append(out, table, &each->tally, err);
    pthread_mutex_unlock(&lock);

    for (struct nd_tallies *tallies = out->tables; tallies < out->tables + ND_TABLE_COUNT; tallies++)
        if (tallies->count > 1)
            qsort(tallies->rows, tallies->count, sizeof(nd_tally), heaviest_first);
    for (size_t i = 0; i < out->tables[ND_BY_OP].count; i++)
        out->invocations += out->tables[ND_BY_OP].rows[i].calls;
    return status;
}

void nd_profile_release(nd_profile *profile)
{
    for (struct nd_tallies *tallies = profile->tables; tallies < profile->tables + ND_TABLE_COUNT;
         tallies++) {
        for (size_t i = 0; i < tallies->count; i++)
            free((void *)tallies->rows[i].labels[0]);
        free(tallies->rows);
    }
    *profile = (nd_profile){0};
}
