/* The tokens of each text and where they lie in it, however many there are. No model runs. */
#include "serving/format/json_writer.h"
#include "serving/tasks/task.h"
#include "serving/tasks/token_ids.h"

enum {
    FIRST_ROOM = 1024, /* a text of more tokens is counted first, and then tokenized again */
    TOKEN_BYTES = sizeof(int32_t) + sizeof(bd_token_place),
};

typedef struct token_lists {
    bd_reservation *memory;
    nd_buffer *buffer;
    size_t reserved;
} token_lists;

static void release(token_lists *lists)
{
    nd_buffer_release(BD_TAKE(lists->buffer));
    bd_reservation_shrink(lists->memory, lists->reserved);
    lists->reserved = 0;
}

static bd_status encode(const bd_tokenizer *tokenizer, nd_string text, size_t room, token_lists *lists,
                        bd_tokens *tokens, bd_error *err)
{
    release(lists);
    BD_TRY(bd_reserve(lists->memory, room * TOKEN_BYTES, err));
    lists->reserved = room * TOKEN_BYTES;
    BD_TRY(nd_buffer_new(room * TOKEN_BYTES, &lists->buffer, err));
    tokens->ids = nd_buffer_data(lists->buffer);
    tokens->places = (bd_token_place *)(tokens->ids + room);
    tokens->room = room;
    /* Counting stops where the tokens could never be held. */
    tokens->enough = lists->memory->budget->usage.limit / sizeof(bd_text_token) + 1;
    return bd_encode(tokenizer, text, tokens, err);
}

static void add_token(bd_text_result *result, bd_text_token token)
{
    result->tokens[result->count++] = token;
    result->string_bytes += bd_json_string_size(token.text);
}

static void add_specials(const bd_tokenizer *tokenizer, const int32_t *ids, size_t count,
                         bd_text_result *result)
{
    for (size_t i = 0; i < count; i++)
        add_token(result,
                  (bd_text_token){bd_token_text(tokenizer, ids[i]), .id = ids[i], .is_special = true});
}

static bd_status read_tokens(const bd_reading *reading, void *slot, bd_error *err)
{
    const bd_text_request *request = reading->request;
    const bd_tokenizer *tokenizer = reading->model->tokenizer;
    BD_AUTO_ENCODER encoder = bd_encoder_start(reading->memory);
    __attribute__((cleanup(release))) token_lists lists = {reading->memory};
    bd_tokens *tokens = &encoder.tokens;
    nd_string text = bd_text_at(request, reading->index)->source;
    BD_TRY(bd_encoder_add_prompt(&encoder, request->prompt, &text, err));
    BD_TRY(encode(tokenizer, text, FIRST_ROOM, &lists, tokens, err));

    bd_special_ids specials =
        request->omits_special_tokens ? (bd_special_ids){0} : bd_tokenizer_special_ids(tokenizer);
    size_t count = specials.before + tokens->count + specials.after,
           copied = request->prompt.size ? text.size : 0;
    bd_text_result *result = slot;
    BD_TRY(bd_reading_allocate(reading, count * sizeof *result->tokens + copied, result, err));
    if (tokens->count > tokens->room)
        BD_TRY(encode(tokenizer, text, tokens->count, &lists, tokens, err));
    if (copied)
        text.bytes = memcpy(result->tokens + count, text.bytes, copied);

    add_specials(tokenizer, specials.ids, specials.before, result);
    for (size_t i = 0; i < tokens->count; i++) {
        bd_token_place place = tokens->places[i];
        add_token(result, (bd_text_token){{text.bytes + place.start, place.end - place.start},
                                          place.start,
                                          place.end,
                                          tokens->ids[i]});
    }
    add_specials(tokenizer, specials.ids + specials.before, specials.after, result);
    return BD_OK;
}

const bd_text_task bd_tokenize_task = {"tokenize", "a text model", .has_results = true, .read = read_tokens};
