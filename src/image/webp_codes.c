#include "image/webp_codes.h"

#include "image/format.h"

enum {
    LITERALS = 256,
    LENGTHS = 24,
    DISTANCES = 40,
    MOST_CACHE_BITS = 11,
    MOST_SYMBOLS = LITERALS + LENGTHS + (1 << MOST_CACHE_BITS),
    LONGEST_CODE = 15,
    SYMBOLS_PER_YIELD = 1 << 14,
};

enum {
    GREEN,
    RED,
    BLUE,
    ALPHA,
    DISTANCE,
    CODE_COUNT
};

enum {
    SUBTRACT_GREEN = 2,
    COLOUR_INDEXING,
};

typedef struct reader {
    const uint8_t *bytes;
    size_t at, end; /* in bits */
    bool is_corrupt;
} reader;

typedef struct prefix_code {
    uint16_t counts[LONGEST_CODE + 1], used;
    uint16_t symbols[MOST_SYMBOLS]; /* shortest first */
} prefix_code;

static int read_bits(reader *r, int count)
{
    int value = 0;
    r->is_corrupt |= r->end - r->at < (size_t)count;
    for (int i = 0; i < count && !r->is_corrupt; i++, r->at++)
        value |= (r->bytes[r->at / 8] >> r->at % 8 & 1) << i;
    return value;
}

static void make_code(const uint8_t *lengths, int count, prefix_code *code)
{
    code->used = 0;
    for (int length = 1; length <= LONGEST_CODE; length++) {
        uint16_t before = code->used;
        for (int symbol = 0; symbol < count; symbol++)
            if (lengths[symbol] == length)
                code->symbols[code->used++] = (uint16_t)symbol;
        code->counts[length] = (uint16_t)(code->used - before);
    }
}

/* A lone symbol takes no bits. */
static int read_symbol(reader *r, const prefix_code *code)
{
    if (code->used == 1)
        return code->symbols[0];
    for (int length = 1, rank = 0, shorter = 0; length <= LONGEST_CODE; length++) {
        rank = 2 * rank + read_bits(r, 1);
        if (rank < code->counts[length])
            return code->symbols[shorter + rank];
        rank -= code->counts[length];
        shorter += code->counts[length];
    }
    r->is_corrupt = true;
    return 0;
}

static void read_lengths(reader *r, int count, uint8_t *lengths)
{
    static const uint8_t order[] = {17, 18, 0, 1, 2, 3, 4, 5, 16, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    uint8_t own_lengths[BD_COUNT(order)] = {0};
    for (int i = 0, given = 4 + read_bits(r, 4); i < given; i++)
        own_lengths[order[i]] = (uint8_t)read_bits(r, 3);
    prefix_code code;
    make_code(own_lengths, BD_COUNT(order), &code);
    int left = read_bits(r, 1) ? 2 + read_bits(r, 2 + 2 * read_bits(r, 3)) : count;
    for (int at = 0, previous = 8; at < count && left > 0 && !r->is_corrupt; left--) {
        int symbol = read_symbol(r, &code);
        int run = symbol <= LONGEST_CODE ? 1
                  : symbol == 16         ? 3 + read_bits(r, 2)
                  : symbol == 17         ? 3 + read_bits(r, 3)
                                         : 11 + read_bits(r, 7);
        previous = symbol > 0 && symbol <= LONGEST_CODE ? symbol : previous;
        for (; run > 0 && at < count; run--)
            lengths[at++] = (uint8_t)(symbol > 0 && symbol <= 16 ? previous : 0);
    }
}

static void read_code(reader *r, int count, prefix_code *code)
{
    uint8_t lengths[MOST_SYMBOLS] = {0};
    if (read_bits(r, 1)) {
        bool has_two = read_bits(r, 1);
        lengths[read_bits(r, read_bits(r, 1) ? 8 : 1)] = 1;
        if (has_two)
            lengths[read_bits(r, 8)] = 1;
    } else {
        read_lengths(r, count, lengths);
    }
    make_code(lengths, count, code);
}

static int read_cache_size(reader *r)
{
    int bits = read_bits(r, 1) ? read_bits(r, 4) : 0;
    r->is_corrupt |= bits > MOST_CACHE_BITS;
    return bits && !r->is_corrupt ? 1 << bits : 0;
}

/* A length or a distance. */
static int read_amount(reader *r, int symbol)
{
    int bits = (symbol - 2) / 2;
    return 1 + (symbol < 4 ? symbol : ((2 + symbol % 2) << bits) + read_bits(r, bits));
}

/* Passes over one of the header's own images, and finds the most that red and green make together. Copies
 * and the colour cache only repeat a pixel, so none needs to be kept. */
static bd_status skip_image(reader *r, int64_t pixels, int *most, nd_context *ctx)
{
    prefix_code codes[CODE_COUNT];
    read_code(r, LITERALS + LENGTHS + read_cache_size(r), &codes[GREEN]);
    for (int i = RED; i < CODE_COUNT; i++)
        read_code(r, i == DISTANCE ? DISTANCES : LITERALS, &codes[i]);
    *most = 0;
    for (size_t turn = 0; pixels > 0 && !r->is_corrupt; turn++) {
        if (turn % SYMBOLS_PER_YIELD == 0)
            BD_TRY(nd_check_cancelled(ctx));
        int green = read_symbol(r, &codes[GREEN]);
        bool is_copy = green >= LITERALS && green < LITERALS + LENGTHS;
        pixels -= is_copy ? read_amount(r, green - LITERALS) : 1;
        if (is_copy)
            read_amount(r, read_symbol(r, &codes[DISTANCE]));
        if (green >= LITERALS)
            continue;
        int value = read_symbol(r, &codes[RED]) << 8 | green;
        *most = BD_MAX(*most, value);
        read_symbol(r, &codes[BLUE]);
        read_symbol(r, &codes[ALPHA]);
    }
    return BD_OK;
}

static int64_t read_block_count(reader *r, int64_t width, int64_t height)
{
    int64_t side = 4 << read_bits(r, 3);
    return bd_ceil_div(width, side) * bd_ceil_div(height, side);
}

bd_status bd_webp_count_groups(const bd_image_file *file, const uint8_t *stream, size_t size, size_t *out,
                               nd_context *ctx)
{
    reader r = {stream, 0, 8 * size};
    int64_t width = file->width;
    int most = 0, seen = 0;
    while (read_bits(&r, 1)) {
        int transform = read_bits(&r, 2);
        r.is_corrupt |= seen >> transform & 1;
        seen |= 1 << transform;
        if (transform == COLOUR_INDEXING) {
            int colours = 1 + read_bits(&r, 8);
            BD_TRY(skip_image(&r, colours, &most, ctx));
            width = bd_ceil_div(width, colours > 16 ? 1 : colours > 4 ? 2 : colours > 2 ? 4 : 8);
        } else if (transform != SUBTRACT_GREEN) {
            BD_TRY(skip_image(&r, read_block_count(&r, width, file->height), &most, ctx));
        }
    }
    read_cache_size(&r);
    most = 0;
    if (read_bits(&r, 1))
        BD_TRY(skip_image(&r, read_block_count(&r, width, file->height), &most, ctx));
    *out = 1 + (size_t)most;
    return r.is_corrupt ? bd_image_corrupt(file, "its header is damaged", ctx->err) : BD_OK;
}
