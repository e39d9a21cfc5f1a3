/* PCRE2's own limit starts anew at each place in the text and leaves out the characters that a repetition
 * runs over, so it would not bound a search. The steps are counted here instead. */
#include "model/ops/ml/re2.h"

enum {
    SPARE_STEPS = 4000000, /* that a call has beyond what its texts grant */
    STEPS_PER_BYTE = 64,   /* and one more for each byte of the expression */
    CALLOUT_STEPS = 4,     /* as long as running over that many characters takes */
    CALLS_PER_CHECK = 4096,
};

typedef struct block_head {
    _Alignas(max_align_t) nd_buffer *buffer;
    size_t size;
} block_head;

static void *allocate(size_t size, void *context)
{
    bd_re2_run *run = context;
    const nd_allowance *allowance = run->ctx->allowance;
    run->is_too_large = allowance && run->held_bytes + size > allowance->bytes;
    nd_buffer *buffer;
    if (run->is_too_large || nd_buffer_new(sizeof(block_head) + size, &buffer, run->ctx->err) != BD_OK)
        return NULL;
    block_head *head = nd_buffer_data(buffer);
    *head = (block_head){buffer, size};
    run->held_bytes += size;
    return head + 1;
}

static void deallocate(void *block, void *context)
{
    if (!block)
        return;
    const block_head *head = (block_head *)block - 1;
    ((bd_re2_run *)context)->held_bytes -= head->size;
    nd_buffer_release(head->buffer);
}

static bool goes_on(size_t place, void *context)
{
    bd_re2_run *run = context;
    run->steps_left -= CALLOUT_STEPS + (int64_t)(place > run->place ? place - run->place : 0);
    run->place = place;
    return run->steps_left >= 0 && (++run->calls % CALLS_PER_CHECK || nd_check_cancelled(run->ctx) == BD_OK);
}

static bd_status lack_memory(const bd_re2_run *run)
{
    if (run->is_too_large)
        return bd_fail(run->ctx->err, BD_TOO_LARGE,
                       "the regular expression needs more memory for this text than one request may use");
    return bd_no_memory(run->ctx->err);
}

bd_status bd_re2_begin_text(bd_re2_run *run, const bd_re2 *pattern, size_t size)
{
    if (!run->matcher) {
        run->matcher = bd_matcher_new(&(bd_matcher_hooks){allocate, deallocate, goes_on, run});
        run->steps_left = SPARE_STEPS;
    }
    run->steps_left =
        BD_MIN(run->steps_left, SPARE_STEPS) + (int64_t)((size + 1) * (STEPS_PER_BYTE + pattern->size));
    return run->matcher ? BD_OK : lack_memory(run);
}

static bool may_go_on(const bd_re2 *pattern, nd_string text, size_t end)
{
    if (!pattern->may_stop_short || end == text.size)
        return false;
    uint8_t next = (uint8_t)text.bytes[end];
    return next >= BD_COUNT(pattern->is_foreign) || !pattern->is_foreign[next];
}

bd_status bd_re2_find(bd_re2_run *run, const bd_re2 *pattern, nd_string text, size_t from, nd_string *match)
{
    bd_regex_search search = {text, from, UINT32_MAX, .is_anchored = pattern->matches_whole};
    size_t start = 0, end = 0;
    run->place = from;
    bd_regex_outcome outcome = bd_regex_find(pattern->regex, run->matcher, &search, &start, &end);
    if (outcome == BD_REGEX_FOUND && may_go_on(pattern, text, end)) {
        search = (bd_regex_search){text, start, UINT32_MAX, .is_anchored = true, .wants_longest = true};
        run->place = start;
        outcome = bd_regex_find(pattern->regex, run->matcher, &search, &start, &end);
    }
    *match = (nd_string){0};
    if (outcome == BD_REGEX_FOUND)
        *match = (nd_string){text.size ? text.bytes + start : "", end - start};
    if (outcome == BD_REGEX_NO_MEMORY)
        return lack_memory(run);
    if (outcome != BD_REGEX_GAVE_UP)
        return BD_OK;
    BD_TRY(nd_check_cancelled(run->ctx));
    return bd_fail(run->ctx->err, BD_INVALID,
                   "the regular expression takes too many steps on a text of %zu bytes, as it backtracks",
                   text.size);
}

void bd_re2_run_release(bd_re2_run *run)
{
    bd_matcher_free(BD_TAKE(run->matcher));
}
