#include "text/lexicon.h"

#include <string.h>

#include "base/util.h"

/* FNV-1a, because the hash of each prefix follows from that of the one before. */
static const uint32_t EMPTY_HASH = 2166136261U;

static uint32_t extend_hash(uint32_t hash, char byte)
{
    return (hash ^ (uint8_t)byte) * 16777619U;
}

static uint32_t hash_of(nd_string text)
{
    uint32_t hash = EMPTY_HASH;
    for (size_t i = 0; i < text.size; i++)
        hash = extend_hash(hash, text.bytes[i]);
    return hash;
}

/* The slot that holds `text`, or the empty one where it belongs. */
static bd_lexeme *slot_of(const bd_lexicon *lexicon, nd_string text, uint32_t hash)
{
    for (size_t place = hash ^ hash >> 16;; place++) {
        bd_lexeme *slot = &lexicon->slots[place & (lexicon->slot_count - 1)];
        if (!slot->size || (slot->hash == hash && slot->size == text.size &&
                            memcmp(lexicon->text + slot->offset, text.bytes, text.size) == 0))
            return slot;
    }
}

static bool grow_slots(bd_lexicon *lexicon)
{
    size_t old_count = lexicon->slot_count, count = old_count ? 2 * old_count : 16;
    bd_lexeme *old = lexicon->slots, *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    lexicon->slots = slots;
    lexicon->slot_count = count;
    for (size_t i = 0; i < old_count; i++)
        if (old[i].size)
            *slot_of(lexicon, (nd_string){lexicon->text + old[i].offset, old[i].size}, old[i].hash) = old[i];
    free(old);
    return true;
}

static bool grow_text(bd_lexicon *lexicon, size_t more)
{
    size_t capacity = 2 * (lexicon->text_size + more);
    char *text = capacity <= UINT32_MAX ? realloc(lexicon->text, capacity) : NULL;
    if (!text)
        return false;
    lexicon->text = text;
    lexicon->text_capacity = capacity;
    return true;
}

bd_status bd_lexicon_add(bd_lexicon *lexicon, nd_string text, int32_t id, unsigned flags, bd_error *err)
{
    if (text.size == 0)
        return BD_OK;
    if ((2 * lexicon->count >= lexicon->slot_count && !grow_slots(lexicon)) ||
        (text.size > lexicon->text_capacity - lexicon->text_size && !grow_text(lexicon, text.size)))
        return bd_no_memory(err);
    uint32_t hash = hash_of(text);
    bd_lexeme *slot = slot_of(lexicon, text, hash);
    lexicon->count += !slot->size;
    *slot = (bd_lexeme){(uint32_t)lexicon->text_size, (uint32_t)text.size, hash, id, flags};
    memcpy(lexicon->text + lexicon->text_size, text.bytes, text.size);
    lexicon->text_size += text.size;
    size_t *longest = &lexicon->longest[(uint8_t)text.bytes[0]];
    *longest = BD_MAX(*longest, text.size);
    return BD_OK;
}

const bd_lexeme *bd_lexicon_find(const bd_lexicon *lexicon, nd_string text)
{
    const bd_lexeme *slot = lexicon->count ? slot_of(lexicon, text, hash_of(text)) : NULL;
    return slot && slot->size ? slot : NULL;
}

const bd_lexeme *bd_lexicon_longest_prefix(const bd_lexicon *lexicon, nd_string text)
{
    const bd_lexeme *found = NULL;
    size_t most = text.size ? BD_MIN(text.size, lexicon->longest[(uint8_t)text.bytes[0]]) : 0;
    uint32_t hash = EMPTY_HASH;
    for (size_t size = 1; size <= most; size++) {
        hash = extend_hash(hash, text.bytes[size - 1]);
        const bd_lexeme *slot = slot_of(lexicon, (nd_string){text.bytes, size}, hash);
        if (slot->size)
            found = slot;
    }
    return found;
}

void bd_lexicon_release(bd_lexicon *lexicon)
{
    free(lexicon->slots);
    free(lexicon->text);
    *lexicon = (bd_lexicon){0};
}
