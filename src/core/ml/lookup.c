#include "core/ml/lookup.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/util.h"

typedef struct entry {
    int64_t number;    /* an integer, a float's bits, a long string's size, or a short string */
    const char *bytes; /* NULL but for long strings */
} entry;

struct nd_lookup {
    bool has_float_keys;
    uint64_t seed; /* odd, and such that nobody can choose keys that collide */
    size_t mask;
    uint32_t *slots; /* a hash table of positions plus 1, at most half full */
    entry entries[];
};

static bool read_float(double x, bool has_float_keys, entry *out)
{
    if (has_float_keys) {
        x = isnan(x) ? NAN : x + 0.0; /* one NaN and one zero */
        memcpy(&out->number, &x, sizeof x);
        return true;
    }
    bool fits = x >= -0x1p63 && x < 0x1p63;
    out->number = fits ? (int64_t)x : 0;
    return fits;
}

/* A short one is packed below set bits and one that is clear, so it is negative and equals no size. */
static inline entry read_string(nd_string text)
{
    if (text.size >= sizeof(int64_t))
        return (entry){(int64_t)text.size, text.bytes};
    uint64_t packed = ~UINT64_C(1);
    for (size_t i = 0; i < text.size; i++)
        packed = packed << 8 | (uint8_t)text.bytes[i];
    return (entry){(int64_t)packed};
}

/* False if no key can equal it. */
static inline bool read_element(const nd_array *x, int64_t index, bool has_float_keys, entry *out)
{
    *out = (entry){0};
    switch (x->dtype) {
    case ND_F32:
        return read_float(((const float *)x->data)[index], has_float_keys, out);
    case ND_F64:
        return read_float(((const double *)x->data)[index], has_float_keys, out);
    case ND_I16:
        out->number = ((const int16_t *)x->data)[index];
        return true;
    case ND_I32:
        out->number = ((const int32_t *)x->data)[index];
        return true;
    case ND_I64:
        out->number = ((const int64_t *)x->data)[index];
        return true;
    case ND_STRING:
        *out = read_string(((const nd_string *)x->data)[index]);
        return true;
    default:
        return false;
    }
}

/* The key's slot, or else the free one for it. */
static inline uint32_t *find_slot(const nd_lookup *lookup, const entry *key)
{
    uint64_t mixed = (uint64_t)key->number * lookup->seed;
    size_t slot = key->bytes ? XXH3_64bits_withSeed(key->bytes, (size_t)key->number, lookup->seed)
                             : (mixed ^ mixed >> 32) * lookup->seed >> 32;
    for (;; slot++) {
        uint32_t *place = &lookup->slots[slot & lookup->mask];
        const entry *held = *place ? &lookup->entries[*place - 1] : NULL;
        if (!held ||
            (held->number == key->number &&
             (!key->bytes || !held->bytes || memcmp(held->bytes, key->bytes, (size_t)key->number) == 0)))
            return place;
    }
}

bd_status nd_lookup_new(const nd_array *keys, nd_lookup **out, bd_error *err)
{
    if (!(ND_TYPE(keys->dtype) & ND_LOOKUP_TYPES))
        return bd_fail(err, BD_UNSUPPORTED, "keys of type %s are not supported", nd_dtype_name(keys->dtype));
    size_t count = (size_t)nd_count(keys);
    if (count > INT32_MAX)
        return bd_fail(err, BD_UNSUPPORTED, "more than %d keys are not supported", INT32_MAX);
    size_t slot_count = (size_t)1 << (64 - __builtin_clzll(2 * count + 1));
    nd_lookup *lookup = calloc(1, sizeof *lookup + count * sizeof(entry) + slot_count * sizeof(uint32_t));
    if (!lookup)
        return bd_no_memory(err);
    *lookup = (nd_lookup){ND_TYPE(keys->dtype) & ND_FLOATS, bd_now_ns() * UINT64_C(0x9e3779b97f4a7c15) | 1,
                          slot_count - 1, (uint32_t *)(lookup->entries + count)};
    for (size_t i = 0; i < count; i++) {
        read_element(keys, (int64_t)i, lookup->has_float_keys, &lookup->entries[i]);
        *find_slot(lookup, &lookup->entries[i]) = (uint32_t)i + 1;
    }
    *out = lookup;
    return BD_OK;
}

void nd_lookup_free(nd_lookup *lookup)
{
    free(lookup);
}

int64_t nd_lookup_find(const nd_lookup *lookup, const nd_array *x, int64_t index)
{
    entry wanted;
    if (!read_element(x, index, lookup->has_float_keys, &wanted))
        return -1;
    return (int64_t)*find_slot(lookup, &wanted) - 1;
}
