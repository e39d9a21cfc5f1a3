#include "text/component.h"

enum {
    LONGEST_WORD = 1024 /* characters */
};

typedef struct settings {
    bd_vocab continuations; /* the tokens that begin with ##, without that */
    int32_t unknown_id, longest_word;
} settings;

/* Of a word that is known to be too long, only the start is kept. */
typedef struct progress {
    bool is_too_long;
    uint32_t start;
} progress;

/* Returns the number of pieces, or 0 if a part of the word is in none. */
static size_t find_pieces(const bd_stream *in, const bd_token *pieces[LONGEST_WORD])
{
    const bd_vocab *vocab = &in->encoder->tokenizer->vocabulary;
    size_t count = 0;
    for (size_t at = 0; at < in->size; at += pieces[count++]->size) {
        if (!(pieces[count] = bd_vocab_longest_prefix(vocab, bd_stream_part(in, at, in->size))))
            return 0;
        vocab = &((const settings *)in->settings)->continuations;
    }
    return count;
}

static void tokenize(bd_stream *in, bool is_end)
{
    const settings *model = in->settings;
    progress *word = in->state;
    if (!word->is_too_long) {
        size_t length = 0;
        for (size_t i = 0; i < in->size; i++)
            length += (in->bytes[i] & 0xc0) != 0x80;
        *word = (progress){length > (size_t)model->longest_word, bd_span_at(in, 0).start};
    }
    if (!is_end) {
        in->at = word->is_too_long ? in->size : 0;
        return;
    }
    const bd_token *pieces[LONGEST_WORD];
    size_t count = word->is_too_long ? 0 : find_pieces(in, pieces);
    if (!count)
        bd_emit(in->encoder, model->unknown_id, (bd_span){word->start, bd_span_at(in, in->size - 1).end},
                NULL);
    for (size_t i = 0, at = 0; i < count; at += pieces[i++]->size)
        bd_emit(in->encoder, pieces[i]->id, bd_span_of(in, at, at + pieces[i]->size), NULL);
}

static void release(void *model)
{
    bd_vocab_release(&((settings *)model)->continuations);
}

static bd_status read_model(bd_builder *builder, const cJSON *json)
{
    static const bd_filter_type type = {tokenize, sizeof(settings), sizeof(progress), release};
    BD_TRY(bd_add_filter(builder, &type, &(settings){0}));
    settings *model = bd_last_settings(builder);
    bd_error *err = builder->err;
    const bd_vocab *vocab = &builder->tokenizer->vocabulary;
    const char *prefix = cJSON_GetStringValue(bd_json_member(json, "continuing_subword_prefix"));
    if (!cJSON_IsObject(bd_json_member(json, "vocab")) || !prefix)
        return bd_fail(err, BD_INVALID, "expected \"vocab\" and \"continuing_subword_prefix\" in its model");
    for (size_t i = 0; i < vocab->count; i++) {
        nd_string text = bd_vocab_text(vocab, &vocab->tokens[i]);
        if (bd_has_prefix(text, prefix))
            BD_TRY(bd_vocab_add(&model->continuations, bd_text_after(text, strlen(prefix)),
                                vocab->tokens[i].id, 0, err));
    }
    builder->tokenizer->table_bytes += bd_vocab_footprint(&model->continuations);
    const char *unknown = bd_json_text(json, "unk_token");
    const bd_token *token = bd_vocab_find(vocab, bd_string(unknown));
    if (!token)
        return bd_fail(err, BD_INVALID, "its unk_token \"%s\" is not in the vocabulary", unknown);
    builder->tokenizer->unknown_id = model->unknown_id = token->id;

    static const char key[] = "max_input_chars_per_word";
    BD_TRY(bd_json_whole(bd_json_member(json, key), key, &model->longest_word, err));
    if (model->longest_word > LONGEST_WORD)
        return bd_fail(err, BD_UNSUPPORTED, "its %s is %d, and batchd supports up to %d", key,
                       model->longest_word, LONGEST_WORD);
    return BD_OK;
}

const bd_component_type bd_wordpiece[] = {{BD_MODEL, "WordPiece", read_model}, {0}};
