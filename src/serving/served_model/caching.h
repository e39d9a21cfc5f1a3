/* src/serving/served_model/caching.h: a model's response cache, for calls that bring tensors. It holds all
 * the outputs as the model gave them, and each reply is made anew from those. So a key needs nothing of what
 * a request says about its reply. */
#pragma once

#include "serving/call/call.h"

/* Gives the servable a cache if the settings ask for one and its answers follow from its inputs alone. */
BD_MUST_USE bd_status bd_servable_open_cache(bd_servable *servable, const bd_load_options *options,
                                             bd_error *err);

/* For a step of a call that has been decoded and prepared. Sets call->lookup.outcome, and for a hit has
 * `write_reply` make the reply. */
void bd_call_look_up(bd_call *call, bd_call_work *write_reply, bool is_on_loop);

/* For any thread, once a call that missed has its outputs. */
void bd_call_keep_outputs(bd_call *call);
