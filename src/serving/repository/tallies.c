#include "serving/repository/tallies.h"

#include <stdlib.h>
#include <string.h>

enum {
    WORDS = sizeof(bd_tally) / sizeof(uint64_t)
};

typedef struct word {
    uint64_t place, value; /* each tally begins with place 0, whatever its value */
} word;

struct bd_tallies {
    size_t references, count;
    word words[];
};

bool bd_tallies_add(bd_tallies **tallies, const bd_tally *tally)
{
    uint64_t values[WORDS];
    memcpy(values, tally, sizeof values);
    size_t count = *tallies ? (*tallies)->count : 0, more = 0;
    for (size_t i = 0; i < WORDS; i++)
        more += i == 0 || values[i];
    bd_tallies *grown = realloc(*tallies, sizeof *grown + (count + more) * sizeof(word));
    if (!grown)
        return false;
    *grown = (bd_tallies){1, count};
    for (size_t i = 0; i < WORDS; i++)
        if (i == 0 || values[i])
            grown->words[grown->count++] = (word){i, values[i]};
    *tallies = grown;
    return true;
}

bool bd_tallies_next(const bd_tallies *tallies, size_t *cursor, bd_tally *out)
{
    if (!tallies || *cursor == tallies->count)
        return false;
    memset(out, 0, sizeof *out);
    do {
        const word *next = &tallies->words[(*cursor)++];
        memcpy((char *)out + next->place * sizeof next->value, &next->value, sizeof next->value);
    } while (*cursor < tallies->count && tallies->words[*cursor].place);
    return true;
}

bd_tallies *bd_tallies_ref(bd_tallies *tallies)
{
    if (tallies)
        tallies->references++;
    return tallies;
}

void bd_tallies_unref(bd_tallies *tallies)
{
    if (tallies && --tallies->references == 0)
        free(tallies);
}
