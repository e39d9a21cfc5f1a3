/* src/model/ops/nn/pool.h: what a ConvChain needs of the pool that ends it. */
#pragma once

#include "core/nn/conv/chain.h"
#include "model/graph/operator.h"

/* Whether it is a pool that slides over channels-last images. Accepts NULL. */
bool bd_is_sliding_pool(const bd_node *node);

/* Describes such a pool of an image, with two axes as core/nn takes them. */
BD_MUST_USE bd_status bd_pool_link(const bd_node *node, const nd_shape *image, nd_link *link, bd_error *err);
