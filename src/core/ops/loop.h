/* src/core/ops/loop.h: how element-wise ops iterate. The loop cuts the work into tiles of two axes and
 * hands each to a kernel. Private to core. */
#pragma once

#include "core/ops/device.h"
#include "core/ops/strip.h"

enum {
    ND_MAX_OPERANDS = 4 /* operand 0 is the output */
};

typedef struct nd_loop_axis {
    int64_t extent;
    int64_t steps[ND_MAX_OPERANDS]; /* in elements */
} nd_loop_axis;

typedef struct nd_tile {
    nd_loop_axis inner, rows;
    void *data[ND_MAX_OPERANDS];
    const void *context;
} nd_tile;

typedef void nd_kernel(const nd_tile *tile);

/* Defines a kernel that runs a statement for each element, in which ND_AT is an operand's element. */
#define ND_KERNEL(name, ...)                                                                                 \
    static void name(const nd_tile *given)                                                                   \
    {                                                                                                        \
        const nd_tile tile = *given; /* which no store can alias */                                          \
        for (int64_t row = 0; row < tile.rows.extent; row++)                                                 \
            for (int64_t i = 0; i < tile.inner.extent; i++) {                                                \
                __VA_ARGS__;                                                                                 \
            }                                                                                                \
    }
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ND_AT(type, operand)                                                                                 \
    ((type *)tile.data[operand])[row * tile.rows.steps[operand] + i * tile.inner.steps[operand]]

typedef struct nd_loop {
    nd_tile plane; /* the two innermost axes, whole */
    int outer_rank;
    nd_loop_axis outer[ND_MAX_RANK];
    int operand_count;
    int64_t element_sizes[ND_MAX_OPERANDS];
} nd_loop;

/* Applies the dispatch rules of layout.h to operands that broadcast to a non-empty operand 0. Failing a
 * flat loop, axes that touch in every operand are merged. If one of them is then contiguous in all
 * and fills a vector, it is the inner axis; otherwise nd_choose_inner_axis decides. */
void nd_loop_plan(const nd_array *const *operands, int count, nd_loop *loop);

/* Runs the kernel over everything, sharing large work with idle workers. */
void nd_loop_run(const nd_loop *loop, nd_kernel *kernel);

/* The same for the kernel of an instruction, whose operands are the loop's. */
void nd_loop_apply(nd_loop *loop, const nd_instruction *instruction);

/* Checks that the inputs broadcast to the output, sets aside those that it overlaps, plans and runs.
 * `kernel` is the host's form of `function`, or NULL for a copy. */
BD_MUST_USE bd_status nd_map(nd_strip_kernel *kernel, const nd_function *function,
                             const nd_array *const *operands, int count, nd_context *ctx);
