/* Byte-pair encoding: a word's characters are merged, the pair of the lowest rank first, and of those the
 * leftmost. A heap finds it. */
#include "text/models/merges.h"

enum {
    LONGEST_AFFIX = 32, /* bytes */
    NONE = -1,
};

typedef struct settings {
    bd_merges merges;
    nd_string prefix, suffix; /* on a word's characters after the first, and on its last */
    int32_t unknown_id;       /* with NONE, unknown characters are dropped */
    bool fuses_unknown, falls_back, ignores_merges;
    int32_t byte_ids[UINT8_MAX + 1];
} settings;

typedef struct symbol {
    int32_t id;
    uint32_t size; /* in the word; 0 once it is merged into the one before */
    int32_t previous, next;
} symbol;

typedef struct merger {
    const settings *model;
    symbol *symbols;
    int32_t count;
    uint64_t *heap; /* a merge's rank, and below it the place of its left symbol */
    size_t heap_size;
} merger;

static void add_symbol(merger *self, int32_t id, size_t size)
{
    self->symbols[self->count] = (symbol){id, (uint32_t)size, self->count - 1, self->count + 1};
    self->count++;
}

/* As in `tokenizers`, an unknown token waits for the next known character, and so bytes may overtake it. */
static void add_symbols(merger *self, const bd_stream *in, size_t start, size_t end)
{
    const settings *model = self->model;
    size_t unknown_size = 0;
    for (size_t at = start, size; at < end; at += size) {
        size = bd_stream_character(in, at).size;
        char bytes[2 * LONGEST_AFFIX + 4],
            *last = mempcpy(bytes, model->prefix.bytes, at ? model->prefix.size : 0);
        last = mempcpy(last, in->bytes + at, size);
        last = mempcpy(last, model->suffix.bytes, at + size == in->size ? model->suffix.size : 0);
        nd_string text = {bytes, (size_t)(last - bytes)};
        const bd_token *token = bd_vocab_find(&in->encoder->tokenizer->vocabulary, text);
        if (!token && model->falls_back && bd_has_byte_tokens(model->byte_ids, text)) {
            for (size_t i = 0; i < text.size; i++)
                add_symbol(self, model->byte_ids[(uint8_t)bytes[i]], 1);
            continue;
        }
        if (unknown_size && (token || !model->fuses_unknown)) {
            add_symbol(self, model->unknown_id, unknown_size);
            unknown_size = 0;
        }
        if (token)
            add_symbol(self, token->id, size);
        else if (model->unknown_id != NONE)
            unknown_size += size;
    }
    if (unknown_size)
        add_symbol(self, model->unknown_id, unknown_size);
}

/* That of the symbol at `place` with the next, or NULL. */
static const bd_merge *merge_at(const merger *self, int32_t place)
{
    if (place == NONE || !self->symbols[place].size || self->symbols[place].next == self->count)
        return NULL;
    return bd_merges_find(&self->model->merges, self->symbols[place].id,
                          self->symbols[self->symbols[place].next].id);
}

static void offer(merger *self, int32_t place)
{
    const bd_merge *merge = merge_at(self, place);
    if (!merge)
        return;
    uint64_t entry = (uint64_t)(merge - self->model->merges.ranked) << 32 | (uint32_t)place;
    size_t at = self->heap_size++;
    for (; at && self->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        self->heap[at] = self->heap[(at - 1) / 2];
    self->heap[at] = entry;
}

static uint64_t take_best(merger *self)
{
    uint64_t *heap = self->heap, best = heap[0], last = heap[--self->heap_size];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < self->heap_size; at = child) {
        child += child + 1 < self->heap_size && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return best;
}

/* Each merge adds at most one to the heap's size, which so stays below twice the number of symbols. */
static void merge_all(merger *self)
{
    for (int32_t place = 0; place < self->count; place++)
        offer(self, place);
    while (self->heap_size) {
        uint64_t entry = take_best(self);
        int32_t place = (int32_t)(entry & UINT32_MAX);
        const bd_merge *merge = merge_at(self, place);
        if (!merge || merge->result != self->model->merges.ranked[entry >> 32].result)
            continue;
        symbol *left = &self->symbols[place], *right = &self->symbols[left->next];
        *left = (symbol){merge->result, left->size + right->size, left->previous, right->next};
        right->size = 0;
        if (left->next < self->count)
            self->symbols[left->next].previous = place;
        offer(self, left->previous);
        offer(self, place);
    }
}

/* The last place in an unfinished word that no merge can cross, or `start`. */
static size_t last_seam(const bd_stream *in, size_t start)
{
    const settings *model = in->settings;
    const bd_vocab *vocab = &in->encoder->tokenizer->vocabulary;
    if (model->prefix.size || model->suffix.size ||
        (model->ignores_merges && !start && in->size <= vocab->longest_of_all))
        return start;
    for (size_t at = bd_character_start(in->bytes, in->size - 1), before; at > start; at = before) {
        before = bd_character_start(in->bytes, at - 1);
        bd_character next = bd_stream_character(in, at);
        if (!bd_merges_may_join(&model->merges, bd_stream_character(in, before).code, next.code) &&
            bd_vocab_find(vocab, bd_stream_part(in, before, at)) &&
            bd_vocab_find(vocab, bd_stream_part(in, at, at + next.size)))
            return at;
    }
    return start;
}

/* As in `tokenizers`, the spans after a dropped character lag by its size. in->at is where they have got to.
 */
static void tokenize(bd_stream *in, bool is_end)
{
    const settings *model = in->settings;
    size_t *dropped = in->state, start = in->at + *dropped;
    if (model->ignores_merges && is_end && !start) {
        const bd_token *whole =
            bd_vocab_find(&in->encoder->tokenizer->vocabulary, bd_stream_part(in, 0, in->size));
        if (whole) {
            bd_emit(in->encoder, whole->id, bd_span_of(in, 0, in->size), NULL);
            return;
        }
    }
    size_t end = is_end ? in->size : last_seam(in, start), most = end - start;
    merger self = {model};
    if (!most || !(self.heap = bd_scratch(in, most * (2 * sizeof *self.heap + sizeof *self.symbols))))
        return;
    self.symbols = (symbol *)(self.heap + 2 * most);
    add_symbols(&self, in, start, end);
    merge_all(&self);
    for (int32_t place = 0; place < self.count; place = self.symbols[place].next) {
        const symbol *next = &self.symbols[place];
        bd_emit(in->encoder, next->id, bd_span_of(in, in->at, in->at + next->size), NULL);
        in->at += next->size;
    }
    *dropped = end - in->at;
}

static void release(void *model)
{
    bd_merges_release(&((settings *)model)->merges);
}

static bd_status check_options(const settings *model, const cJSON *json, bd_error *err)
{
    if (!cJSON_IsObject(bd_json_member(json, "vocab")))
        return bd_fail(err, BD_INVALID, "expected an object for \"vocab\" in its BPE model");
    if (cJSON_GetNumberValue(bd_json_member(json, "dropout")) > 0)
        return bd_fail(err, BD_UNSUPPORTED,
                       "its model has a \"dropout\", which makes tokens random; set it to null");
    if (BD_MAX(model->prefix.size, model->suffix.size) > (model->falls_back ? 0 : LONGEST_AFFIX))
        return bd_fail(err, BD_UNSUPPORTED,
                       "batchd supports a continuing_subword_prefix or an end_of_word_suffix of up to %d "
                       "bytes, and without byte_fallback",
                       LONGEST_AFFIX);
    return BD_OK;
}

static bd_status read_model(bd_builder *builder, const cJSON *json)
{
    static const bd_filter_type type = {tokenize, sizeof(settings), sizeof(size_t), release};
    const bd_vocab *vocab = &builder->tokenizer->vocabulary;
    const char *name = bd_json_text(json, "unk_token");
    const bd_token *unknown = bd_vocab_find(vocab, bd_string(name));
    settings model = {
        .prefix = bd_string(bd_json_text(json, "continuing_subword_prefix")),
        .suffix = bd_string(bd_json_text(json, "end_of_word_suffix")),
        .unknown_id = unknown ? unknown->id : NONE,
        .fuses_unknown = bd_json_flag(json, "fuse_unk", false),
        .falls_back = bd_json_flag(json, "byte_fallback", false),
        .ignores_merges = bd_json_flag(json, "ignore_merges", false),
    };
    BD_TRY(check_options(&model, json, builder->err));
    if (*name && !unknown)
        return bd_fail(builder->err, BD_INVALID, "its unk_token \"%s\" is not in the vocabulary", name);
    builder->tokenizer->unknown_id = model.unknown_id;
    bd_find_byte_tokens(vocab, model.byte_ids);
    BD_TRY(bd_add_filter(builder, &type, &model));
    return bd_merges_read(builder, model.prefix.size, &((settings *)bd_last_settings(builder))->merges);
}

const bd_component_type bd_bpe[] = {{BD_MODEL, "BPE", read_model}, {0}};
