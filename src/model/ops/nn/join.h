/* src/model/ops/nn/join.h: the inputs of Join. */
#pragma once

/* After its first input come this many places, which may be empty, for lists such as a Resize's sizes. The
 * other inputs are images. */
enum {
    BD_JOIN_SETTINGS = 4
};
