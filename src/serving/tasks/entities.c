/* The runs of tokens that a token classifier gives one tag, as transformers' token-classification pipeline
 * finds them with aggregation_strategy="simple". */
#include <math.h>

#include "serving/format/json_writer.h"
#include "serving/tasks/task.h"

enum {
    WORD_COPIES = 4 /* that decoding a word and keeping it hold at once, at most */
};

typedef struct tagged_token {
    nd_string label;
    float score;
} tagged_token;

typedef struct finder {
    const bd_reading *reading;
    nd_string text;
    const int32_t *ids; /* these three leave out the special tokens */
    const bd_token_place *places;
    const float *logits;
    size_t byte, character; /* one place in the text, counted both ways */
    bd_bytes entities;      /* an array, whose words have only their sizes */
    bd_bytes words, spellings;
    size_t reserved;
} finder;

static void release(finder *self)
{
    bd_bytes_release(&self->entities);
    bd_bytes_release(&self->words);
    bd_bytes_release(&self->spellings);
    bd_reservation_shrink(self->reading->memory, self->reserved);
}

/* The likeliest label of a token, and its softmax. */
static tagged_token tag(const finder *self, size_t token)
{
    const bd_labels *labels = &self->reading->model->labels;
    const float *logits = self->logits + token * labels->count;
    size_t best = 0;
    for (size_t i = 1; i < labels->count; i++)
        best = logits[i] > logits[best] ? i : best;
    double sum = 0;
    for (size_t i = 0; i < labels->count; i++)
        sum += exp((double)logits[i] - logits[best]);
    return (tagged_token){labels->names[best], (float)(1 / sum)};
}

static nd_string after(nd_string label, size_t size)
{
    return (nd_string){label.bytes + size, label.size - size};
}

static nd_string without_prefix(nd_string label)
{
    return bd_has_prefix(label, "B-") || bd_has_prefix(label, "I-") ? after(label, 2) : label;
}

static bool continues(nd_string earlier, nd_string label)
{
    nd_string a = without_prefix(earlier), b = without_prefix(label);
    return !bd_has_prefix(label, "B-") && a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0;
}

/* Whatever comes before a first hyphen is dropped, be it "B" or not. */
static nd_string group_of(nd_string label)
{
    const char *hyphen = memchr(label.bytes, '-', label.size);
    return hyphen ? after(label, (size_t)(hyphen + 1 - label.bytes)) : label;
}

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

/* Tokens come in order but may overlap, so it moves from the last place that was asked for. */
static size_t character_at(finder *self, size_t byte)
{
    while (self->byte < byte)
        self->character += starts_character(self->text.bytes[self->byte++]);
    while (self->byte > byte)
        self->character -= starts_character(self->text.bytes[--self->byte]);
    return self->character;
}

/* An unknown token is spelt as the text has it. */
static nd_string spelling_of(const finder *self, size_t token)
{
    const bd_tokenizer *tokenizer = self->reading->model->tokenizer;
    bd_token_place place = self->places[token];
    if (self->ids[token] == bd_tokenizer_unknown_id(tokenizer))
        return (nd_string){self->text.bytes + place.start, place.end - place.start};
    return bd_token_text(tokenizer, self->ids[token]);
}

static bd_status add_word(finder *self, size_t first, size_t end, size_t *size, bd_error *err)
{
    size_t bytes = sizeof(bd_entity);
    self->spellings.size = 0;
    for (size_t i = first; i < end; i++) {
        nd_string spelling = spelling_of(self, i);
        bd_bytes_add(&self->spellings, &spelling, sizeof spelling);
        bytes += sizeof spelling + WORD_COPIES * (spelling.size + 1);
    }
    if (self->spellings.has_failed)
        return bd_no_memory(err);
    BD_TRY(bd_reserve(self->reading->memory, bytes, err));
    self->reserved += bytes;
    BD_AUTO_FREE char *word = NULL;
    BD_TRY(bd_decode(self->reading->model->tokenizer, (nd_string *)self->spellings.data, end - first, &word,
                     size, err));
    bd_bytes_add(&self->words, word, *size);
    return BD_OK;
}

static bd_status find_entities(finder *self, size_t count, bd_error *err)
{
    for (size_t first = 0, end; first < count; first = end) {
        tagged_token head = tag(self, first), next;
        double sum = head.score;
        for (end = first + 1; end < count && (next = tag(self, end), continues(head.label, next.label));
             end++)
            sum += next.score;
        bd_entity entity = {group_of(head.label), .score = (float)(sum / (double)(end - first))};
        if (bd_string_is(entity.group, "O"))
            continue;
        BD_TRY(add_word(self, first, end, &entity.word.size, err));
        entity.start = character_at(self, self->places[first].start);
        entity.end = character_at(self, self->places[end - 1].end);
        bd_bytes_add(&self->entities, &entity, sizeof entity);
    }
    return self->entities.has_failed || self->words.has_failed ? bd_no_memory(err) : BD_OK;
}

static bd_status keep_entities(const finder *self, bd_text_result *result, bd_error *err)
{
    BD_TRY(bd_reading_allocate(self->reading, self->entities.size + self->words.size, result, err));
    result->count = self->entities.size / sizeof(bd_entity);
    char *word = (char *)result->items + self->entities.size;
    if (self->words.size)
        memcpy(word, self->words.data, self->words.size);
    for (size_t i = 0; i < result->count; word += result->entities[i++].word.size) {
        bd_entity *entity = &result->entities[i];
        *entity = ((const bd_entity *)self->entities.data)[i];
        entity->word.bytes = word;
        result->string_bytes += bd_json_string_size(entity->group) + bd_json_string_size(entity->word);
    }
    return BD_OK;
}

static bd_status read_entities(const bd_reading *reading, void *slot, bd_error *err)
{
    const bd_text_request *request = reading->request;
    const bd_text_model *model = reading->model;
    const float *logits = reading->features->data;
    bd_sequence sequence = bd_text_request_sequence(request, model, reading->index);
    __attribute__((cleanup(release))) finder self = {
        reading,
        bd_text_at(request, reading->index)->source,
        sequence.ids[0],
        (const bd_token_place *)request->places.data + (sequence.ids[0] - (const int32_t *)request->ids.data),
        logits + bd_sequence_start(model->tokenizer, &sequence, 0) * model->labels.count,
    };
    BD_TRY(find_entities(&self, sequence.counts[0], err));
    return keep_entities(&self, slot, err);
}

const bd_text_task bd_entities_task = {
    "entities",           "a token classifier", "finds entities in", .runs_model = true,
    .reads_tokens = true, .needs_places = true, .has_results = true, .read = read_entities,
};
