#include "serving/tasks/text_request.h"

#include <inttypes.h>

#include "base/json/reader.h"

#define OTHER_IDS_ADVICE                                                                                     \
    "so the ids may be another tokenizer's; send text, as LangChain's OpenAIEmbeddings does with "           \
    "check_embedding_ctx_length=False"

typedef struct tokenizing {
    bd_text_request *request;
    const bd_tokenizer *tokenizer;
    bd_reservation *memory;
    nd_string prompt;
    bd_bytes *prompted; /* room for the prompt and one text */
    size_t reserved;    /* for the longest of those */
} tokenizing;

static bd_json open_ids(const bd_text_request *request, const bd_text *text, bd_error *err)
{
    bd_json json = bd_json_open((char *)text->source.bytes, text->source.size, err);
    json.start = request->body;
    bd_json_enter(&json, '[', "a list");
    return json;
}

static int32_t read_id(bd_json *json, size_t vocabulary_size)
{
    bool is_negative = false;
    uint64_t id = 0;
    if (!bd_json_integer(json, &is_negative, &id))
        bd_json_expected(json, "a token id");
    else if (id >= vocabulary_size || (is_negative && id))
        bd_json_fail(json, BD_INVALID,
                     "the token id %s%" PRIu64 " is not in the model's vocabulary of %zu, " OTHER_IDS_ADVICE,
                     is_negative ? "-" : "", id, vocabulary_size);
    return json->status == BD_OK ? (int32_t)id : 0;
}

static bd_status lacks_special_id(const bd_special_ids *specials, size_t index, bd_error *err)
{
    return bd_fail(err, BD_INVALID,
                   "the list lacks the model's special token %d at its %s, " OTHER_IDS_ADVICE,
                   specials->ids[index], index < specials->before ? "start" : "end");
}

/* Keeps the ids between the special tokens, as if they came from a text. */
static bd_status read_ids(const tokenizing *self, bd_text *text, int32_t *ids, size_t room, bd_error *err)
{
    size_t size = bd_tokenizer_size(self->tokenizer), count = 0;
    bd_json json = open_ids(self->request, text, err);
    for (; bd_json_next(&json, ']'); count++)
        read_id(&json, size);
    BD_TRY(json.status);
    if (!count)
        return bd_fail(err, BD_INVALID, "the list of token ids is empty");

    bd_special_ids specials = bd_tokenizer_special_ids(self->tokenizer);
    size_t special_count = specials.before + specials.after;
    text->count = count - BD_MIN(count, special_count);
    size_t kept = BD_MIN(text->count, room), skipped = self->request->keeps_ends ? text->count - kept : 0;
    json = open_ids(self->request, text, err);
    for (size_t place = 0; bd_json_next(&json, ']'); place++) {
        int32_t id = read_id(&json, size);
        if (place < specials.before || place >= specials.before + text->count) {
            size_t index = place < specials.before ? place : place - text->count;
            if (id != specials.ids[index])
                return lacks_special_id(&specials, index, err);
        } else if (place >= specials.before + skipped && place < specials.before + skipped + kept) {
            *ids++ = id;
        }
    }
    return count < special_count ? lacks_special_id(&specials, count, err) : BD_OK;
}

/* A word may begin in the prompt and end in the text, so the two are tokenized as one. */
static bd_status add_prompt(tokenizing *self, nd_string *text, bd_error *err)
{
    size_t size = self->prompt.size + text->size;
    if (size > self->reserved) {
        BD_TRY(bd_reserve(self->memory, size - self->reserved, err));
        self->reserved = size;
        bd_bytes_release(self->prompted);
    }
    char *room = bd_bytes_room(self->prompted, size);
    if (!room)
        return bd_no_memory(err);
    memcpy(room, self->prompt.bytes, self->prompt.size);
    memcpy(room + self->prompt.size, text->bytes, text->size);
    *text = (nd_string){room, size};
    return BD_OK;
}

static bd_status make_ids(tokenizing *self, bd_text *text, bd_error *err)
{
    bd_text_request *request = self->request;
    bool is_query = text == &request->query;
    size_t most = !is_query && request->max_tokens_per_doc ? request->max_tokens_per_doc : SIZE_MAX;
    size_t room = BD_MIN(request->length_limit, most);
    int32_t *ids = (int32_t *)bd_bytes_room(&request->ids, room * sizeof *ids);
    if (!ids)
        return bd_no_memory(err);
    text->start = request->ids.size / sizeof *ids;
    nd_string source = text->source;
    if (self->prompt.size && (is_query || request->task == BD_TASK_EMBED))
        BD_TRY(add_prompt(self, &source, err));
    /* The longer of a pair keeps the odd token, so a query is counted to its end, and a document as far. */
    size_t enough = is_query ? SIZE_MAX : BD_MAX(request->length_limit, request->query.count);
    if (request->are_ids)
        BD_TRY(read_ids(self, text, ids, room, err));
    else if (request->keeps_ends)
        text->count = bd_tokenize_end(self->tokenizer, source, ids, room);
    else
        text->count = bd_tokenize(self->tokenizer, source, ids, room, enough);
    text->count = BD_MIN(text->count, most);
    size_t bytes = BD_MIN(text->count, room) * sizeof *ids;
    request->ids.size += bytes;
    return bd_reserve(self->memory, bytes + sizeof *text, err);
}

static bd_sequence whole_sequence(const bd_text_request *request, size_t index)
{
    const int32_t *ids = (const int32_t *)request->ids.data;
    const bd_text *text = bd_text_at(request, index), *query = &request->query;
    if (request->task == BD_TASK_RERANK)
        return (bd_sequence){
            BD_TEXT_PAIR, {ids + query->start, ids + text->start}, {query->count, text->count}};
    return (bd_sequence){BD_SINGLE_TEXT, {ids + text->start, ids}, {text->count}};
}

/* Lowers its counts to fit the limit. False if the kind of truncation does not allow that. */
static bool shorten(const bd_text_request *request, const bd_tokenizer *tokenizer, bd_sequence *sequence)
{
    size_t length = bd_sequence_length(tokenizer, sequence), limit = request->length_limit;
    if (length <= limit || request->truncation == BD_TRUNCATE_LONGEST_FIRST) {
        bd_sequence_truncate(tokenizer, sequence, limit);
        return true;
    }
    size_t *count = &sequence->counts[request->truncation == BD_TRUNCATE_ONLY_SECOND];
    if (request->truncation == BD_TRUNCATE_NEVER || *count <= length - limit)
        return false;
    *count -= length - limit;
    return true;
}

static bd_status tokenize_text(tokenizing *self, size_t index, bd_error *err)
{
    static const char *const reasons[] = {
        [BD_TRUNCATE_ONLY_FIRST] = "its folder's truncation is only_first",
        [BD_TRUNCATE_ONLY_SECOND] = "its folder's truncation is only_second",
        [BD_TRUNCATE_NEVER] = "its folder turns truncation off",
    };
    bd_text_request *request = self->request;
    BD_TRY(make_ids(self, bd_text_at(request, index), err));
    bd_sequence sequence = whole_sequence(request, index);
    if (!shorten(request, self->tokenizer, &sequence))
        return bd_fail(err, BD_INVALID, "%sit is too long: the model takes at most %zu tokens, and %s",
                       request->task == BD_TASK_RERANK ? "with the query, " : "", request->length_limit,
                       request->truncates == BD_OVERRIDE_OFF ? "\"truncate\" is false"
                                                             : reasons[request->truncation]);
    request->token_count += bd_sequence_length(self->tokenizer, &sequence);
    return BD_OK;
}

static bd_status settle_truncation(bd_text_request *request, const bd_text_model *model, bd_error *err)
{
    size_t limit = model->length_limits[bd_text_role_named(request->input_type)];
    request->length_limit = request->max_tokens ? BD_MIN(request->max_tokens, limit) : limit;
    bd_sequence empty = {request->task == BD_TASK_RERANK ? BD_TEXT_PAIR : BD_SINGLE_TEXT};
    if (request->length_limit <= bd_sequence_length(model->tokenizer, &empty))
        return bd_fail(err, BD_INVALID, "a limit of %zu tokens leaves no room for text",
                       request->length_limit);
    request->truncation = request->truncates == BD_OVERRIDE_OFF ? BD_TRUNCATE_NEVER : model->truncation;
    if (request->truncates == BD_OVERRIDE_ON && model->truncation == BD_TRUNCATE_NEVER)
        request->truncation = BD_TRUNCATE_LONGEST_FIRST;
    request->keeps_ends =
        bd_overridden(request->truncates_left, bd_tokenizer_truncates_left(model->tokenizer));
    return BD_OK;
}

static bd_status settle_readout(bd_text_request *request, const bd_text_model *model, bd_error *err)
{
    if (request->dimensions > model->dimensions)
        return bd_fail(err, BD_INVALID, "\"dimensions\" is %" PRIu64 ", but the model's vectors have %zu",
                       request->dimensions, model->dimensions);
    request->readout = model->readout;
    if (request->dimensions)
        request->readout.dimensions = request->dimensions;
    if (request->normalizes != BD_NO_OVERRIDE)
        request->readout.scaling = request->normalizes == BD_OVERRIDE_ON ? BD_SCALE_UNIT : BD_SCALE_NONE;
    return BD_OK;
}

static bd_status settle_prompt(tokenizing *self, const bd_text_model *model, bd_error *err)
{
    bd_text_request *request = self->request;
    const bd_prompt *prompt = model->prompts.default_prompt;
    if (request->input_type.size &&
        bd_prompts_find_for(&model->prompts, request->input_type, &prompt, err) != BD_OK)
        return bd_error_prefix(err, "\"input_type\" or \"task\" must be query, document or a prompt's name");
    if (request->prompt_name.bytes &&
        bd_prompts_find(&model->prompts, request->prompt_name, &prompt, err) != BD_OK)
        return bd_error_prefix(err, "\"prompt_name\"");
    if (!prompt || !*prompt->text)
        return BD_OK;
    if (request->are_ids)
        return bd_fail(
            err, BD_INVALID,
            "the prompt \"%s\" cannot be put before token ids; send text, as LangChain's OpenAIEmbeddings "
            "does with check_embedding_ctx_length=False, or an empty \"prompt_name\"",
            bd_quote(bd_string(prompt->name)).text);
    self->prompt = bd_string(prompt->text);
    if (!model->pools_prompt)
        request->readout.skipped_tokens = bd_tokenizer_special_ids(self->tokenizer).before +
                                          bd_tokenize(self->tokenizer, self->prompt, NULL, 0, SIZE_MAX);
    return BD_OK;
}

bd_status bd_text_request_tokenize(bd_text_request *request, const bd_text_model *model,
                                   bd_reservation *memory, bd_error *err)
{
    BD_AUTO_BYTES prompted = {0};
    tokenizing self = {request, model->tokenizer, memory, .prompted = &prompted};
    BD_TRY(settle_truncation(request, model, err));
    BD_TRY(settle_readout(request, model, err));
    BD_TRY(settle_prompt(&self, model, err));
    if (request->task == BD_TASK_RERANK)
        BD_TRY(make_ids(&self, &request->query, err));
    for (size_t i = 0; i < request->count; i++)
        if (tokenize_text(&self, i, err) != BD_OK)
            return bd_error_prefix(err, "%s[%zu]", bd_texts_field(request), i);
    return BD_OK;
}

bd_sequence bd_text_request_sequence(const bd_text_request *request, const bd_text_model *model, size_t index)
{
    bd_sequence whole = whole_sequence(request, index), sequence = whole;
    shorten(request, model->tokenizer, &sequence);
    for (size_t i = 0; i < BD_COUNT(whole.ids) && request->keeps_ends; i++)
        sequence.ids[i] += BD_MIN(whole.counts[i], request->length_limit) - sequence.counts[i];
    return sequence;
}

void bd_text_request_release(bd_text_request *request)
{
    bd_bytes_release(&request->texts);
    bd_bytes_release(&request->ids);
}
