/* SentencePiece's character map: the size of a trie, the trie as a double array of Darts-clone, and then the
 * replacements, each ended by a zero. */
#include <openssl/evp.h>

#include "text/normalizers/normalizers.h"

enum {
    LONGEST_MAPPED_GRAPHEME = 5, /* bytes; a longer one is mapped a character at a time */
    COMBINING_ACUTE = 0x301,
};

typedef struct character_map {
    uint8_t *bytes;
    size_t unit_count;
    nd_string replacements;
} character_map;

/* `tokenizers` gives the characters that it writes the spans of those it has read, in turn, and leaves what
 * was dropped to the character written before. So that one is held back, and where a piece begins with
 * something dropped, all its spans lag. in->at is where the spans have got to. */
typedef struct progress {
    size_t ahead; /* how far the text is read beyond in->at */
    bool is_holding;
    int32_t held;
    size_t characters; /* that the held one stands for */
} progress;

/* Outside the array lies a unit that matches no byte. */
static uint32_t unit_at(const character_map *map, size_t index)
{
    uint32_t unit = UINT32_MAX;
    if (index < map->unit_count)
        memcpy(&unit, map->bytes + (index + 1) * sizeof unit, sizeof unit);
    return unit;
}

static size_t offset_of(uint32_t unit)
{
    return (size_t)(unit >> 10) << (unit & 0x200 ? 8 : 0);
}

/* The replacement for the shortest key with which `text` begins. NULL bytes if there is none. */
static nd_string look_up(const character_map *map, nd_string text)
{
    size_t node = offset_of(unit_at(map, 0));
    for (size_t i = 0; i < text.size && text.bytes[i]; i++) {
        uint32_t byte = (uint8_t)text.bytes[i], unit = unit_at(map, node ^ byte);
        if ((unit & 0x800000ff) != byte)
            break;
        node ^= byte ^ offset_of(unit);
        if (unit & 0x100) {
            size_t start = BD_MIN(unit_at(map, node) & INT32_MAX, map->replacements.size);
            nd_string rest = bd_text_after(map->replacements, start);
            return (nd_string){rest.bytes, strnlen(rest.bytes, rest.size)};
        }
    }
    return (nd_string){0};
}

static void write_held(bd_stream *in)
{
    progress *state = in->state;
    if (!state->is_holding)
        return;
    bd_write_character(in, state->held, bd_span_at(in, in->at - (!state->characters && in->at)));
    for (; state->characters; state->characters--)
        in->at += bd_stream_character(in, in->at).size;
    state->is_holding = false;
}

static void replace(bd_stream *in, nd_string text, nd_string replacement)
{
    progress *state = in->state;
    size_t characters = 0;
    for (size_t i = 0; i < text.size; i++)
        characters += (text.bytes[i] & 0xc0) != 0x80;
    for (bd_character next; (next = bd_first_character(replacement)).size;) {
        write_held(in);
        *state = (progress){.is_holding = true, .held = next.code, .characters = characters > 0};
        characters -= state->characters;
        replacement = bd_text_after(replacement, next.size);
    }
    state->characters += state->is_holding ? characters : 0;
}

/* Marks that utf8proc does not know yet extend a grapheme too. */
static int32_t known_as(int32_t code)
{
    bool is_of_unicode_17 = code >= 0x1acf && code <= 0x1aeb && code != 0x1ade && code != 0x1adf;
    bool is_new = code > 0x800 && utf8proc_category(code) == UTF8PROC_CATEGORY_CN;
    return is_new && (is_of_unicode_17 || *bd_recent_category(code) == 'M') ? COMBINING_ACUTE : code;
}

static size_t grapheme_end(const bd_stream *in, size_t at)
{
    bd_character last = bd_stream_character(in, at);
    int32_t state = 0;
    for (at += last.size; at < in->size; at += last.size) {
        bd_character next = bd_stream_character(in, at);
        if ((last.code | next.code) < 0x80
                ? last.code != '\r' || next.code != '\n'
                : utf8proc_grapheme_break_stateful(known_as(last.code), known_as(next.code), &state))
            break;
        last = next;
    }
    return at;
}

static void map_grapheme(bd_stream *in, nd_string text)
{
    nd_string found = text.size <= LONGEST_MAPPED_GRAPHEME ? look_up(in->settings, text) : (nd_string){0};
    if (found.bytes) {
        replace(in, text, found);
        return;
    }
    for (nd_string character; text.size; text = bd_text_after(text, character.size)) {
        character = (nd_string){text.bytes, bd_first_character(text).size};
        found = look_up(in->settings, character);
        replace(in, character, found.bytes ? found : character);
    }
}

static void normalize(bd_stream *in, bool is_end)
{
    progress *state = in->state;
    size_t at = in->at + state->ahead;
    for (size_t end; at < in->size && ((end = grapheme_end(in, at)) < in->size || is_end); at = end)
        map_grapheme(in, bd_stream_part(in, at, end));
    if (is_end)
        write_held(in);
    state->ahead = at - in->at;
}

static void release(void *map)
{
    free(((character_map *)map)->bytes);
}

static bd_status read_map(bd_builder *builder, const cJSON *json)
{
    static const bd_filter_type type = {normalize, sizeof(character_map), sizeof(progress), release};
    nd_string text = bd_string(bd_json_text(json, "precompiled_charsmap"));
    BD_AUTO_FREE uint8_t *bytes = calloc(text.size + sizeof(uint32_t), 1);
    if (!bytes)
        return bd_no_memory(builder->err);
    int size = EVP_DecodeBlock(bytes, (const uint8_t *)text.bytes, (int)text.size);
    uint32_t trie_size;
    memcpy(&trie_size, bytes, sizeof trie_size);
    size_t unit_count = trie_size / sizeof trie_size, start = (unit_count + 1) * sizeof trie_size;
    if (size < 0 || !unit_count || start > (size_t)size)
        return bd_fail(builder->err, BD_INVALID, "its precompiled_charsmap is damaged");
    builder->tokenizer->table_bytes += text.size + (size_t)size;
    nd_string replacements = {(const char *)bytes + start, (size_t)size - start};
    return bd_add_filter(builder, &type, &(character_map){BD_TAKE(bytes), unit_count, replacements});
}

const bd_component_type bd_precompiled[] = {{BD_NORMALIZER, "Precompiled", read_map}, {0}};
