/* src/model/ops/quantized/byte_steps.h: what the passes must know of the steps on bytes. */
#pragma once

#include "core/nn/bytes/bytes.h"
#include "model/ops/nn/layer.h"

/* ByteArithmetic reads bytes, a factor and an addend, and one of the last two may be left out. These are the
 * places in its attribute `numbers`. A grid is a scale and a zero point. */
enum {
    BD_OWN_GRID = 0,
    BD_OTHER_GRID = 2, /* of the factor or the addend, if it is bytes */
    BD_RESULT_GRID = 4,
    BD_LIMITS = 6, /* to which the result is clipped */
    BD_SIGN = 8,   /* of the addend */
    BD_NUMBER_COUNT,
};

/* ByteDepthwise has a layer's inputs, and then the two limits of its clip. */
enum {
    BD_DEPTHWISE_LIMITS = BD_LAYER_INPUT_COUNT
};
