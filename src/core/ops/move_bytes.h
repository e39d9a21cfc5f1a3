/* src/core/ops/move_bytes.h: transposes of bytes. Private to core/ops. */
#pragma once

#include "core/ops/loop.h"

/* Copies a tile of bytes if it is a transpose that vectors can do, and says whether it did. */
bool nd_try_transpose_bytes(const nd_tile *tile);
