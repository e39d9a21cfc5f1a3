/* src/text/stream.h: a text on its way through a tokenizer's filters. Private to this folder.
 *
 * Each filter reads a stream and writes to the next. A stream carries pieces, one after another: what lies
 * between added tokens, and later words. No piece is empty, and all are valid UTF-8. A filter runs at the end
 * of a piece, and every few hundred bytes before that. It then takes what it can decide on, and is shown the
 * rest again once that has doubled. So time stays linear, memory grows only with what a filter must see
 * whole, and a text is read little further than its tokens are wanted. */
#pragma once

#include "text/tokenizer.h"
#include "text/unicode.h"

enum {
    BD_MOST_FILTERS = 48,
    BD_LOOKBEHIND = 8, /* characters */
};

/* Bytes of the original text. */
typedef struct bd_span {
    uint32_t start, end;
} bd_span;

typedef struct bd_stream bd_stream;

typedef struct bd_filter_type {
    /* Advances in->at, which at the end of a piece it need not. */
    void (*run)(bd_stream *in, bool is_end);
    size_t settings_size;
    size_t state_size;               /* it is zeros at the start of each piece */
    void (*release)(void *settings); /* optional */
} bd_filter_type;

typedef struct bd_filter {
    const bd_filter_type *type;
    void *settings;
} bd_filter;

typedef struct bd_token_encoder {
    const bd_tokenizer *tokenizer;
    bd_tokens *out;
    nd_string text;
    uint32_t word;
    bool has_spans;
    bool has_stopped; /* it has failed, or counted enough; whatever is written from then on is dropped */
    size_t memory;
    bd_status status;
    bd_error *err;
} bd_token_encoder;

struct bd_stream {
    bd_token_encoder *encoder;
    const bd_filter_type *type; /* NULL after the last filter */
    const void *settings;
    void *state;
    /* The piece, from BD_LOOKBEHIND characters before `at`. So `at` is 0 only at its start. */
    char *bytes;
    bd_span *spans; /* of each byte, if the encoder has spans */
    size_t at, size;
    size_t capacity, due; /* the filter runs when it has `due` bytes to read */
    void *scratch;
    size_t scratch_size;
    struct bd_matcher *matcher; /* made by bd_pattern_find */
};

/* Sends encoder->text through the filters. Bytes that are not UTF-8 become U+FFFD. */
BD_MUST_USE bd_status bd_run_filters(bd_token_encoder *encoder, const bd_filter *filters, size_t count);

static inline nd_string bd_stream_part(const bd_stream *in, size_t start, size_t end)
{
    return (nd_string){in->bytes + start, end - start};
}

static inline bd_character bd_stream_character(const bd_stream *in, size_t at)
{
    if (at < in->size && (signed char)in->bytes[at] >= 0)
        return (bd_character){in->bytes[at], 1};
    return bd_first_character(bd_stream_part(in, at, in->size));
}

static inline bd_span bd_span_at(const bd_stream *in, size_t at)
{
    return in->spans ? in->spans[at] : (bd_span){0};
}

/* start < end */
static inline bd_span bd_span_of(const bd_stream *in, size_t start, size_t end)
{
    return (bd_span){bd_span_at(in, start).start, bd_span_at(in, end - 1).end};
}

/* These go from the filter of `in` to the next. bd_pass copies from in->at up to `end`, and advances there.
 */
void bd_write(bd_stream *in, nd_string text, bd_span span);
void bd_write_character(bd_stream *in, int32_t code, bd_span span);
void bd_pass(bd_stream *in, size_t end);
void bd_end_piece(bd_stream *in);

/* Memory of the filter's own, which keeps its content as it grows. NULL stops the encoder. */
void *bd_scratch(bd_stream *in, size_t size);

/* Counts `more` bytes of working memory. False stops the encoder. */
bool bd_count_memory(bd_token_encoder *encoder, size_t more);

/* Stops the encoder with a status that is in encoder->err. */
static inline void bd_stop(bd_token_encoder *encoder, bd_status status)
{
    encoder->status = status;
    encoder->has_stopped = true;
}
