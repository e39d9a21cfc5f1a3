/* GPT-2's: it cuts words, and spells each of their bytes as a printable character. */
#include "text/pre_tokenizers/split.h"

static const char WORD[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static size_t spell_bytes(int32_t code, int32_t out[BD_LONGEST_MAPPING])
{
    uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(code, bytes);
    for (size_t i = 0; i < size; i++)
        out[i] = bd_byte_to_character(bytes[i]);
    return size;
}

static bd_status read_byte_level(bd_builder *builder, const cJSON *json)
{
    if (bd_json_flag(json, "add_prefix_space", true))
        BD_TRY(bd_add_prefix(builder, bd_string(" "), BD_PREFIX_LACKING));
    if (bd_json_flag(json, "use_regex", true)) {
        bd_pattern word;
        BD_TRY(bd_pattern_compile(WORD, &word, builder->err));
        BD_TRY(bd_add_split(builder, word, BD_ISOLATED));
    }
    return bd_add_mapping(builder, spell_bytes);
}

const bd_component_type bd_byte_level[] = {{BD_PRE_TOKENIZER, "ByteLevel", read_byte_level}, {0}};
