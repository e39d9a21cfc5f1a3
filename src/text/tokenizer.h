/* src/text/tokenizer.h: BERT's WordPiece tokenizer, with the ids that Hugging Face's `tokenizers` gives.
 * Once read, it is safe from any thread, and allocates nothing. */
#pragma once

#include "base/status.h"
#include "base/util.h"
#include "core/dtype.h"

typedef struct bd_tokenizer bd_tokenizer;

/* Reads the text of a tokenizer.json, but for its length limit and padding. BD_UNSUPPORTED names the part
 * that is of another kind. If `lowers`, text is put in lower case whatever the file says. On BD_OK the
 * caller owns *out. */
BD_MUST_USE bd_status bd_tokenizer_read(nd_string json, bool lowers, bd_tokenizer **out, bd_error *err);

/* Accepts NULL. */
void bd_tokenizer_free(bd_tokenizer *tokenizer);
BD_DEFINE_AUTO(bd_tokenizer)

/* One more than its highest id. */
size_t bd_tokenizer_size(const bd_tokenizer *tokenizer);

/* Writes up to `room` ids of a text, without special tokens around them. It stops after the word that
 * brings their count to `enough`, and returns the count. */
size_t bd_tokenize(const bd_tokenizer *tokenizer, nd_string text, int32_t *ids, size_t room, size_t enough);

/* Which special tokens go around the ids. */
typedef enum bd_frame {
    BD_FRAME_SINGLE,
    BD_FRAME_PAIR,
    BD_FRAME_NONE,
    BD_FRAME_COUNT,
} bd_frame;

/* What a model reads at once. Only a pair has a second text. */
typedef struct bd_sequence {
    bd_frame frame;
    const int32_t *ids[2];
    size_t counts[2];
} bd_sequence;

/* With the special tokens. */
size_t bd_sequence_length(const bd_tokenizer *tokenizer, const bd_sequence *sequence);

/* Cuts the ends of the texts, the longer first, to leave a length of at most `limit`. That must have room
 * for the special tokens. */
void bd_sequence_truncate(const bd_tokenizer *tokenizer, bd_sequence *sequence, size_t limit);

/* Fills bd_sequence_length elements of each. */
void bd_sequence_write(const bd_tokenizer *tokenizer, const bd_sequence *sequence, int64_t *ids,
                       int64_t *type_ids);

/* Whether `id` is the special token that ends a single text, such as [SEP]. */
bool bd_tokenizer_ends_with(const bd_tokenizer *tokenizer, int32_t id);
