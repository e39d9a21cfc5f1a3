/* Keeps the order of a sequence's requests on their way through an ensemble. */
#include <utlist.h>

#include "serving/ensemble/state.h"

static bool is_same_sequence(const bd_call *a, const bd_call *b)
{
    const bd_sequence_tag *x = &a->infer.sequence, *y = &b->infer.sequence;
    return a->memory.sequence == b->memory.sequence && a->request.sender.key == b->request.sender.key &&
           x->number == y->number && x->text_size == y->text_size &&
           memcmp(x->text, y->text, BD_MIN(x->text_size, sizeof x->text)) == 0;
}

bool bd_run_join_sequence(bd_ensemble_run *run)
{
    if (!bd_names_sequence(run->call) || run->call->parent)
        return true;
    bd_calls *calls = run->call->calls;
    DL_APPEND(calls->sequence_runs, run);
    for (bd_ensemble_run *earlier = run; earlier != calls->sequence_runs;) {
        earlier = earlier->prev;
        if (is_same_sequence(earlier->call, run->call)) {
            earlier->successor = run;
            return false;
        }
    }
    return true;
}

bd_ensemble_run *bd_run_leave_sequence(bd_ensemble_run *run)
{
    if (run->prev)
        DL_DELETE(run->call->calls->sequence_runs, run);
    return run->successor;
}
