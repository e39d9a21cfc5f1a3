/* src/core/nn/resize/resize.h: resizing by nearest neighbours or by interpolation, on the CPU. Scales are
 * kept as fractions, and a coordinate is one division of whole numbers, so that a sample on the border of two
 * pixels lands exactly there and the rounding decides which it takes. */
#pragma once

#include "core/array/view.h"

/* These three are ONNX's mode, coordinate_transformation_mode and nearest_mode. */
enum {
    ND_RESIZE_NEAREST,
    ND_RESIZE_LINEAR,
    ND_RESIZE_CUBIC
};

enum {
    ND_COORDINATES_HALF_PIXEL,
    ND_COORDINATES_SYMMETRIC,
    ND_COORDINATES_PYTORCH_HALF_PIXEL,
    ND_COORDINATES_ALIGN_CORNERS,
    ND_COORDINATES_ASYMMETRIC,
    ND_COORDINATES_TF_HALF_PIXEL,
    ND_COORDINATES_CROP
};

enum {
    ND_NEAREST_HALF_DOWN,
    ND_NEAREST_HALF_UP,
    ND_NEAREST_DOWN,
    ND_NEAREST_UP,
    ND_NEAREST_BY_SCALE /* before opset 11: down when enlarging, else up */
};

typedef struct nd_resize_method {
    int mode, transform, rounding;
    bool antialias, excludes_outside;
    float cubic_a, outside_value;
} nd_resize_method;

/* Both are whole numbers. */
typedef struct nd_fraction {
    double numerator, denominator;
} nd_fraction;

static inline double nd_fraction_value(nd_fraction f)
{
    return f.numerator / f.denominator;
}

typedef struct nd_resize_span {
    int64_t from, to; /* the extents of the input and the output */
    nd_fraction scale;
    nd_fraction start, end; /* of the region of interest, as parts of the input */
} nd_resize_span;

typedef struct nd_resize_geometry {
    const nd_resize_method *method;
    nd_resize_span spans[ND_MAX_RANK];
    nd_axes changed;
} nd_resize_geometry;

/* Any numbers or bools for ND_RESIZE_NEAREST, and otherwise floats. out has x's type, or is float32 for
 * an x of ND_U8. If float32 is interpolated without cropping, and the last axis stays, out may be a range of
 * the last axis of a dense array. */
BD_MUST_USE bd_status nd_resize(const nd_resize_geometry *g, const nd_array *x, const nd_array *out,
                                nd_context *ctx);
