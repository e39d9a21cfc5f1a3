/* src/base/util.h: scope-bound cleanup, checked arithmetic and the smallest helpers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define BD_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BD_UNUSED __attribute__((unused))

/* Both evaluate their arguments twice. */
#define BD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define BD_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Store a + b or a * b in *out; false if the result does not fit its type. */
#define bd_checked_add(a, b, out) (!__builtin_add_overflow((a), (b), (out)))
#define bd_checked_mul(a, b, out) (!__builtin_mul_overflow((a), (b), (out)))

/* For a >= 0 and b > 0. */
static inline int64_t bd_ceil_div(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

/* `BD_AUTO(type) p = NULL;` calls type_free(p) when p leaves scope. BD_DEFINE_AUTO(type) enables it,
 * and BD_DEFINE_AUTO_UNREF(type) has it call type_unref(p) instead. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a type */
#define BD_AUTO(type) __attribute__((cleanup(type##_cleanup))) type *
#define BD_DEFINE_AUTO(type) BD_DEFINE_CLEANUP(type, type##_free)
#define BD_DEFINE_AUTO_UNREF(type) BD_DEFINE_CLEANUP(type, type##_unref)
#define BD_DEFINE_CLEANUP(type, release)                                                                     \
    static inline void type##_cleanup(type **pointer) /* NOLINT(bugprone-macro-parentheses) */               \
    {                                                                                                        \
        release(*pointer);                                                                                   \
    }

/* `BD_AUTO_FREE char *p = malloc(...);` is freed when p leaves scope. */
#define BD_AUTO_FREE __attribute__((cleanup(bd_free_cleanup)))
static inline void bd_free_cleanup(void *pointer)
{
    free(*(void **)pointer);
}

/* Yields the pointer and leaves NULL behind, to move it out of a scope-bound variable. */
#define BD_TAKE(pointer)                                                                                     \
    ({                                                                                                       \
        __typeof__(pointer) taken_ = (pointer);                                                              \
        (pointer) = NULL;                                                                                    \
        taken_;                                                                                              \
    })
