#include "text/component.h"

typedef struct settings {
    bd_vocab continuations; /* the tokens that begin with ##, without that */
    int32_t unknown_id, longest_word;
} settings;

/* A word that is too long, or has a part that is in no piece, is unknown. */
static void tokenize(bd_encoder *out)
{
    const settings *model = out->tokenizer->settings[BD_MODEL];
    const bd_vocab *pieces = &out->tokenizer->vocabulary;
    size_t before = out->count;
    for (nd_string word = {out->word, out->word_size}; word.size; pieces = &model->continuations) {
        const bd_token *piece =
            out->word_length <= (size_t)model->longest_word ? bd_vocab_longest_prefix(pieces, word) : NULL;
        if (!piece) {
            out->count = before;
            bd_emit(out, model->unknown_id);
            return;
        }
        bd_emit(out, piece->id);
        word = bd_text_after(word, piece->size);
    }
}

static bd_status read_settings(bd_tokenizer *tokenizer, const cJSON *json,
                               const bd_tokenizer_options *options, bd_error *err)
{
    settings *model = tokenizer->settings[BD_MODEL];
    const bd_vocab *vocab = &tokenizer->vocabulary;
    bool is_of_file = options->pipeline == BD_PIPELINE_OF_FILE;
    const char *prefix =
        is_of_file ? cJSON_GetStringValue(bd_json_member(json, "continuing_subword_prefix")) : "##";
    if (!cJSON_IsObject(bd_json_member(json, "vocab")) || !prefix)
        return bd_fail(err, BD_INVALID, "expected \"vocab\" and \"continuing_subword_prefix\" in its model");
    for (size_t i = 0; i < vocab->slot_count; i++) {
        nd_string text = {vocab->text + vocab->slots[i].offset, vocab->slots[i].size};
        if (bd_has_prefix(text, prefix))
            BD_TRY(bd_vocab_add(&model->continuations, bd_text_after(text, strlen(prefix)),
                                vocab->slots[i].id, 0, err));
    }
    const char *unknown = is_of_file ? bd_json_text(json, "unk_token") : options->unknown_token;
    const bd_token *token = bd_vocab_find(vocab, bd_string(unknown));
    if (!token)
        return bd_fail(err, BD_INVALID, "its unk_token \"%s\" is not in the vocabulary", unknown);
    model->unknown_id = token->id;

    static const char key[] = "max_input_chars_per_word";
    model->longest_word = 100; /* BERT's */
    if (is_of_file)
        BD_TRY(bd_json_whole(bd_json_member(json, key), key, &model->longest_word, err));
    if (model->longest_word > BD_LONGEST_WORD)
        return bd_fail(err, BD_UNSUPPORTED, "its %s is %d, and batchd supports up to %d", key,
                       model->longest_word, BD_LONGEST_WORD);
    return BD_OK;
}

static void release(void *model)
{
    bd_vocab_release(&((settings *)model)->continuations);
}

const bd_component_type bd_wordpiece = {BD_MODEL,      {"WordPiece"}, sizeof(settings),
                                        read_settings, release,       .tokenize = tokenize};
