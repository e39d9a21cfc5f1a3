#include "text/vocab.h"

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
static bd_token *slot_of(const bd_vocab *vocab, nd_string text, uint32_t hash)
{
    for (size_t place = hash ^ hash >> 16;; place++) {
        bd_token *slot = &vocab->slots[place & (vocab->slot_count - 1)];
        if (!slot->size || (slot->hash == hash && slot->size == text.size &&
                            memcmp(vocab->text + slot->offset, text.bytes, text.size) == 0))
            return slot;
    }
}

static bool grow_slots(bd_vocab *vocab)
{
    size_t old_count = vocab->slot_count, count = old_count ? 2 * old_count : 16;
    bd_token *old = vocab->slots, *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    vocab->slots = slots;
    vocab->slot_count = count;
    for (size_t i = 0; i < old_count; i++)
        if (old[i].size)
            *slot_of(vocab, (nd_string){vocab->text + old[i].offset, old[i].size}, old[i].hash) = old[i];
    free(old);
    return true;
}

static bool grow_text(bd_vocab *vocab, size_t more)
{
    size_t capacity = 2 * (vocab->text_size + more);
    char *text = capacity <= UINT32_MAX ? realloc(vocab->text, capacity) : NULL;
    if (!text)
        return false;
    vocab->text = text;
    vocab->text_capacity = capacity;
    return true;
}

bd_status bd_vocab_add(bd_vocab *vocab, nd_string text, int32_t id, unsigned flags, bd_error *err)
{
    if (text.size == 0)
        return BD_OK;
    if ((2 * vocab->count >= vocab->slot_count && !grow_slots(vocab)) ||
        (text.size > vocab->text_capacity - vocab->text_size && !grow_text(vocab, text.size)))
        return bd_no_memory(err);
    uint32_t hash = hash_of(text);
    bd_token *slot = slot_of(vocab, text, hash);
    vocab->count += !slot->size;
    *slot = (bd_token){(uint32_t)vocab->text_size, (uint32_t)text.size, hash, id, flags};
    memcpy(vocab->text + vocab->text_size, text.bytes, text.size);
    vocab->text_size += text.size;
    size_t *longest = &vocab->longest[(uint8_t)text.bytes[0]];
    *longest = BD_MAX(*longest, text.size);
    return BD_OK;
}

const bd_token *bd_vocab_find(const bd_vocab *vocab, nd_string text)
{
    const bd_token *slot = vocab->count ? slot_of(vocab, text, hash_of(text)) : NULL;
    return slot && slot->size ? slot : NULL;
}

const bd_token *bd_vocab_longest_prefix(const bd_vocab *vocab, nd_string text)
{
    const bd_token *found = NULL;
    size_t most = text.size ? BD_MIN(text.size, vocab->longest[(uint8_t)text.bytes[0]]) : 0;
    uint32_t hash = EMPTY_HASH;
    for (size_t size = 1; size <= most; size++) {
        hash = extend_hash(hash, text.bytes[size - 1]);
        const bd_token *slot = slot_of(vocab, (nd_string){text.bytes, size}, hash);
        if (slot->size)
            found = slot;
    }
    return found;
}

void bd_vocab_release(bd_vocab *vocab)
{
    free(vocab->slots);
    free(vocab->text);
    *vocab = (bd_vocab){0};
}
