#include "text/component.h"

/* ASCII's symbols count too. */
static bool is_punctuation(int32_t code)
{
    return code < 0x80 ? bd_category_is(utf8proc_category(code), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_SO)
                       : bd_category_is(bd_category(code), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

/* Spaces are dropped, and each punctuation mark is a word. */
static void split(bd_encoder *out, nd_string text)
{
    for (bd_character next; text.size && out->count < out->enough; text = bd_text_after(text, next.size)) {
        next = bd_first_character(text);
        bool is_space = bd_is_space(next.code), is_alone = is_punctuation(next.code);
        if (is_space || is_alone)
            bd_end_word(out);
        if (!is_space && out->word_length++ < BD_LONGEST_WORD) {
            memcpy(out->word + out->word_size, text.bytes, next.size);
            out->word_size += next.size;
        }
        if (is_alone)
            bd_end_word(out);
    }
}

const bd_component_type bd_bert_pre_tokenizer = {BD_PRE_TOKENIZER, {"BertPreTokenizer"}, .split = split};
