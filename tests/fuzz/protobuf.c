/* Mutates protobuf without a schema. A byte added inside a nested message would only break the lengths
 * around it, so plain mutation seldom gets past the decoder. */
#include "fuzz.h"

enum {
    VARINT = 0,
    FIXED_64 = 1,
    SIZED = 2,
    FIXED_32 = 5,
    LONGEST_VARINT = 10,
    LEAF_GROWTH = 64,
};

typedef struct field {
    uint64_t key, number; /* the latter of a varint */
    nd_string whole, payload;
} field;

static bool take_varint(nd_string *rest, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < BD_MIN(rest->size, LONGEST_VARINT); i++) {
        *value |= (uint64_t)(rest->bytes[i] & 0x7f) << 7 * i;
        if (!(rest->bytes[i] & 0x80)) {
            *rest = fuzz_after(*rest, i + 1);
            return true;
        }
    }
    return false;
}

static void add_varint(bd_bytes *out, uint64_t value)
{
    do {
        bd_bytes_add(out, &(uint8_t){(value & 0x7f) | (value > 0x7f) << 7}, 1);
    } while (value >>= 7);
}

static bool take_field(nd_string *rest, field *out)
{
    const char *start = rest->bytes;
    if (!take_varint(rest, &out->key) || out->key < 8)
        return false;
    unsigned type = out->key & 7;
    if (type != FIXED_64 && type != FIXED_32 &&
        !((type == VARINT || type == SIZED) && take_varint(rest, &out->number)))
        return false;
    uint64_t size = type == SIZED ? out->number : type == FIXED_64 ? 8 : type == FIXED_32 ? 4 : 0;
    if (size > rest->size)
        return false;
    out->payload = (nd_string){rest->bytes, size};
    *rest = fuzz_after(*rest, size);
    out->whole = (nd_string){start, (size_t)(rest->bytes - start)};
    return true;
}

/* False if it is not a message, or an empty one. Each field is as likely as any other. */
static bool pick_field(nd_string message, unsigned *state, field *picked)
{
    size_t count = 0;
    for (field each = {0}; message.size;) {
        if (!take_field(&message, &each))
            return false;
        if (fuzz_pick(state, ++count) == 0)
            *picked = each;
    }
    return count;
}

static uint64_t mutate_number(uint64_t number, unsigned *state)
{
    uint64_t nudge = fuzz_pick(state, 5) - 2;
    uint64_t choices[] = {number + nudge, nudge, fuzz_pick(state, 25), (1ULL << fuzz_pick(state, 64)) + nudge,
                          (1ULL << (fuzz_pick(state, 2) ? 31 : 63)) + nudge};
    return choices[fuzz_pick(state, BD_COUNT(choices))];
}

/* Shapes and indices are raw 64-bit integers, so those get their share of the changes. */
static void mutate_leaf(nd_string leaf, unsigned *state, bd_bytes *out)
{
    uint8_t *copy = (uint8_t *)bd_bytes_room(out, leaf.size + LEAF_GROWTH);
    memcpy(copy, leaf.bytes, leaf.size);
    uint64_t number;
    if (leaf.size == 0 || leaf.size % sizeof number || fuzz_pick(state, 3) == 0) {
        out->size += LLVMFuzzerMutate(copy, leaf.size, leaf.size + LEAF_GROWTH);
        return;
    }
    uint8_t *place = copy + fuzz_pick(state, leaf.size / sizeof number) * sizeof number;
    memcpy(&number, place, sizeof number);
    number = mutate_number(number, state);
    memcpy(place, &number, sizeof number);
    out->size += leaf.size;
}

static void mutate_message(nd_string message, unsigned *state, bd_bytes *out);

static void mutate_field(const field *old, unsigned *state, bd_bytes *out)
{
    add_varint(out, old->key);
    BD_AUTO_BYTES payload = {0};
    if ((old->key & 7) == VARINT) {
        add_varint(out, mutate_number(old->number, state));
    } else if ((old->key & 7) == SIZED) {
        mutate_message(old->payload, state, &payload);
        add_varint(out, payload.size);
    } else {
        bd_bytes_add(&payload, old->payload.bytes, old->payload.size);
        LLVMFuzzerMutate((uint8_t *)payload.data, payload.size, payload.size);
    }
    bd_bytes_add(out, payload.data, payload.size);
}

static void mutate_message(nd_string message, unsigned *state, bd_bytes *out)
{
    field old = {0}, other = {0};
    if (!pick_field(message, state, &old) || !pick_field(message, state, &other) ||
        fuzz_pick(state, 50) == 0) {
        mutate_leaf(message, state, out);
        return;
    }
    /* Of two fields the longer is taken, because that is where most of the message is. */
    if (other.whole.size > old.whole.size && fuzz_pick(state, 4)) {
        field shorter = old;
        old = other;
        other = shorter;
    }
    size_t start = (size_t)(old.whole.bytes - message.bytes), choice = fuzz_pick(state, 24);
    bd_bytes_add(out, message.bytes, start);
    if (choice > 2)
        mutate_field(&old, state, out);
    if (choice == 1 || choice == 2) /* another takes its place or joins it; with 0 it is dropped */
        bd_bytes_add(out, other.whole.bytes, other.whole.size);
    nd_string rest = fuzz_after(message, start + (choice == 2 ? 0 : old.whole.size));
    bd_bytes_add(out, rest.bytes, rest.size);
}

size_t fuzz_mutate_protobuf(uint8_t *data, size_t size, size_t room, unsigned *state)
{
    BD_AUTO_BYTES changed = {0};
    mutate_message((nd_string){(const char *)data, size}, state, &changed);
    if (changed.size == 0 || changed.size > room)
        return size;
    memcpy(data, changed.data, changed.size);
    return changed.size;
}
