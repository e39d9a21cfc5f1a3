/* src/core/ops/strip.h: the form of every element-wise kernel, and the one loop that feeds them. A kernel
 * sees only dense or repeated elements, and has no tail: the loop copies all else through the first-level
 * cache. So an element's bits cannot depend on where it lies. Private to core. */
#pragma once

#include <stdint.h>

enum {
    ND_GRAIN = 32, /* two of the widest vectors */
    ND_STRIP_INPUTS = 3,
    ND_MAX_PLACES = 32,
    ND_MAX_TEMPORARIES = 16,
    ND_SMALL_PLANE = 256, /* below this many elements, a plane should take a longer axis for its rows */
};

/* A kernel may read and write up to the next multiple of ND_GRAIN elements. `out` may be an input. */
typedef struct nd_strip {
    int64_t count;
    void *out;
    const void *in[ND_STRIP_INPUTS];
    int64_t steps[ND_STRIP_INPUTS]; /* 1, or 0 for an input that is ND_GRAIN copies of one element */
    float alpha, beta;              /* the op's parameters */
} nd_strip;

typedef void nd_strip_kernel(const nd_strip *strip);

#ifdef __clang__
#define ND_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define ND_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Defines a kernel that runs a statement for each element, which it reaches as ND_OUT and ND_IN. The inner
 * loop has a fixed length, so that the compiler uses vectors where it can. */
#define ND_STRIP_KERNEL(name, ...)                                                                           \
    static void name(const nd_strip *given)                                                                  \
    {                                                                                                        \
        const nd_strip strip = *given; /* which no store can alias */                                        \
        for (int64_t at = 0; at < strip.count; at += ND_GRAIN / 2) {                                         \
            ND_INDEPENDENT                                                                                   \
            for (int64_t i = 0; i < ND_GRAIN / 2; i++) {                                                     \
                __VA_ARGS__;                                                                                 \
            }                                                                                                \
        }                                                                                                    \
    }
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ND_OUT(type) ((type *)strip.out + at)[i]
#define ND_IN(type, input) ((const type *)strip.in[input] + at * strip.steps[input])[i]
// NOLINTEND(bugprone-macro-parentheses)

/* Where an operand's elements lie in a plane of rows. */
typedef struct nd_place {
    char *data;
    int64_t step, pitch; /* to the next element and the next row, in elements */
    int64_t size;        /* of an element */
} nd_place;

/* Operands are numbered: first the places, of which 0 is the output, and from ND_MAX_PLACES the temporaries.
 * An input of 0 is none. */
typedef struct nd_instruction {
    nd_strip_kernel *kernel;
    float alpha, beta;
    uint8_t out, in[ND_STRIP_INPUTS];
} nd_instruction;

typedef struct nd_program {
    const nd_instruction *instructions; /* only the last writes the output */
    int instruction_count, place_count, temporary_count;
    int64_t temporary_size; /* of the largest element that any holds, at most 8 */
} nd_program;

/* Runs all instructions on one block of the plane after another, on this thread. The output may be an input,
 * but overlaps none otherwise. */
void nd_program_run(const nd_program *program, const nd_place *places, int64_t rows, int64_t length);
