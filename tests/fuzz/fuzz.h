/* tests/fuzz/fuzz.h: what the libFuzzer targets share. They run in the folder that seeds.py fills. */
#pragma once

#include <stdio.h>

#include "base/util.h"
#include "serving/format/bytes.h"

/* libFuzzer's interface, which has no C header. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* A property that no input may break. The rest of the arguments are printf's. */
#define require(condition, ...)                                                                              \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            fuzz_fail(__FILE__, __LINE__, #condition, __VA_ARGS__);                                          \
    } while (0)
#define require_ok(status, err) require((status) == BD_OK, "%s", (err).message)

_Noreturn void fuzz_fail(const char *file, int line, const char *condition, const char *format, ...)
    BD_PRINTF(4, 5);

/* The arguments for "%.*s". */
#define SHOW(string) (int)(string).size, (string).bytes

static inline nd_string fuzz_view(const bd_bytes *bytes)
{
    return (nd_string){bytes->data ? bytes->data : "", bytes->size};
}

static inline nd_string fuzz_after(nd_string text, size_t skipped)
{
    return (nd_string){text.bytes + skipped, text.size - skipped};
}

static inline bool fuzz_equal(nd_string a, nd_string b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.bytes, b.bytes, a.size) == 0);
}

static inline bool fuzz_contains(nd_string text, const char *word)
{
    return text.size && memmem(text.bytes, text.size, word, strlen(word)) != NULL;
}

/* Choices that must repeat with the input come from its hash. */
unsigned fuzz_hash(nd_string text);

/* A number below `count`. */
static inline size_t fuzz_pick(unsigned *state, size_t count)
{
    return (size_t)rand_r(state) % count;
}

/* RFC 8259 to the letter, UTF-8 included. It shares nothing with the readers that it checks. */
bool fuzz_is_json(nd_string text);

/* For a failure that bad input caused: it has a message, and does not blame batchd. */
void fuzz_check_refusal(const bd_error *err);

/* Returns the path of a file of this process's own that now holds `content`. */
const char *fuzz_file(nd_string content);

/* Loads a model. If that works and it is small, two requests run, and each must get the same bits alone as
 * together. `file` is the input that it was made from. */
void fuzz_model(const char *path, nd_string file);

/* Changes one field at any depth of a protobuf message, and corrects the lengths around it. */
size_t fuzz_mutate_protobuf(uint8_t *data, size_t size, size_t room, unsigned *state);
