/* src/model/ops/nn/conv.h: what the passes must know of ConvChain, whose stages are the links of an
 * nd_conv_chain. Its inputs are the first two of FusedLayer's. */
#pragma once

#include "model/ops/nn/layer.h"

/* Whether it is a packed 2-D convolution that a chain takes, with or without an epilogue. Accepts NULL. */
bool bd_can_be_link(const bd_node *node);
