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

/* The slot that holds `text`, or the empty one where it belongs. An empty text matches none. */
static bd_vocab_slot *slot_of(const bd_vocab *vocab, nd_string text, uint32_t hash)
{
    for (size_t place = hash ^ hash >> 16;; place++) {
        bd_vocab_slot *slot = &vocab->slots[place & (vocab->slot_count - 1)];
        if (!slot->number)
            return slot;
        const bd_token *token = &vocab->tokens[slot->number - 1];
        if (slot->hash == hash && text.size && token->size == text.size &&
            memcmp(vocab->text + token->offset, text.bytes, text.size) == 0)
            return slot;
    }
}

static const bd_token *token_in(const bd_vocab *vocab, const bd_vocab_slot *slot)
{
    return slot->number ? &vocab->tokens[slot->number - 1] : NULL;
}

static bool grow_slots(bd_vocab *vocab)
{
    size_t old_count = vocab->slot_count, count = old_count ? 2 * old_count : 16;
    bd_vocab_slot *old = vocab->slots, *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    vocab->slots = slots;
    vocab->slot_count = count;
    for (size_t i = 0; i < old_count; i++)
        if (old[i].number)
            *slot_of(vocab, bd_string(""), old[i].hash) = old[i];
    free(old);
    return true;
}

static bool grow_tokens(bd_vocab *vocab)
{
    size_t capacity = 2 * vocab->count + 16;
    bd_token *tokens = capacity <= INT32_MAX ? realloc(vocab->tokens, capacity * sizeof *tokens) : NULL;
    if (!tokens)
        return false;
    vocab->tokens = tokens;
    vocab->capacity = capacity;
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
    if ((5 * vocab->distinct >= 3 * vocab->slot_count && !grow_slots(vocab)) ||
        (vocab->count == vocab->capacity && !grow_tokens(vocab)) ||
        (text.size > vocab->text_capacity - vocab->text_size && !grow_text(vocab, text.size)))
        return bd_no_memory(err);
    vocab->tokens[vocab->count++] = (bd_token){(uint32_t)vocab->text_size, (uint32_t)text.size, id, flags};
    if (text.size == 0)
        return BD_OK;
    uint32_t hash = hash_of(text);
    bd_vocab_slot *slot = slot_of(vocab, text, hash);
    vocab->distinct += !slot->number;
    *slot = (bd_vocab_slot){hash, (uint32_t)vocab->count};
    memcpy(vocab->text + vocab->text_size, text.bytes, text.size);
    vocab->text_size += text.size;
    size_t *longest = &vocab->longest[(uint8_t)text.bytes[0]];
    *longest = BD_MAX(*longest, text.size);
    vocab->longest_of_all = BD_MAX(vocab->longest_of_all, text.size);
    return BD_OK;
}

static int compare_ids(const void *first, const void *second, void *tokens)
{
    uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
    int32_t a_id = ((const bd_token *)tokens)[a].id, b_id = ((const bd_token *)tokens)[b].id;
    return a_id != b_id ? (a_id > b_id) - (a_id < b_id) : (a > b) - (a < b);
}

bd_status bd_vocab_index(bd_vocab *vocab, bd_error *err)
{
    size_t ordered = 0;
    while (ordered < vocab->count && (size_t)vocab->tokens[ordered].id == ordered)
        ordered++;
    if (ordered == vocab->count)
        return BD_OK;
    if (!(vocab->by_id = calloc(vocab->count, sizeof *vocab->by_id)))
        return bd_no_memory(err);
    for (uint32_t i = 0; i < vocab->count; i++)
        vocab->by_id[i] = i;
    qsort_r(vocab->by_id, vocab->count, sizeof *vocab->by_id, compare_ids, vocab->tokens);
    return BD_OK;
}

const bd_token *bd_vocab_find(const bd_vocab *vocab, nd_string text)
{
    return vocab->count ? token_in(vocab, slot_of(vocab, text, hash_of(text))) : NULL;
}

/* Of several with the id, the last. */
const bd_token *bd_vocab_find_id(const bd_vocab *vocab, int32_t id)
{
    if (!vocab->by_id)
        return (size_t)id < vocab->count ? &vocab->tokens[id] : NULL;
    size_t low = 0;
    for (size_t high = vocab->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (vocab->tokens[vocab->by_id[middle]].id <= id)
            low = middle + 1;
        else
            high = middle;
    }
    const bd_token *token = low ? &vocab->tokens[vocab->by_id[low - 1]] : NULL;
    return token && token->id == id ? token : NULL;
}

const bd_token *bd_vocab_next_prefix(const bd_vocab *vocab, bd_prefixes *walk)
{
    nd_string text = walk->text;
    size_t most = text.size ? BD_MIN(text.size, vocab->longest[(uint8_t)text.bytes[0]]) : 0;
    while (walk->size < most) {
        walk->hash = extend_hash(walk->size ? walk->hash : EMPTY_HASH, text.bytes[walk->size]);
        if (++walk->size < text.size && (text.bytes[walk->size] & 0xc0) == 0x80)
            continue; /* no token ends inside a character */
        const bd_token *token =
            token_in(vocab, slot_of(vocab, (nd_string){text.bytes, walk->size}, walk->hash));
        if (token)
            return token;
    }
    return NULL;
}

const bd_token *bd_vocab_longest_prefix(const bd_vocab *vocab, nd_string text)
{
    const bd_token *found = NULL;
    bd_prefixes walk = {text};
    for (const bd_token *token; (token = bd_vocab_next_prefix(vocab, &walk));)
        found = token;
    return found;
}

size_t bd_vocab_footprint(const bd_vocab *vocab)
{
    return vocab->count * (sizeof *vocab->tokens + (vocab->by_id ? sizeof *vocab->by_id : 0)) +
           vocab->slot_count * sizeof *vocab->slots + vocab->text_size;
}

void bd_vocab_release(bd_vocab *vocab)
{
    free(vocab->tokens);
    free(vocab->slots);
    free(vocab->by_id);
    free(vocab->text);
    *vocab = (bd_vocab){0};
}
