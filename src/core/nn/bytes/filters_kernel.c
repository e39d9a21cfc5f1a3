#include "core/nn/bytes/kernels.h"
#include "core/nn/common/bytes_kernel.h"

enum {
    AT_ONCE = 2 * VEC_QUARTERS /* outputs */
};

/* Where a tile's outputs go and where their windows begin, and each word's place in a window. In bytes. */
typedef struct places {
    int64_t outputs, words;
    int64_t results[ND_MOST_TILE_OUTPUTS + AT_ONCE];
    const char *windows[ND_MOST_TILE_OUTPUTS + AT_ONCE];
    int32_t taps[ND_MOST_FILTER_TAPS];
} places;

/* The last output is repeated, to fill a round. */
static void find_places(const nd_byte_filters *f, const nd_scan *scan, const nd_filter_tile *tile,
                        const char *copy, places *p)
{
    const nd_window *window = &f->window;
    int64_t line = tile->covered[1] * VEC_BYTES, count = 0;
    for (int64_t y = 0; y < tile->size[0]; y++) {
        for (int64_t x = 0; x < tile->size[1]; x++, count++) {
            p->results[count] = (y * scan->out_size[1] + x) * f->channels;
            p->windows[count] = copy + y * window->stride[0] * line + x * window->stride[1] * VEC_BYTES;
        }
    }
    for (p->outputs = count; count % AT_ONCE; count++) {
        p->results[count] = p->results[count - 1];
        p->windows[count] = p->windows[count - 1];
    }
    p->words = 0;
    for (int64_t y = 0; y < window->size[0]; y++)
        for (int64_t x = 0; x < window->size[1]; x += f->terms)
            p->taps[p->words++] =
                (int32_t)(y * window->dilation[0] * line + x * window->dilation[1] * VEC_BYTES);
}

/* Each line is taken from its end, so that a word is the one after it with one more input shifted in. */
VEC_INLINE void copy_inputs(int terms, const nd_byte_filters *f, const nd_scan *scan,
                            const nd_filter_tile *tile, int64_t channel, int64_t left, float *copy)
{
    const int bits = 32 / terms;
    const uvec padding = (uvec)ivec_set(f->input.zero_point);
    const int64_t channels = f->channels, gap = f->window.dilation[1], width = tile->covered[1];
    const int64_t begin = BD_MAX(-tile->origin[1], 0), end = scan->size[1] - tile->origin[1];
    for (int64_t line = 0; line < tile->covered[0]; line++, copy += width * VEC_LANES) {
        int64_t y = tile->origin[0] + line, last = y >= 0 && y < scan->size[0] ? end : 0;
        int64_t start = (y * scan->size[1] + tile->origin[1]) * channels + channel;
        const uint8_t *image = tile->image;
        uintptr_t ahead = (uintptr_t)image + (uintptr_t)(start + width * channels); /* in the next tile */
        for (int64_t phase = 1; phase <= BD_MIN(gap, width); phase++) {
            uvec word = {0};
            int64_t x = width - phase;
            for (; x >= last && x >= 0; x -= gap)
                vec_store(copy + x * VEC_LANES, (vec)(word = word << bits | padding));
#pragma GCC unroll 2
            for (; x >= begin; x -= gap) {
                __builtin_prefetch((const void *)(ahead + (uintptr_t)(x * channels)), 0,
                                   2); // NOLINT(performance-no-int-to-ptr)
                word = word << bits | (uvec)ivec_load_bytes_up_to(image + (start + x * channels), left);
                vec_store(copy + x * VEC_LANES, (vec)word);
            }
            for (; x >= 0; x -= gap)
                vec_store(copy + x * VEC_LANES, (vec)(word = word << bits | padding));
        }
    }
}

VEC_INLINE ivec add_taps(BD_UNUSED int terms, ivec inputs, ivec weights, ivec sum)
{
#if VEC_HAS_ANY_QUADS
    if (terms == 4)
        return ivec_dot_any_quads(inputs, weights, sum);
#endif
    return ivec_dot_pairs(inputs, weights, sum);
}

VEC_INLINE void filter_copy(int terms, const places *p, const float *rows, const byte_range *range,
                            int64_t left, uint8_t *out)
{
    for (int64_t first = 0, outputs = p->outputs, words = p->words; first < outputs; first += AT_ONCE) {
        ivec sums[AT_ONCE];
        const char *windows[AT_ONCE];
        UNROLLED
        for (int i = 0; i < AT_ONCE; i++) {
            sums[i] = (ivec)vec_load(rows + (int64_t)ND_FILTER_OFFSET * VEC_LANES);
            windows[i] = p->windows[first + i];
        }
        int64_t word = 0;
        do {
            ivec weights = (ivec)vec_load(rows + (ND_FILTER_WORDS + word) * VEC_LANES);
            UNROLLED
            for (int i = 0; i < AT_ONCE; i++)
                sums[i] = add_taps(terms, (ivec)vec_load((const void *)(windows[i] + p->taps[word])), weights,
                                   sums[i]);
        } while (++word < words);
        vec steps[AT_ONCE];
        UNROLLED
        for (int i = 0; i < AT_ONCE; i++)
            steps[i] = vec_fma(vec_from_ints(sums[i]), vec_load(rows + (int64_t)ND_FILTER_FACTOR * VEC_LANES),
                               vec_load(rows + (int64_t)ND_FILTER_BIAS * VEC_LANES));
        bvec bytes[] = {nearest_bytes(steps, range), nearest_bytes(steps + VEC_QUARTERS, range)};
        if (__builtin_expect(left < VEC_LANES, 0)) {
            uint8_t all[sizeof bytes + VEC_BYTES] = {0};
            memcpy(all, bytes, sizeof bytes);
            for (int64_t i = 0; i < AT_ONCE; i++)
                bvec_store_up_to(out + p->results[first + i], left,
                                 bvec_load_up_to(all + i * VEC_LANES, VEC_BYTES));
            continue;
        }
        UNROLLED
        for (int i = 0; i < AT_ONCE; i++)
            bvec_store_part(out + p->results[first + i], VEC_LANES, bytes[i / VEC_QUARTERS], i % VEC_QUARTERS,
                            VEC_QUARTERS);
    }
}

VEC_INLINE void filter_tile(int terms, const nd_byte_filters *f, const nd_scan *scan,
                            const nd_filter_tile *tile, void *copy)
{
    places p;
    find_places(f, scan, tile, copy, &p);
    const byte_range range = byte_range_of(f->activation.after, limits_of(&f->activation));
    for (int64_t channel = tile->first_channel; channel < tile->end_channel; channel += VEC_LANES) {
        int64_t left = tile->end_channel - channel;
        if (left >= VEC_LANES && !VEC_IS_BASELINE)
            copy_inputs(terms, f, scan, tile, channel, VEC_LANES, copy);
        else
            copy_inputs(terms, f, scan, tile, channel, left, copy);
        filter_copy(terms, &p, (const float *)f->rows + channel * (ND_FILTER_WORDS + p.words), &range, left,
                    tile->out + channel);
    }
}

static void run(const nd_byte_filters *filters, const nd_scan *scan, const nd_filter_tile *tile,
                void *scratch)
{
    if (VEC_HAS_ANY_QUADS && filters->terms == 4)
        filter_tile(4, filters, scan, tile, scratch);
    else
        filter_tile(2, filters, scan, tile, scratch);
}

const nd_filter_kernels KERNEL(nd_filters_current) = {VEC_LANES, run};
