#include "serving/tasks/text_request.h"

#include "serving/tasks/task.h"
#include "serving/tasks/token_ids.h"

typedef struct tokenizing {
    bd_text_request *request;
    const bd_text_model *model;
    const bd_text_task *task;
    bd_encoder *encoder;
} tokenizing;

/* Adds the ids of a text to the request's, as far as the model can read them. It keeps no more than `most`,
 * and counts them as far as `enough`. */
static bd_status add_ids(const tokenizing *self, nd_string source, size_t most, size_t enough, bd_error *err)
{
    bd_text_request *request = self->request;
    bd_tokens *tokens = &self->encoder->tokens;
    size_t place_size = self->task->needs_places ? sizeof *tokens->places : 0;
    tokens->room = BD_MIN(request->length_limit, most);
    tokens->keeps_end = request->keeps_ends;
    tokens->enough = request->keeps_ends ? SIZE_MAX : enough;
    tokens->ids = (int32_t *)bd_bytes_room(&request->ids, tokens->room * sizeof *tokens->ids);
    tokens->places =
        place_size ? (bd_token_place *)bd_bytes_room(&request->places, tokens->room * place_size) : NULL;
    if (request->ids.has_failed || request->places.has_failed)
        return bd_no_memory(err);
    BD_TRY(request->are_ids ? bd_token_ids_read(request, self->model->tokenizer, source, tokens, err)
                            : bd_encode(self->model->tokenizer, source, tokens, err));
    size_t kept = BD_MIN(tokens->count, tokens->room);
    request->ids.size += kept * sizeof *tokens->ids;
    request->places.size += kept * place_size;
    return bd_reserve(self->encoder->memory, kept * (sizeof *tokens->ids + place_size) + sizeof(bd_text),
                      err);
}

static size_t id_count(const bd_text_request *request)
{
    return request->ids.size / sizeof(int32_t);
}

/* The longer of a pair keeps the odd token, so the first is counted to its end, and the second as far. */
static bd_status add_first(const tokenizing *self, bd_text *text, bool is_of_pair, bd_error *err)
{
    nd_string source = text->source;
    BD_TRY(bd_encoder_add_prompt(self->encoder, self->request->prompt, &source, err));
    text->start = id_count(self->request);
    BD_TRY(add_ids(self, source, SIZE_MAX, is_of_pair ? SIZE_MAX : self->request->length_limit + 1, err));
    text->count = self->encoder->tokens.count;
    return BD_OK;
}

/* *is_cut tells whether max_tokens_per_doc took any of it. */
static bd_status add_second(const tokenizing *self, bd_text *text, bool *is_cut, bd_error *err)
{
    const bd_text_request *request = self->request;
    bool has_query = self->task->has_query;
    size_t most = has_query && request->max_tokens_per_doc ? request->max_tokens_per_doc : SIZE_MAX;
    size_t first_count = has_query ? request->query.count : text->count;
    text->second_start = id_count(request);
    BD_TRY(add_ids(self, has_query ? text->source : text->second, most,
                   BD_MAX(request->length_limit, first_count) + 1, err));
    *is_cut = self->encoder->tokens.count > most;
    text->second_count = BD_MIN(self->encoder->tokens.count, most);
    return BD_OK;
}

static bool is_pair(const bd_text_request *request, const bd_text *text)
{
    return bd_text_task_of(request->task)->has_query || text->second.bytes;
}

static bd_sequence whole_sequence(const bd_text_request *request, size_t index)
{
    const int32_t *ids = (const int32_t *)request->ids.data;
    const bd_text *text = bd_text_at(request, index);
    const bd_text *first = bd_text_task_of(request->task)->has_query ? &request->query : text;
    return (bd_sequence){is_pair(request, text) ? BD_TEXT_PAIR : BD_SINGLE_TEXT,
                         {ids + first->start, ids + text->second_start},
                         {first->count, text->second_count}};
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

static bd_status check_room(const tokenizing *self, bd_sequence_kind kind, bd_error *err)
{
    size_t limit = self->request->length_limit;
    if (limit <= bd_sequence_length(self->model->tokenizer, &(bd_sequence){kind}))
        return bd_fail(err, BD_INVALID, "a limit of %zu tokens leaves no room for text", limit);
    return BD_OK;
}

static bd_status check_pair(const tokenizing *self, bd_error *err)
{
    if (!self->task->takes_pairs || self->request->are_ids)
        return bd_fail(err, BD_INVALID, "it is a pair, and the task \"%s\" takes single texts",
                       self->task->name);
    if (self->model->pair_refusal.status != BD_OK)
        return bd_fail(err, BD_INVALID, "the model cannot read a pair: %s",
                       self->model->pair_refusal.message);
    return check_room(self, BD_TEXT_PAIR, err);
}

static bd_status refuse_length(const tokenizing *self, bd_error *err)
{
    static const char *const reasons[] = {
        [BD_TRUNCATE_ONLY_FIRST] = "its folder's truncation is only_first",
        [BD_TRUNCATE_ONLY_SECOND] = "its folder's truncation is only_second",
        [BD_TRUNCATE_NEVER] = "its folder turns truncation off",
    };
    const bd_text_request *request = self->request;
    return bd_fail(err, BD_INVALID, "%sit is too long: the model takes at most %zu tokens, and %s",
                   self->task->has_query ? "with the query, " : "", request->length_limit,
                   request->truncates == BD_OVERRIDE_OFF ? "\"truncate\" is false"
                                                         : reasons[request->truncation]);
}

static bd_status tokenize_text(const tokenizing *self, size_t index, bd_error *err)
{
    bd_text_request *request = self->request;
    bd_text *text = bd_text_at(request, index);
    if (text->second.bytes)
        BD_TRY(check_pair(self, err));
    if (!self->task->runs_model)
        return bd_reserve(self->encoder->memory, sizeof *text, err);
    bool is_cut = false;
    if (!self->task->has_query)
        BD_TRY(add_first(self, text, text->second.bytes, err));
    if (is_pair(request, text))
        BD_TRY(add_second(self, text, &is_cut, err));

    const bd_tokenizer *tokenizer = self->model->tokenizer;
    bd_sequence sequence = whole_sequence(request, index);
    size_t whole = bd_sequence_length(tokenizer, &sequence);
    if (!whole)
        return bd_fail(err, BD_INVALID, "it has no tokens, and the model needs at least one");
    if (!shorten(request, tokenizer, &sequence))
        return refuse_length(self, err);
    request->token_count += bd_sequence_length(tokenizer, &sequence);
    request->truncated_count += is_cut || whole > request->length_limit;
    return BD_OK;
}

static void settle_truncation(bd_text_request *request, const bd_text_model *model)
{
    size_t limit = model->length_limits[bd_text_role_named(request->input_type)];
    request->length_limit = request->max_tokens ? BD_MIN(request->max_tokens, limit) : limit;
    request->truncation = request->truncates == BD_OVERRIDE_OFF ? BD_TRUNCATE_NEVER : model->truncation;
    if (request->truncates == BD_OVERRIDE_ON && model->truncation == BD_TRUNCATE_NEVER)
        request->truncation = BD_TRUNCATE_LONGEST_FIRST;
    request->keeps_ends =
        bd_overridden(request->truncates_left, bd_tokenizer_truncates_left(model->tokenizer));
}

/* As sentence-transformers counts: the prompt as a text of its own, less its last token if that is special.
 */
static bd_status count_prompt(const tokenizing *self, size_t *out, bd_error *err)
{
    const bd_tokenizer *tokenizer = self->model->tokenizer;
    bd_special_ids specials = bd_tokenizer_special_ids(tokenizer);
    int32_t last = -1;
    bd_tokens tokens = {&last, .room = 1, .enough = SIZE_MAX, .keeps_end = true};
    BD_TRY(bd_encode(tokenizer, self->request->prompt, &tokens, err));
    bool ends_in_special = specials.after || (tokens.count && bd_token_is_special(tokenizer, last));
    *out = BD_MIN(specials.before + tokens.count + specials.after, self->request->length_limit) -
           ends_in_special;
    return BD_OK;
}

static bd_status settle_prompt(const tokenizing *self, bd_error *err)
{
    const bd_text_model *model = self->model;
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
    if (self->task->needs_places)
        return bd_fail(err, BD_INVALID, "the task \"%s\" takes no prompt; send an empty \"prompt_name\"",
                       self->task->name);
    request->prompt = bd_string(prompt->text);
    return model->modules.skips_prompt ? count_prompt(self, &request->readout.skipped_tokens, err) : BD_OK;
}

bd_status bd_text_request_tokenize(bd_text_request *request, const bd_text_model *model,
                                   bd_reservation *memory, bd_error *err)
{
    BD_AUTO_ENCODER encoder = bd_encoder_start(memory);
    tokenizing self = {request, model, bd_text_task_of(request->task), &encoder};
    if (request->are_ids && !self.task->takes_ids)
        return bd_fail(err, BD_INVALID, "the task \"%s\" takes texts, and not token ids", self.task->name);
    request->readout = model->readout;
    settle_truncation(request, model);
    BD_TRY(check_room(&self, self.task->has_query ? BD_TEXT_PAIR : BD_SINGLE_TEXT, err));
    BD_TRY(settle_prompt(&self, err));
    if (self.task->has_query)
        BD_TRY(add_first(&self, &request->query, true, err));
    for (size_t i = 0; i < request->count; i++)
        if (tokenize_text(&self, i, err) != BD_OK)
            return bd_error_prefix(err, "%s[%zu]", request->texts_field, i);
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
    bd_bytes_release(&request->places);
}
