/* src/core/nn/weights/counted.h: how much memory packing takes, which the allocator does not see. */
#pragma once

#include <stddef.h>

/* The bytes of all the weights that this thread has packed, with some that it needed only meanwhile. Only the
 * difference between two readings means anything. */
size_t nd_weights_counted(void);
