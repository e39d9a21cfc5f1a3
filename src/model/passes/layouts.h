/* src/model/passes/layouts.h: what the rules that keep the channels last share. An image's *source* is the
 * channels-last value that it is a transpose of. */
#pragma once

#include "model/passes/rewrite.h"

enum {
    BD_MAX_IMAGE_RANK = 5
};

/* NULL if it has none. */
bd_value *bd_image_source(const bd_value *image);

/* 0 unless the value has a source. Accepts NULL. */
int bd_source_rank(const bd_value *image);

/* Whether a step that is faster with its channels last reads it, or something made from it in either layout.
 * It looks only a little way ahead. */
bool bd_is_wanted_last(const bd_value *image);

/* Gives `value` with its channels last, for `reader` to use. */
BD_MUST_USE bd_status bd_to_last(bd_graph *graph, bd_node *reader, bd_value *value, int rank, bd_value **out,
                                 bd_error *err);

/* Replaces the node with a twin from `spec` that computes the same with the channels last, transposing the
 * first `count` inputs. The twin has the node's operator unless the spec has one. */
BD_MUST_USE bd_status bd_convert(bd_graph *graph, bd_node *node, const bd_node_spec *spec, size_t count,
                                 int rank, bd_error *err);

static inline bd_node_spec bd_spec_of(const bd_node *node)
{
    return (bd_node_spec){.inputs = node->inputs, .input_count = node->input_count, BD_ATTRIBUTES_OF(node)};
}

enum {
    BD_MAX_LISTED_ATTRIBUTES = 12
};

/* Gives the spec an attribute, in place of any of that name. The spec then points at `room`, which may be its
 * list already. */
void bd_spec_set(bd_node_spec *spec, bd_attribute attribute, bd_attribute room[BD_MAX_LISTED_ATTRIBUTES]);

static inline bool bd_is_resize(const bd_node *node)
{
    return bd_is(node, "Resize") || bd_is(node, "Upsample") || bd_is(node, ".Resize");
}

/* Whether a Resize neither crops nor keeps an aspect ratio. */
bool bd_is_plain_resize(const bd_node *resize);

/* The form of a Resize or an Upsample that takes `axes` at any opset. */
static inline const bd_operator *bd_resize_with_axes(const bd_node *node)
{
    return node->op->since_opset < 11 ? bd_named_operator(".Resize", 9) : node->op;
}

/* channel_axes.c: converts a node whose first input has a source, if it names axes and gains by it. */
bd_rule bd_convert_axes;

/* For Concat, Split and the like, of whose inputs the first `count` are images. */
BD_MUST_USE bd_status bd_convert_along_axis(bd_graph *graph, bd_node *node, size_t count, int rank,
                                            bd_error *err);

/* group_norm.c: converts an InstanceNormalization or a GroupNormalization. */
bd_rule bd_convert_group_norm;
