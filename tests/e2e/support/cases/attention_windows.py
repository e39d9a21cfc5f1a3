"""Attention under masks that a graph builds by comparing positions."""

import re

import numpy as np

from tools.harness import Case, model_from_text, normal

CONSTANTS = {
    **{f"i{n}": np.array(n) for n in (0, 1, 2, 9)},
    "yes": np.array(True),
    "zero": np.float32(0),
    "lowest": np.finfo(np.float32).min,
    "mild": np.float32(-3),
    "infinite": np.float32(-np.inf),
    "outer": np.array([1, 0]),
    "inner": np.array([1, 2]),
    "last": np.array([-1]),
    "second_last": np.array([-2]),
}
POSITIONS = """length = Shape<start=2, end=3>(x) n = Squeeze(length) all = Range(i0, n, i1)
               line = Unsqueeze(all, outer) i = Unsqueeze(line, last) j = Unsqueeze(line, second_last)
               real = Unsqueeze(tokens, inner)"""
SPELLED_OUT = "t = Transpose<perm=[0,1,3,2]>(z) p = MatMul(x, t) s = Add(p, m) a = Softmax(s)"
EAGER = f"m = Where(seen, zero, lowest) {SPELLED_OUT} y = MatMul(a, z)"
GUARDED = (
    f"m = Where(seen, zero, infinite) {SPELLED_OUT} bad = IsNaN(a) w = Where(bad, zero, a) y = MatMul(w, z)"
)
CAUSAL = "c = LessOrEqual(j, i) b = And(yes, c) seen = And(b, real)"
AROUND = "d = Sub(i, j) far = Abs(d) c = LessOrEqual(far, i9) seen = And(real, c)"
FUSED = {}


def request(queries, keys=None):
    """Padding on either side leaves some queries no key."""
    keys = keys or queries
    tokens = np.stack([np.arange(keys) >= keys // 3, np.arange(keys) <= keys // 2])
    return {"x": normal(2, 2, queries, 4), "z": normal(2, 2, keys, 4, seed=1), "tokens": tokens}


def masked(name, condition, attention=EAGER, fused=True, outputs="y", more=(), positions=POSITIONS):
    body = f"{positions} {condition} {attention}"
    used = {key: value for key, value in CONSTANTS.items() if re.search(rf"\b{key}\b", body)}
    text = f"(float[N,2,Q,4] x, float[N,2,K,4] z, bool[N,K] tokens) => ({outputs}) {{ {body} }}"
    FUSED[name] = fused
    return Case(name, model_from_text(text, used, opset=23), [*map(request, (1, 7, 130)), *more])


CASES = [
    masked("causal", CAUSAL),
    masked("around", AROUND),
    masked("sliding", "e = Sub(i, i9) b = Greater(j, e) c = GreaterOrEqual(i, j) seen = And(b, c)"),
    masked("ahead", "e = Add(i, i2) c = Less(j, e) seen = And(c, real)"),
    masked("always_true", "c = GreaterOrEqual(i, i0) seen = And(c, real)", EAGER.replace("lowest", "mild")),
    masked("guarded", CAUSAL, GUARDED),
    masked("operator", AROUND, "m = Where(seen, zero, infinite) y = Attention(x, z, z, m)"),
    masked("operator_with_bools", CAUSAL, "y = Attention(x, z, z, seen)"),
    masked(
        "two_layers",
        CAUSAL,
        f"{EAGER} u = MatMul(y, t) v = Add(m, u) w = Softmax(v) y2 = MatMul(w, z)",
        outputs="y2",
    ),
    masked("one_position_for_all_keys", CAUSAL, more=[request(1, 5)]),
    masked("mask_is_an_output", AROUND, outputs="y, m", fused=False),
    masked("weights_are_an_output", CAUSAL, outputs="y, a", fused=False),
    masked("mild_penalty", CAUSAL, EAGER.replace("lowest", "mild"), fused=False),
    masked("without_its_own_key", "c = Less(j, i) seen = And(c, real)", fused=False),
    masked("beyond_a_distance", AROUND.replace("LessOrEqual", "Greater"), fused=False),
    masked("either", CAUSAL.replace("And(b", "Or(b"), fused=False),
    masked("scaled_positions", "e = Add(j, j) c = LessOrEqual(e, i) seen = And(c, real)", fused=False),
    masked(
        "counting_in_twos",
        AROUND,
        fused=False,
        positions=POSITIONS.replace("all = Range(i0, n, i1)", "end = Add(n, n) all = Range(i0, end, i2)"),
    ),
]
