/* tests/fuzz/conversation.h: a client of the real listener, sessions, routes and models. It takes turns
 * with the event loop on one thread, so it decides where the input is cut. */
#pragma once

#include "fuzz.h"

/* Sends `input` three times, each on a new connection: whole, in pieces, and in pieces with a sudden leave.
 * Adds what the server said to the first two to `whole` and `split`. Nothing may be held afterwards.
 * Keys and the access log are on if the input has an Authorization header. */
void fuzz_converse(nd_string input, bd_bytes *whole, bd_bytes *split);
