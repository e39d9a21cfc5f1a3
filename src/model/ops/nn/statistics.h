/* src/model/ops/nn/statistics.h: normalisations by the mean and variance of the input itself. */
#pragma once

#include "model/graph/operator.h"

/* Takes the place of a BatchNormalization in training mode. */
extern const bd_operator bd_measuring_batch_norm;
