#include "core/nn/weights/blockwise.h"

#include <assert.h>
#include <string.h>

#include "core/array/view.h"
#include "core/nn/weights/blockwise_layout.h"
#include "core/nn/weights/packed.h"
#include "core/ops/create.h"

enum {
    WORD_BITS = 32,
    HEADER_BYTES = 192, /* whole cache lines */
};
static_assert(sizeof(nd_blockwise_data) <= HEADER_BYTES, "the header fits");

static float scale_at(const nd_blockwise *w, int64_t block, int64_t column)
{
    return w->scales[(block * w->scale_steps[0] + column * w->scale_steps[1]) / w->scale_divisor];
}

static bool has_zero_points(const nd_blockwise *w)
{
    return w->zero_codes.data || w->zero_points;
}

static float zero_point_at(const nd_blockwise *w, int64_t block, int64_t column)
{
    int64_t index = block * w->zero_steps[0] + column * w->zero_steps[1];
    if (w->zero_codes.data)
        return (float)nd_code_at(&w->zero_codes, index);
    return w->zero_points ? w->zero_points[index] : w->common_zero_point;
}

static uint32_t code_at(const nd_blockwise *w, int64_t row, int64_t column)
{
    return nd_code_at(&w->codes, row * w->code_steps[0] + column * w->code_steps[1]);
}

static bool fills_words(const nd_blockwise *w)
{
    return w->block_size == w->depth || w->block_size % (WORD_BITS / w->codes.bits) == 0;
}

static int strip_width(void)
{
    return ND_STRIP_PANELS * nd_format_blockwise()->panel_width;
}

/* All but the arrays. */
static nd_blockwise_data describe(const nd_blockwise *w)
{
    int per_word = WORD_BITS / w->codes.bits;
    nd_blockwise_data data = {.has_own_levels = w->levels != NULL,
                              .bits = w->codes.bits,
                              .block_words = bd_ceil_div(w->block_size, per_word),
                              .word_rows = bd_ceil_div(w->depth, per_word),
                              .block_count = bd_ceil_div(w->depth, w->block_size),
                              .common_zero_point = w->common_zero_point};
    for (size_t code = 0; code < BD_COUNT(data.levels); code++)
        data.levels[code] = w->levels ? w->levels[code] : (float)code;
    return data;
}

size_t nd_blockwise_packed_bytes(const nd_blockwise *w)
{
    nd_blockwise_data data = describe(w);
    int64_t rows =
        fills_words(w) ? data.word_rows + data.block_count * (1 + has_zero_points(w)) : 2 * w->depth;
    return HEADER_BYTES + (size_t)(rows * nd_padded(w->columns, strip_width())) * sizeof(float);
}

static uint32_t word_at(const nd_blockwise *w, int64_t word_row, int64_t column)
{
    const nd_codes *codes = &w->codes;
    int per_word = WORD_BITS / codes->bits;
    int64_t first = word_row * per_word, count = BD_MIN(per_word, w->depth - first);
    int64_t bit = (first + column * w->code_steps[1]) * codes->bits;
    uint32_t word = 0;
    if (count == per_word && w->code_steps[0] == 1 && codes->stored_bits == codes->bits && bit % 8 == 0 &&
        !codes->is_signed && !codes->is_high_first) {
        memcpy(&word, codes->data + bit / 8, sizeof word);
        return word;
    }
    for (int i = 0; i < count; i++)
        word |= code_at(w, first + i, column) << (i * codes->bits);
    return word;
}

static void pack_strip(const nd_blockwise *w, const nd_blockwise_data *data, int64_t first)
{
    int64_t width = strip_width(), columns = BD_MIN(width, w->columns - first);
    for (int64_t row = 0; row < data->word_rows; row++) {
        uint32_t *words = data->words + first * data->word_rows + row * width;
        for (int64_t i = 0; i < width; i++)
            words[i] = i < columns ? word_at(w, row, first + i) : 0;
    }
    for (int64_t block = 0; block < data->block_count; block++) {
        int64_t start = first * data->block_count + block * width;
        for (int64_t i = 0; i < width; i++) {
            data->scales[start + i] = i < columns ? scale_at(w, block, first + i) : 0;
            if (data->zero_points)
                data->zero_points[start + i] = i < columns ? zero_point_at(w, block, first + i) : 0;
        }
    }
}

static bd_status pack_as_floats(const nd_blockwise *w, nd_packed **out, bd_error *err)
{
    ND_AUTO floats = {0};
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(w->depth, w->columns), ND_C, &floats, ND_HOST(err)));
    float *next = floats.data;
    for (int64_t row = 0; row < w->depth; row++) {
        for (int64_t column = 0, block = row / w->block_size; column < w->columns; column++) {
            uint32_t code = code_at(w, row, column);
            float level = w->levels ? w->levels[code] : (float)code;
            *next++ = (level - zero_point_at(w, block, column)) * scale_at(w, block, column);
        }
    }
    return nd_packed_new(&floats, &(nd_pack_options){0}, out, err);
}

bd_status nd_blockwise_pack(const nd_blockwise *w, nd_packed **out, bd_error *err)
{
    if (!fills_words(w))
        return pack_as_floats(w, out, err);
    BD_AUTO(nd_packed) packed = calloc(1, sizeof *packed);
    if (!packed)
        return bd_no_memory(err);
    nd_blockwise_data *data = nd_weights_alloc(nd_blockwise_packed_bytes(w));
    if (!data)
        return bd_no_memory(err);
    packed->matrix = (nd_matrix){data, w->depth, w->columns, nd_format_blockwise()};
    packed->depth = w->depth;

    int64_t padded = nd_padded(w->columns, strip_width());
    *data = describe(w);
    data->words = (uint32_t *)((char *)data + HEADER_BYTES);
    data->scales = (float *)(data->words + data->word_rows * padded);
    data->zero_points = has_zero_points(w) ? data->scales + data->block_count * padded : NULL;
    for (int64_t first = 0; first < w->columns; first += strip_width())
        pack_strip(w, data, first);
    *out = BD_TAKE(packed);
    return BD_OK;
}
