#include "text/component.h"

size_t bd_sequence_length(const bd_tokenizer *tokenizer, const bd_sequence *sequence)
{
    size_t specials = tokenizer->templates[sequence->kind].count - (sequence->kind == BD_TEXT_PAIR ? 2 : 1);
    return specials + sequence->counts[0] + sequence->counts[1];
}

void bd_sequence_truncate(const bd_tokenizer *tokenizer, bd_sequence *sequence, size_t limit)
{
    size_t length = bd_sequence_length(tokenizer, sequence), *counts = sequence->counts;
    if (length <= limit)
        return;
    size_t room = limit - (length - counts[0] - counts[1]);
    bool shorter = counts[0] > counts[1];
    counts[shorter] = BD_MIN(counts[shorter], room / 2);
    counts[!shorter] = room - counts[shorter];
}

void bd_sequence_write(const bd_tokenizer *tokenizer, const bd_sequence *sequence, int64_t *ids,
                       int64_t *type_ids)
{
    const bd_template *template = &tokenizer->templates[sequence->kind];
    for (const bd_piece *piece = template->pieces; piece < template->pieces + template->count; piece++) {
        bool is_text = piece->id < 0, is_second = piece->id == BD_SECOND_TEXT;
        const int32_t *source = is_text ? sequence->ids[is_second] : &piece->id;
        for (size_t i = 0; i < (is_text ? sequence->counts[is_second] : 1); i++) {
            *ids++ = source[i];
            *type_ids++ = piece->type_id;
        }
    }
}

size_t bd_sequence_start(const bd_tokenizer *tokenizer, const bd_sequence *sequence, size_t text)
{
    const bd_template *template = &tokenizer->templates[sequence->kind];
    size_t start = 0;
    for (size_t i = 0; i < template->count; i++) {
        int32_t id = template->pieces[i].id;
        if (id == (text ? BD_SECOND_TEXT : BD_FIRST_TEXT))
            break;
        start += id < 0 ? sequence->counts[id == BD_SECOND_TEXT] : 1;
    }
    return start;
}

bool bd_template_has_types(const bd_tokenizer *tokenizer, bd_sequence_kind kind)
{
    const bd_template *template = &tokenizer->templates[kind];
    for (size_t i = 0; i < template->count; i++)
        if (template->pieces[i].type_id)
            return true;
    return false;
}

bd_special_ids bd_tokenizer_special_ids(const bd_tokenizer *tokenizer)
{
    const bd_template *single = &tokenizer->templates[BD_SINGLE_TEXT];
    bd_special_ids specials = {0};
    for (size_t i = 0, count = 0; i < single->count; i++) {
        if (single->pieces[i].id == BD_FIRST_TEXT)
            specials.before = i;
        else
            specials.ids[count++] = single->pieces[i].id;
    }
    specials.after = single->count - 1 - specials.before;
    return specials;
}
