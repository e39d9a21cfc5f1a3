"""If, Loop, Scan and sequences, and the limits that end a runaway request."""

import numpy as np
import pytest

from tools.harness import Case, InferError, model_from_text, normal

CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "last": np.array(-1),
    "yes": np.array(True),
    "sizes": np.array([1, 0, 3]),
    "far": np.array([9]),
    "down": np.array([0]),
    "across": np.array([1]),
    "three": np.array(3),
    "hundred": np.array(100, np.float32),
    "w": normal(4, 4) / 2,
}


def case(name, outputs, nodes, requests=None, inputs="float[N,4] x, int64 n"):
    model = model_from_text(f"({inputs}) => ({outputs}) {{ {nodes} }}", CONSTANTS)
    return Case(name, model, requests or [request(2, 3), request(1, 0), request(3, 1), request(2, 5)])


def request(rows, n):
    return {"x": normal(rows, 4, seed=n % 7), "n": np.array(n)}


def body(inputs, outputs, nodes):
    """Of a Loop that goes on for as long as it may."""
    return f"<body = g (int64 i, bool c{inputs}) => (bool d, {outputs}) {{ d = Identity(c)  {nodes} }}>"


def branches(then, otherwise):
    return f"""<then_branch = g () => (float[?,?] t) {{ {then} }},
                else_branch = g () => (float[?,?] e) {{ {otherwise} }}>"""


APPEND = body(", seq(float) s", "seq(float) longer", "longer = SequenceInsert(s, x)")
SOME_TURNS = [request(2, 3), request(1, 1), request(3, 2)]

CASES = [
    case(
        "if_captures",
        "float[?,?] y",
        "big = Greater(n, one)  a = Neg(x)  b = Exp(x)  y = If(big) "
        + branches("t = MatMul(a, w)", "e = Concat<axis=0>(b, x)"),
    ),
    case(
        "if_with_a_branch_that_fails",
        "float[?,?] y",
        f"bad = Greater(n, three)  y = If(bad) {branches('t = Gather(w, far)', 'e = Neg(x)')}",
        SOME_TURNS,
    ),
    case(
        "loop_carries_and_yields",
        "float[N,4] y, float[?,4] sums",
        "y, sums = Loop(n, yes, x) "
        + body(
            ", float[N,4] v",
            "float[N,4] next, float[4] sum",
            "next = MatMul(v, w)  sum = ReduceSum<keepdims=0>(next, down)",
        ),
    ),
    case(
        "loop_grows",
        "float[?,4] y",
        "y = Loop(n, , x) " + body(", float[?,4] v", "float[?,4] next", "next = Concat<axis=0>(v, x)"),
    ),
    case(
        "loop_swaps",
        "float[N,4] y, float[N,4] z",
        "m = Neg(x)  y, z = Loop(n, yes, x, m) "
        + body(
            ", float[N,4] a, float[N,4] b", "float[N,4] p, float[N,4] q", "p = Identity(b)  q = Identity(a)"
        ),
    ),
    case(
        "loop_until",
        "float[N,4] y, int64[?] turns",
        """y, turns = Loop("", yes, x)
           <body = g (int64 i, bool c, float[N,4] v) => (bool d, float[N,4] next, int64 turn) {
             next = Add(v, v)  top = ReduceL1<keepdims=0>(next)  d = Less(top, hundred)
             turn = Identity(i) }>""",
    ),
    case(
        "loop_around_if",
        "float[?,?] y",
        "a = Tanh(x)  y = Loop(n, yes, x) "
        + body(
            ", float[?,?] v",
            "float[?,?] next",
            f"late = Greater(i, one)  next = If(late) {branches('t = Mul(v, a)', 'e = MatMul(v, w)')}",
        ),
    ),
    case(
        "loop_of_strings",
        "string[?] y, string[?,?] all",
        "y, all = Loop(n, yes, x) "
        + body(
            ", string[?] v",
            "string[?] next, string[?] seen",
            "next = Concat<axis=0>(v, x)  seen = Concat<axis=0>(x, x)",
        ),
        [{"x": np.array(words, object), "n": np.array(n)} for words, n in [(["a", "東京"], 2), ([""], 3)]],
        "string[N] x, int64 n",
    ),
    case(
        "scan",
        "float[N] total, float[N,4] running, float[4,N] products",
        """start = ReduceMax<keepdims=0>(x, across)
            total, running, products = Scan<num_scan_inputs=2, scan_input_axes=[1, -1],
                scan_input_directions=[0, 1],
                scan_output_axes=[1, 0], scan_output_directions=[1, 0],
                body = g (float[N] sum, float[N] a, float[N] b)
                  => (float[N] next, float[N] copy, float[N] product) {
                    next = Add(sum, a)  copy = Identity(next)  product = Mul(a, b) }>(start, x, x)""",
    ),
    case(
        "sequence_appends",
        "float[?,4] y, float[N,?,4] z, int64 length",
        f"""none = SequenceEmpty()  all = Loop(n, yes, none) {APPEND}  length = SequenceLength(all)
             y = ConcatFromSequence<axis=0>(all)  z = ConcatFromSequence<axis=-2, new_axis=1>(all)""",
        SOME_TURNS,
    ),
    case(
        "sequences_do_not_change",
        "float[?,4] p, float[?,4] q, float[?,4] r, float[?,4] cut, float[?,4] item",
        """m = Neg(x)  e = Exp(x)  base = SequenceConstruct(x, w)
            a = SequenceInsert(base, m)  b = SequenceInsert(base, e)  c = SequenceInsert(a, e, last)
            shorter = SequenceErase(c, zero)  shortest = SequenceErase(shorter)  item = SequenceAt(base, last)
            p = ConcatFromSequence<axis=0>(a)  q = ConcatFromSequence<axis=0>(b)
            r = ConcatFromSequence<axis=0>(c)
            cut = ConcatFromSequence<axis=0>(shortest)""",
    ),
    case(
        "sequence_splits",
        "float[N] column, float[N,?] rest, float[N,?] part",
        """a = SplitToSequence<axis=1, keepdims=0>(x)  b = SplitToSequence<axis=-1>(x, three)
            c = SplitToSequence<axis=1>(x, sizes)
            column = SequenceAt(a, one)  rest = SequenceAt(b, last)  part = SequenceAt(c, last)""",
    ),
]


def test_gives_onnxruntimes_answers_alone_and_together(suite, case):
    suite.check(case)


def test_a_failure_in_a_branch_reaches_only_the_request_that_took_it(suite):
    good, bad = suite.infer_at_once("if_with_a_branch_that_fails", [request(1, 1), request(1, 5)])
    assert (good.status, bad.status) == (200, 400)
    assert "Gather" in bad.json()["error"]


def test_appending_does_not_copy_the_sequence(suite):
    """Each item that is copied counts as a step, so a quadratic loop would run out of them."""
    assert suite.infer("sequence_appends", request(1, 20_000))["length"] == 20_000


RUNAWAYS = {
    "empty_body": (
        "y = Loop(n, yes, x) <body = g (int64 i, bool c, float[?,4] v) => (bool c, float[?,4] v) {}>",
        "10000000 steps",
    ),
    "doubling": (
        "y = Loop(n, yes, x) " + body(", float[?,4] v", "float[?,4] next", "next = Concat<axis=0>(v, v)"),
        r"needs (over )?\d+ bytes",
    ),
    "yielding": ("y = Loop(n, yes) " + body("", "float[?,4] copy", "copy = Neg(x)"), "memory"),
    "appending": (
        f"none = SequenceEmpty()  all = Loop(n, yes, none) {APPEND}  y = ConcatFromSequence<axis=0>(all)",
        "memory",
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", RUNAWAYS)
@pytest.mark.slow
def test_a_runaway_loop_is_stopped_and_the_server_carries_on(serve, name):
    nodes, cause = RUNAWAYS[name]
    server = serve(
        {"m": case(name, "float[] y", nodes).model},
        {"server.max_memory": "64MiB", "server.max_request_size": "1MiB"},
    )
    with pytest.raises(InferError, match=f"413: .*{cause}"):
        server.infer("m", request(1, 2**62))
    assert server.infer("m", request(1, 2))["y"].size > 0
    assert server.resident_bytes("VmHWM") < 256 << 20
