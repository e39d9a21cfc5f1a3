#include "server/codec/text/values.h"

#include <openssl/evp.h>

#include "base/float_text.h"

size_t bd_text_reply_size(const bd_text_request *request)
{
    size_t each = request->readout.dimensions * (request->is_base64 ? BD_BASE64_BYTES : BD_DECIMAL_BYTES);
    return request->count * (BD_ENTRY_BYTES + each) + request->document_bytes;
}

void bd_write_count(bd_bytes *out, const char *before, uint64_t count)
{
    bd_bytes_text(out, before);
    bd_bytes_unsigned(out, count);
}

void bd_write_float(bd_bytes *out, const char *before, float value)
{
    bd_bytes_text(out, before);
    char digits[BD_FLOAT_TEXT_SIZE];
    bd_bytes_add(out, digits, bd_format_f32(value, digits));
}

void bd_write_string(bd_bytes *out, const char *before, nd_string string)
{
    bd_bytes_text(out, before);
    bd_json_write_string(out, string);
}

void bd_write_decimals(bd_bytes *out, float *vector, size_t size)
{
    nd_array array = nd_borrow(vector, ND_F32, ND_SHAPE((int64_t)size));
    bd_json_write_data(out, &array);
}

void bd_write_base64(bd_bytes *out, float *vector, size_t size)
{
    bd_bytes_text(out, "\"");
    char *room = bd_bytes_room(out, (size + 1) * BD_BASE64_BYTES);
    if (room)
        out->size +=
            (size_t)EVP_EncodeBlock((uint8_t *)room, (uint8_t *)vector, (int)(size * sizeof *vector));
    bd_bytes_text(out, "\"");
}

void bd_write_vectors(bd_bytes *out, float *vectors, size_t count, size_t size, bd_vector_writer *write)
{
    bd_bytes_text(out, "[");
    for (size_t i = 0; i < count; i++) {
        bd_write_comma(out, i);
        write(out, vectors + i * size, size);
    }
    bd_bytes_text(out, "]");
}

void bd_write_ranking(bd_bytes *out, const bd_text_request *request, const bd_text_rank *ranking)
{
    bd_bytes_text(out, "[");
    for (size_t i = 0; i < request->count && (!request->top_n || i < request->top_n); i++) {
        bd_write_comma(out, i);
        bd_write_count(out, "{\"index\":", ranking[i].index);
        bd_write_float(out, ",\"relevance_score\":", ranking[i].score);
        if (request->returns_documents)
            bd_write_string(out, ",\"document\":{\"text\":", bd_text_at(request, ranking[i].index)->source);
        bd_bytes_text(out, request->returns_documents ? "}}" : "}");
    }
    bd_bytes_text(out, "]");
}
