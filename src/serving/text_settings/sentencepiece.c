#include "serving/text_settings/sentencepiece.h"

#include <math.h>
#include <openssl/evp.h>

#include "sentencepiece.pb-c.h"
#include "serving/format/json_writer.h"

enum {
    CONTROL_PIECE = 3,
    UNUSED_SCORE = -100,
};

static void release(Spm__Model **model)
{
    if (*model)
        spm__model__free_unpacked(*model, NULL);
}

/* False if it is not UTF-8. */
static bool write_entry(bd_bytes *json, nd_string text, double score)
{
    bd_bytes_text(json, json->size && json->data[json->size - 1] == ']' ? ",[" : "[");
    bool is_valid = bd_json_write_string(json, text);
    bd_bytes_format(json, ",%.17g]", score);
    return is_valid;
}

static void write_named(bd_bytes *json, const bd_class_arguments *arguments, bd_named_token name)
{
    write_entry(json,
                bd_string(arguments->tokens[name] ? arguments->tokens[name] : arguments->class->tokens[name]),
                0);
}

/* Fairseq's models number their own tokens first. Returns how many of the file's pieces those replace. */
static size_t write_first_tokens(bd_bytes *json, const bd_class_arguments *arguments)
{
    switch (arguments->class->piece_order) {
    case BD_ORDER_OF_XLM_ROBERTA:
        write_named(json, arguments, BD_BOS_TOKEN);
        write_named(json, arguments, BD_PAD_TOKEN);
        write_named(json, arguments, BD_EOS_TOKEN);
        write_named(json, arguments, BD_UNK_TOKEN);
        return 3;
    case BD_ORDER_OF_CAMEMBERT:
        write_entry(json, bd_string("<s>NOTUSED"), 0);
        write_named(json, arguments, BD_PAD_TOKEN);
        write_entry(json, bd_string("</s>NOTUSED"), 0);
        write_named(json, arguments, BD_UNK_TOKEN);
        write_entry(json, bd_string("<unk>NOTUSED"), UNUSED_SCORE);
        return 1;
    default:
        return 0;
    }
}

static void write_character_map(bd_bytes *json, ProtobufCBinaryData map)
{
    bd_bytes_text(json, ", \"normalizer\": {\"type\": \"Precompiled\", \"precompiled_charsmap\": \"");
    char *room = bd_bytes_room(json, map.len / 3 * 4 + 5);
    if (room)
        json->size += (size_t)EVP_EncodeBlock((uint8_t *)room, map.data, (int)map.len);
    bd_bytes_text(json, "\"}");
}

bd_status bd_sentencepiece_convert(nd_string file, bd_class_arguments *arguments, bd_bytes *json,
                                   bd_bytes *controls, bd_error *err)
{
    __attribute__((cleanup(release))) Spm__Model *model =
        spm__model__unpack(NULL, file.size, (const uint8_t *)file.bytes);
    if (!model || !model->n_pieces || !model->trainer)
        return bd_fail(err, BD_INVALID, "it is not a whole SentencePiece model; download it again");
    arguments->unknown_id = model->trainer->unk_id;
    bd_bytes_text(json, "{\"model\": {\"vocab\": [");
    size_t replaced = write_first_tokens(json, arguments);
    for (size_t i = 0; i < model->n_pieces; i++) {
        const Spm__Piece *piece = model->pieces[i];
        nd_string text = {piece->text.len ? (const char *)piece->text.data : "", piece->text.len};
        if (i >= replaced && (!isfinite(piece->score) || !write_entry(json, text, piece->score)))
            return bd_fail(err, BD_INVALID, "its piece %zu is damaged", i);
        if (piece->type == CONTROL_PIECE) {
            bd_bytes_add(controls, text.bytes, text.size);
            bd_bytes_add(controls, "", 1);
        }
    }
    if (arguments->class->piece_order != BD_ORDER_OF_FILE)
        write_named(json, arguments, BD_MASK_TOKEN);
    bd_bytes_text(json, "]}");
    if (model->normalizer && model->normalizer->precompiled_charsmap.len)
        write_character_map(json, model->normalizer->precompiled_charsmap);
    bd_bytes_text(json, "}");
    return json->has_failed || controls->has_failed ? bd_no_memory(err) : BD_OK;
}
