#include "serving/tasks/token_ids.h"

#include <inttypes.h>

#include "base/json/reader.h"

#define OTHER_IDS_ADVICE                                                                                     \
    "so the ids may be another tokenizer's; send text, as LangChain's OpenAIEmbeddings does with "           \
    "check_embedding_ctx_length=False"

static bd_json open_ids(const bd_text_request *request, nd_string list, bd_error *err)
{
    bd_json json = bd_json_open((char *)list.bytes, list.size, err);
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

bd_status bd_token_ids_read(const bd_text_request *request, const bd_tokenizer *tokenizer, nd_string list,
                            bd_tokens *out, bd_error *err)
{
    size_t size = bd_tokenizer_size(tokenizer), count = 0;
    bd_json json = open_ids(request, list, err);
    for (; bd_json_next(&json, ']'); count++)
        read_id(&json, size);
    BD_TRY(json.status);
    if (!count)
        return bd_fail(err, BD_INVALID, "the list of token ids is empty");

    bd_special_ids specials = bd_tokenizer_special_ids(tokenizer);
    size_t special_count = specials.before + specials.after;
    if (!special_count)
        return bd_fail(err, BD_INVALID,
                       "the model has no special tokens to know its lists by, " OTHER_IDS_ADVICE);
    out->count = count - BD_MIN(count, special_count);
    size_t kept = BD_MIN(out->count, out->room), skipped = out->keeps_end ? out->count - kept : 0;
    json = open_ids(request, list, err);
    for (size_t place = 0; bd_json_next(&json, ']'); place++) {
        int32_t id = read_id(&json, size);
        if (place < specials.before || place >= specials.before + out->count) {
            size_t index = place < specials.before ? place : place - out->count;
            if (id != specials.ids[index])
                return lacks_special_id(&specials, index, err);
        } else if (place >= specials.before + skipped && place < specials.before + skipped + kept) {
            out->ids[place - specials.before - skipped] = id;
        }
    }
    return count < special_count ? lacks_special_id(&specials, count, err) : BD_OK;
}

static bd_status reserve(void *owner, size_t more, bd_error *err)
{
    return bd_reserve(owner, more, err);
}

bd_encoder bd_encoder_start(bd_reservation *memory)
{
    return (bd_encoder){memory, .tokens = {.reserve = reserve, .owner = memory}};
}

bd_status bd_encoder_add_prompt(bd_encoder *encoder, nd_string prompt, nd_string *text, bd_error *err)
{
    if (!prompt.size)
        return BD_OK;
    size_t size = prompt.size + text->size;
    if (size > encoder->longest) {
        BD_TRY(bd_reserve(encoder->memory, size - encoder->longest, err));
        encoder->longest = size;
        bd_bytes_release(&encoder->prompted);
    }
    char *room = bd_bytes_room(&encoder->prompted, size);
    if (!room)
        return bd_no_memory(err);
    memcpy(room, prompt.bytes, prompt.size);
    memcpy(room + prompt.size, text->bytes, text->size);
    *text = (nd_string){room, size};
    return BD_OK;
}

void bd_encoder_release(bd_encoder *encoder)
{
    bd_bytes_release(&encoder->prompted);
    if (encoder->longest || encoder->tokens.reserved)
        bd_reservation_shrink(encoder->memory, encoder->longest + encoder->tokens.reserved);
}
