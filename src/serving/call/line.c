#include <utlist.h>

#include "serving/call/call.h"

void bd_call_join_line(bd_call *call)
{
    if (!call->in_line.prev && call->memory.sequence)
        DL_APPEND2(call->calls->line, call, in_line.prev, in_line.next);
}

static bool is_behind_another(const bd_call *call)
{
    for (const bd_call *other = call; other != call->calls->line;) {
        other = other->in_line.prev;
        if (other->memory.sequence == call->memory.sequence)
            return true;
    }
    return false;
}

void bd_call_take_turn(bd_call *call, void (*then)(bd_call *call))
{
    if (call->in_line.prev && is_behind_another(call)) {
        call->in_line.then = then;
        call->calls->parked_count++;
    } else {
        then(call);
    }
}

void bd_call_leave_line(bd_call *call)
{
    if (!call->in_line.prev)
        return;
    bd_calls *calls = call->calls;
    bd_call *next = calls->parked_count ? call->in_line.next : NULL;
    DL_DELETE2(calls->line, call, in_line.prev, in_line.next);
    call->in_line.prev = NULL;
    while (next && next->memory.sequence != call->memory.sequence)
        next = next->in_line.next;
    if (next && next->in_line.then && !is_behind_another(next)) {
        calls->parked_count--;
        bd_call_resume(next, BD_TAKE(next->in_line.then));
        uv_async_send(calls->wake); /* this may be after the loop has settled */
    }
}
