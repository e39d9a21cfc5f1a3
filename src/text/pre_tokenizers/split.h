/* src/text/pre_tokenizers/split.h: the filter that cuts pieces at a delimiter. */
#pragma once

#include "text/normalizers/normalizers.h"

/* What becomes of a delimiter. */
typedef enum bd_split_behavior {
    BD_REMOVED,
    BD_ISOLATED,
    BD_MERGED_WITH_PREVIOUS,
    BD_MERGED_WITH_NEXT,
    BD_CONTIGUOUS, /* a run of them is one piece */
} bd_split_behavior;

/* Takes the pattern. */
BD_MUST_USE bd_status bd_add_split(bd_builder *builder, bd_pattern delimiter, bd_split_behavior behavior);
