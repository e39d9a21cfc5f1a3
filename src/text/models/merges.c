#include "text/models/merges.h"

enum {
    SEAM_BITS = 1 << 20,
    LONGEST_MERGE = 4096, /* bytes */
};

static size_t hash_pair(int32_t left, int32_t right)
{
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9e3779b97f4a7c15U;
    return (size_t)((hash ^ hash >> 32) * 0x9e3779b97f4a7c15U >> 32);
}

static uint32_t *slot_of(const bd_merges *merges, int32_t left, int32_t right)
{
    for (size_t place = hash_pair(left, right);; place++) {
        uint32_t *slot = &merges->slots[place & (merges->slot_count - 1)];
        if (!*slot || (merges->ranked[*slot - 1].left == left && merges->ranked[*slot - 1].right == right))
            return slot;
    }
}

const bd_merge *bd_merges_find(const bd_merges *merges, int32_t left, int32_t right)
{
    uint32_t number = *slot_of(merges, left, right);
    return number ? &merges->ranked[number - 1] : NULL;
}

bool bd_merges_may_join(const bd_merges *merges, int32_t last, int32_t first)
{
    size_t bit = hash_pair(last, first) % SEAM_BITS;
    return merges->seams[bit / 8] >> bit % 8 & 1;
}

static bd_status add_merge(const bd_builder *builder, nd_string left, nd_string right, size_t prefix_size,
                           bd_merges *merges)
{
    char joined[LONGEST_MERGE];
    nd_string tail = bd_text_after(right, BD_MIN(prefix_size, right.size));
    if (left.size + tail.size > sizeof joined)
        return bd_fail(builder->err, BD_UNSUPPORTED,
                       "its merge %zu is longer than the %d bytes that batchd supports", merges->count + 1,
                       LONGEST_MERGE);
    memcpy(mempcpy(joined, left.bytes, left.size), tail.bytes, tail.size);
    nd_string texts[] = {left, right, {joined, left.size + tail.size}};
    int32_t ids[BD_COUNT(texts)];
    for (size_t i = 0; i < BD_COUNT(texts); i++) {
        const bd_token *token = bd_vocab_find(&builder->tokenizer->vocabulary, texts[i]);
        if (!token)
            return bd_fail(builder->err, BD_INVALID,
                           "its merge %zu needs \"%s\", which is not in the vocabulary", merges->count + 1,
                           bd_quote(texts[i]).text);
        ids[i] = token->id;
    }
    if (merges->count == merges->capacity) {
        bd_merge *ranked = reallocarray(merges->ranked, 2 * merges->count + 16, sizeof *ranked);
        if (!ranked)
            return bd_no_memory(builder->err);
        merges->ranked = ranked;
        merges->capacity = 2 * merges->count + 16;
    }
    merges->ranked[merges->count++] = (bd_merge){ids[0], ids[1], ids[2]};
    size_t bit = hash_pair(bd_last_character(left).code, bd_first_character(tail).code) % SEAM_BITS;
    merges->seams[bit / 8] |= (uint8_t)(1U << bit % 8);
    return BD_OK;
}

/* "left right" */
static bd_status add_line(const bd_builder *builder, nd_string line, size_t prefix_size, bd_merges *merges)
{
    if (!line.size || bd_has_prefix(line, "#version"))
        return BD_OK;
    const char *space = memchr(line.bytes, ' ', line.size);
    if (!space || space != memrchr(line.bytes, ' ', line.size))
        return bd_fail(builder->err, BD_INVALID,
                       "expected two tokens with a space between them for its merge \"%s\"",
                       bd_quote(line).text);
    nd_string left = {line.bytes, (size_t)(space - line.bytes)};
    return add_merge(builder, left, bd_text_after(line, left.size + 1), prefix_size, merges);
}

static bd_status read_lines(const bd_builder *builder, size_t prefix_size, bd_merges *merges)
{
    for (nd_string rest = builder->merge_lines; rest.size;) {
        const char *end = memchr(rest.bytes, '\n', rest.size);
        nd_string line = {rest.bytes, end ? (size_t)(end - rest.bytes) : rest.size};
        rest = bd_text_after(rest, line.size + (end != NULL));
        line.size -= line.size && line.bytes[line.size - 1] == '\r';
        BD_TRY(add_line(builder, line, prefix_size, merges));
    }
    return BD_OK;
}

/* Each is a line, or a list of two tokens. */
static bd_status read_list(bd_builder *builder, size_t prefix_size, bd_merges *merges)
{
    static const char what[] = "two tokens to merge";
    bd_json *json = &builder->merges;
    for (bd_json_enter(json, '[', "a list"); bd_json_next(json, ']');) {
        if (bd_json_peek(json) == '"') {
            BD_JSON_TRY(json, add_line(builder, bd_json_string(json, what), prefix_size, merges));
            continue;
        }
        nd_string halves[2] = {{""}, {""}};
        size_t count = 0;
        for (bd_json_enter(json, '[', what); bd_json_next(json, ']'); count++)
            halves[count > 0] = bd_json_string(json, what);
        if (count != 2)
            bd_json_fail(json, BD_INVALID, "expected two tokens in its merge %zu", merges->count + 1);
        BD_JSON_TRY(json, add_merge(builder, halves[0], halves[1], prefix_size, merges));
    }
    return json->status;
}

bd_status bd_merges_read(bd_builder *builder, size_t prefix_size, bd_merges *merges)
{
    if (!(merges->seams = calloc(SEAM_BITS / 8, 1)))
        return bd_no_memory(builder->err);
    BD_TRY(builder->merges.start ? read_list(builder, prefix_size, merges)
                                 : read_lines(builder, prefix_size, merges));
    for (merges->slot_count = 2; merges->slot_count < 2 * merges->count;)
        merges->slot_count *= 2;
    if (!(merges->slots = calloc(merges->slot_count, sizeof *merges->slots)))
        return bd_no_memory(builder->err);
    for (uint32_t i = 0; i < merges->count; i++)
        *slot_of(merges, merges->ranked[i].left, merges->ranked[i].right) = i + 1;
    builder->tokenizer->table_bytes +=
        merges->count * sizeof *merges->ranked + merges->slot_count * sizeof *merges->slots + SEAM_BITS / 8;
    return BD_OK;
}

void bd_merges_release(bd_merges *merges)
{
    free(merges->ranked);
    free(merges->slots);
    free(merges->seams);
}
