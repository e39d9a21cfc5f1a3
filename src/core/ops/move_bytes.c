#include "core/ops/move_bytes.h"

#include <string.h>

#include "base/util.h"

enum {
    SIDE = 8, /* of a block */
};

/* Every CPU that we build for can shuffle these. */
typedef uint8_t bytes __attribute__((vector_size(2 * SIDE)));
typedef uint64_t halves __attribute__((vector_size(2 * SIDE)));
typedef uint16_t pairs __attribute__((vector_size(2 * SIDE)));
typedef uint32_t quads __attribute__((vector_size(2 * SIDE)));

/* SIDE bytes from each of two places, by turns. */
static inline pairs load_zipped(const uint8_t *first, const uint8_t *second)
{
    uint64_t a, b;
    memcpy(&a, first, SIDE);
    memcpy(&b, second, SIDE);
    return (pairs)__builtin_shufflevector((bytes)(halves){a}, (bytes)(halves){b}, 0, 16, 1, 17, 2, 18, 3, 19,
                                          4, 20, 5, 21, 6, 22, 7, 23);
}

static inline void zip_pairs(pairs a, pairs b, quads out[2])
{
    out[0] = (quads)__builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    out[1] = (quads)__builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
}

static inline void transpose_block(const uint8_t *x, int64_t x_step, uint8_t *out, int64_t out_step)
{
    quads top[2], bottom[2];
    zip_pairs(load_zipped(x, x + x_step), load_zipped(x + 2 * x_step, x + 3 * x_step), top);
    zip_pairs(load_zipped(x + 4 * x_step, x + 5 * x_step), load_zipped(x + 6 * x_step, x + 7 * x_step),
              bottom);
#pragma GCC unroll 4
    for (int64_t i = 0; i < SIDE / 2; i++) {
        quads a = top[i / 2], b = bottom[i / 2];
        halves lines = (halves)(i % 2 ? __builtin_shufflevector(a, b, 2, 6, 3, 7)
                                      : __builtin_shufflevector(a, b, 0, 4, 1, 5));
        memcpy(out + 2 * i * out_step, &(uint64_t){lines[0]}, SIDE);
        memcpy(out + (2 * i + 1) * out_step, &(uint64_t){lines[1]}, SIDE);
    }
}

/* Two to four planes become pixels. A pixel of three is stored as four, and the next overwrites the rest. */
static void interleave(const uint8_t *x, uint8_t *out, nd_loop_axis planes, int64_t pixels)
{
    const int64_t count = planes.extent, step = planes.steps[1];
    int64_t at = 0;
    for (; at + SIDE < pixels; at += SIDE) {
        pairs first = load_zipped(x + at, x + at + step);
        if (count == 2) {
            memcpy(out + 2 * at, &first, sizeof first);
            continue;
        }
        quads words[2];
        zip_pairs(first, load_zipped(x + at + 2 * step, x + at + (count - 1) * step), words);
#pragma GCC unroll 8
        for (int64_t i = 0; i < SIDE; i++)
            memcpy(out + (at + i) * count, &(uint32_t){words[i / 4][i % 4]}, sizeof(uint32_t));
    }
    for (; at < pixels; at++)
        for (int64_t plane = 0; plane < count; plane++)
            out[at * count + plane] = x[plane * step + at];
}

bool nd_try_transpose_bytes(const nd_tile *tile)
{
    bool writes_inner = tile->inner.steps[0] == 1;
    const nd_loop_axis written = writes_inner ? tile->inner : tile->rows,
                       read = writes_inner ? tile->rows : tile->inner;
    const uint8_t *x = tile->data[1];
    uint8_t *out = tile->data[0];
    if (written.steps[0] != 1 || read.steps[1] != 1 || read.extent < SIDE)
        return false;
    if (written.extent >= 2 && written.extent <= 4 && read.steps[0] == written.extent) {
        interleave(x, out, written, read.extent);
        return true;
    }
    if (written.extent < SIDE)
        return false;
    /* A last block that would be short goes back over bytes that are already done. */
    for (int64_t next_r = 0; next_r < read.extent; next_r += SIDE) {
        int64_t r = BD_MIN(next_r, read.extent - SIDE);
        for (int64_t next_w = 0; next_w < written.extent; next_w += SIDE) {
            int64_t w = BD_MIN(next_w, written.extent - SIDE);
            transpose_block(x + w * written.steps[1] + r, written.steps[1], out + r * read.steps[0] + w,
                            read.steps[0]);
        }
    }
    return true;
}
