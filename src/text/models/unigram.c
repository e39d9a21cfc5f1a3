/* The tokens whose scores have the highest sum, by Viterbi's algorithm. */
#include <math.h>

#include "text/component.h"

enum {
    UNKNOWN_PENALTY = 10, /* below the lowest score */
    LONGEST_TOKEN = 1024, /* bytes; each place in a word is tried against that many lengths */
    NONE = -1,
};

typedef struct settings {
    double *scores; /* by id */
    double unknown_score;
    int32_t unknown_id;
    bool falls_back;
    int32_t byte_ids[UINT8_MAX + 1];
} settings;

/* The best way to a place in the word, by its last token. */
typedef struct node {
    double score;
    uint32_t size; /* 0 until there is one */
    int32_t id;
} node;

static bool offer(node *from, size_t size, int32_t id, double score)
{
    bool is_better = !from[size].size || from->score + score > from[size].score;
    if (is_better)
        from[size] = (node){from->score + score, (uint32_t)size, id};
    return is_better;
}

/* Offers the tokens that begin at `at`, and returns the size of the longest. */
static size_t extend(bd_stream *in, size_t at, size_t character_size, node *from)
{
    const settings *model = in->settings;
    size_t longest = character_size;
    bool is_known = false;
    bd_prefixes walk = {bd_stream_part(in, at, in->size)};
    for (const bd_token *token; (token = bd_vocab_next_prefix(&in->encoder->tokenizer->vocabulary, &walk));) {
        offer(from, token->size, token->id, model->scores[token->id]);
        is_known |= token->size == character_size;
        longest = token->size;
    }
    if (!is_known && offer(from, character_size, model->unknown_id, model->unknown_score) &&
        model->unknown_id == NONE)
        bd_stop(in->encoder,
                bd_fail(in->encoder->err, BD_INVALID, "the tokenizer has no token for U+%04X, and no unk_id",
                        bd_stream_character(in, at).code));
    return longest;
}

/* A run of unknown tokens is one, or its bytes, which all have its span. */
static void emit_unknown(bd_stream *in, size_t end)
{
    const settings *model = in->settings;
    nd_string text = bd_stream_part(in, in->at, end);
    bd_span span = bd_span_of(in, in->at, end);
    const bd_token *token = bd_vocab_find(&in->encoder->tokenizer->vocabulary, text);
    if (token || !model->falls_back || !bd_has_byte_tokens(model->byte_ids, text)) {
        bd_emit(in->encoder, token ? token->id : model->unknown_id, span, &text);
        return;
    }
    for (size_t i = 0; i < text.size; i++)
        bd_emit(in->encoder, model->byte_ids[(uint8_t)text.bytes[i]], span, NULL);
}

/* Emits the best way to nodes[size], after turning it so that each node has the token that begins there. */
static void emit_path(bd_stream *in, node *nodes, size_t size)
{
    int32_t unknown_id = ((const settings *)in->settings)->unknown_id;
    node token = nodes[size];
    for (size_t at = size; at;) {
        at -= token.size;
        node earlier = nodes[at];
        nodes[at] = token;
        token = earlier;
    }
    for (size_t at = 0, start = in->at; at < size; in->at = start + at) {
        token = nodes[at];
        at += token.size;
        while (token.id == unknown_id && at < size && nodes[at].id == unknown_id)
            at += nodes[at].size;
        if (token.id == unknown_id)
            emit_unknown(in, start + at);
        else
            bd_emit(in->encoder, token.id, bd_span_of(in, in->at, start + at), NULL);
    }
}

/* An unfinished word is settled up to the last place that no token crosses. The sum goes on from there, since
 * its rounding decides ties. */
static void tokenize(bd_stream *in, bool is_end)
{
    const settings *model = in->settings;
    double *sum = in->state;
    size_t size = in->size - in->at, unsure = is_end ? 0 : in->encoder->tokenizer->vocabulary.longest_of_all;
    node *nodes = bd_scratch(in, (size + 1) * sizeof *nodes);
    if (!nodes)
        return;
    memset(nodes, 0, (size + 1) * sizeof *nodes);
    nodes->score = *sum;
    size_t settled = 0;
    for (size_t at = 0, reach = 0; at + unsure < size && !in->encoder->has_stopped;) {
        size_t character_size = bd_stream_character(in, in->at + at).size;
        size_t end = at + extend(in, in->at + at, character_size, &nodes[at]);
        reach = BD_MAX(reach, end);
        at += character_size;
        if (at == reach && (is_end || nodes[at].id != model->unknown_id))
            settled = at;
    }
    *sum = nodes[settled].score;
    emit_path(in, nodes, settled);
}

static void release(void *model)
{
    free(((settings *)model)->scores);
}

static bd_status read_model(bd_builder *builder, const cJSON *json)
{
    static const bd_filter_type type = {tokenize, sizeof(settings), sizeof(double), release};
    bd_tokenizer *tokenizer = builder->tokenizer;
    const bd_vocab *vocab = &tokenizer->vocabulary;
    if (!builder->scores)
        return bd_fail(builder->err, BD_INVALID,
                       "expected a list of tokens and scores for \"vocab\" in its Unigram model");
    if (vocab->longest_of_all > LONGEST_TOKEN)
        return bd_fail(builder->err, BD_UNSUPPORTED,
                       "it has a token longer than the %d bytes that batchd supports", LONGEST_TOKEN);
    settings model = {.unknown_score = INFINITY,
                      .unknown_id = NONE,
                      .falls_back = bd_json_flag(json, "byte_fallback", false)};
    const char *name = bd_json_text(json, "unk_token");
    for (size_t id = 0; *name && model.unknown_id == NONE && id < vocab->count; id++)
        if (bd_string_is(bd_vocab_text(vocab, &vocab->tokens[id]), name))
            model.unknown_id = (int32_t)id;
    if (model.unknown_id == NONE && bd_json_member(json, "unk_id"))
        BD_TRY(bd_json_whole(bd_json_member(json, "unk_id"), "unk_id", &model.unknown_id, builder->err));
    if (model.unknown_id >= (int32_t)vocab->count)
        return bd_fail(builder->err, BD_INVALID, "its unk_id %d is not in the vocabulary", model.unknown_id);
    for (size_t id = 0; id < vocab->count; id++)
        model.unknown_score = fmin(model.unknown_score, builder->scores[id] - UNKNOWN_PENALTY);
    bd_find_byte_tokens(vocab, model.byte_ids);
    tokenizer->unknown_id = model.unknown_id;
    tokenizer->table_bytes += vocab->count * sizeof *model.scores;
    model.scores = BD_TAKE(builder->scores);
    return bd_add_filter(builder, &type, &model);
}

const bd_component_type bd_unigram[] = {{BD_MODEL, "Unigram", read_model}, {0}};
