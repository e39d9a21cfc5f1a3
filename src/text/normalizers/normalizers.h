/* src/text/normalizers/normalizers.h: the filters that other components are made of too. */
#pragma once

#include "text/component.h"
#include "text/pattern.h"

enum {
    BD_LONGEST_MAPPING = 4
};

/* Writes the characters that take the place of one, and returns their number. */
typedef size_t bd_mapping(int32_t code, int32_t out[BD_LONGEST_MAPPING]);

BD_MUST_USE bd_status bd_add_mapping(bd_builder *builder, bd_mapping *mapping);

BD_MUST_USE bd_status bd_add_unicode_form(bd_builder *builder, bool composes, bool is_compatible);

/* Takes the pattern. */
BD_MUST_USE bd_status bd_add_replacement(bd_builder *builder, bd_pattern pattern, nd_string content);

/* Which pieces get a prefix. */
typedef enum bd_prefix_rule {
    BD_PREFIX_ALL,
    BD_PREFIX_LACKING,       /* those that do not begin with it */
    BD_PREFIX_FIRST_LACKING, /* of those, the ones at the start of the text */
} bd_prefix_rule;

BD_MUST_USE bd_status bd_add_prefix(bd_builder *builder, nd_string prefix, bd_prefix_rule rule);
