/* A body is the file itself, or JSON with the file in base64 and parameters. */
#include "base/json/reader.h"
#include "server/codec/images/images.h"
#include "server/codec/text/values.h"

enum {
    USUAL_TOP_K = 5, /* as in transformers' pipeline */
    GLANCED_BYTES = 512,
};

static bool begins_with(nd_string text, const char *start)
{
    return text.size >= strlen(start) && memcmp(text.bytes, start, strlen(start)) == 0;
}

static nd_string after(nd_string text, const char *place)
{
    return (nd_string){place, text.size - (size_t)(place - text.bytes)};
}

bool bd_images_is_encoded(nd_string body)
{
    static const char key[] = "\"inputs\"";
    body.size = BD_MIN(body.size, GLANCED_BYTES);
    const char *at = body.size ? memmem(body.bytes, body.size, key, sizeof key - 1) : NULL;
    if (!at)
        return false;
    for (at += sizeof key - 1; at < body.bytes + body.size && (*at == ':' || bd_json_is_space(*at));)
        at++;
    for (const char *const *start =
             BD_NAMES("\"/9j/", "\"\\/9j\\/", "\"iVBORw0KGgo", "\"UklGR", "\"data:image");
         *start; start++)
        if (begins_with(after(body, at), *start))
            return true;
    return false;
}

/* In place, and in either alphabet. OpenSSL's decoder promises neither. */
static bool decode_base64(nd_string *text)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint8_t ranks[256] = {['-'] = 63, ['_'] = 64}; /* a digit's value plus 1 */
    for (uint8_t i = 0; i < 64; i++)
        ranks[(uint8_t)digits[i]] = i + 1;
    uint8_t *out = (uint8_t *)text->bytes;
    size_t size = 0;
    uint32_t bits = 0, count = 0;
    for (const char *at = text->bytes; at < text->bytes + text->size; at++) {
        uint32_t rank = ranks[(uint8_t)*at];
        if (!rank && *at != '=' && !bd_json_is_space(*at))
            return false;
        bits = rank ? bits << 6 | (rank - 1) : bits;
        count += rank ? 6 : 0;
        if (count >= 8)
            out[size++] = (uint8_t)(bits >> (count -= 8));
    }
    text->size = size;
    return true;
}

static void read_inputs(bd_image_request *request, bd_json *json)
{
    nd_string text = bd_json_string(json, "one image in base64 for \"inputs\"");
    const char *comma = begins_with(text, "data:") ? memchr(text.bytes, ',', text.size) : NULL;
    request->file = comma ? after(text, comma + 1) : text;
    if (begins_with(text, "http://") || begins_with(text, "https://"))
        bd_json_fail(json, BD_INVALID, "\"inputs\" is a URL, and batchd fetches none; send the image itself");
    else if (text.size && !decode_base64(&request->file))
        bd_json_fail(json, BD_INVALID, "the model takes images, so expected one in base64 for \"inputs\"");
}

static void read_top_k(bd_image_request *request, bd_json *json)
{
    bool is_negative;
    if (!bd_json_integer(json, &is_negative, &request->top_k) || is_negative || !request->top_k)
        bd_json_fail(json, BD_INVALID, "expected a whole number from 1 on for \"top_k\"");
}

static void read_function(bd_image_request *request, bd_json *json)
{
    nd_string word = bd_json_string(json, "a string for \"function_to_apply\"");
    request->score_function = bd_string_is_word(word, "softmax")   ? BD_SCORE_SOFTMAX
                              : bd_string_is_word(word, "sigmoid") ? BD_SCORE_SIGMOID
                                                                   : BD_SCORE_LOGIT;
    if (request->score_function == BD_SCORE_LOGIT && !bd_string_is_word(word, "none"))
        bd_json_fail(json, BD_INVALID, "expected softmax, sigmoid or none for \"function_to_apply\"");
}

/* The parameters may stand in the body too, as they may for text. */
static void read_fields(bd_image_request *request, bd_json *json, bool is_body, unsigned *seen)
{
    enum {
        TOP_K,
        FUNCTION,
        RAW_SCORES,
        CANDIDATES,
        INPUTS,
        PARAMETERS
    };
    const char *const *keys = BD_NAMES("top_k", "function_to_apply", "raw_scores", "candidate_labels",
                                       is_body ? "inputs" : NULL, "parameters");
    for (bd_json_enter(json, '{', "an object"); bd_json_next(json, '}');) {
        int key = bd_json_key(json, keys, seen);
        if (bd_json_take(json, "null"))
            continue;
        if (key == INPUTS)
            read_inputs(request, json);
        else if (key == PARAMETERS)
            read_fields(request, json, false, seen);
        else if (key == TOP_K)
            read_top_k(request, json);
        else if (key == FUNCTION)
            read_function(request, json);
        else if (key == CANDIDATES || (key == RAW_SCORES && !bd_json_take(json, "false")))
            bd_json_fail(json, BD_INVALID,
                         "an image takes \"top_k\" and \"function_to_apply\", but not \"%s\"", keys[key]);
        else if (key < 0)
            bd_json_skip(json);
    }
}

bd_status bd_images_read(bd_image_request *request, bd_bytes *body, bd_error *err)
{
    request->top_k = USUAL_TOP_K;
    request->file = bd_view(body);
    if (begins_with(request->file, "--"))
        return bd_fail(err, BD_INVALID,
                       "expected the image itself, but got a form; send it as curl --data-binary @FILE does");
    if (begins_with(request->file, "\xff\xd8") && !memchr(body->data, 0, body->size))
        return bd_fail(
            err, BD_INVALID,
            "the JPEG file is truncated or was sent as text; with curl, use --data-binary and not -d");
    if (!body->size)
        return BD_OK;
    bd_json json = bd_json_open(body->data, body->size, err);
    if (bd_json_peek(&json) != '{')
        return BD_OK;
    request->file = (nd_string){0};
    read_fields(request, &json, true, &(unsigned){0});
    BD_TRY(bd_json_close(&json));
    return request->file.size ? BD_OK
                              : bd_fail(err, BD_INVALID, "expected an image in base64 for \"inputs\"");
}

bd_status bd_images_write(const bd_label_score *labels, size_t count, bd_bytes *out, bd_error *err)
{
    for (size_t i = 0; i < count; i++) {
        bd_write_string(out, i ? "},{\"label\":" : "[{\"label\":", labels[i].label);
        bd_write_float(out, ",\"score\":", labels[i].score);
    }
    bd_bytes_text(out, "}]");
    return bd_check_written(out, err);
}
