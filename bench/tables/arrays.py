"""The array engine against numpy. Both are called from Python, on one thread, on the same memory."""

import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bench.engine import Array, bind, wrap
from bench.measure import Result, Row, alternate, calls_per_second
from bench.report import Table, ratio

ROWS_OF_X, COLUMNS_OF_X = SHAPE = 1024, 64
ROUND_SECONDS = 0.02

Values = NDArray[Any]
Call = Callable[[], object]


@dataclass(frozen=True)
class Layout:
    """x is one index of the first axis of a parent."""

    name: str
    order: Literal["C", "F"]
    leading: int
    is_tad: bool


LAYOUTS = [
    Layout("contiguous", "C", 64, is_tad=False),
    Layout("TAD of c", "C", 64, is_tad=True),
    Layout("TAD of f", "F", 64, is_tad=True),
    Layout("slice of f", "F", 96, is_tad=False),
]


@dataclass(frozen=True)
class Contest:
    """Two ways to leave the same values in `result`."""

    ours: Call
    theirs: Call
    result: Values


@functools.cache
def parent_of(layout: Layout) -> Values:
    return np.zeros((layout.leading, *SHAPE), np.float32, order=layout.order)


def random(*shape: int) -> Values:
    return np.random.default_rng(0).random(shape, np.float32)


def add_number(x: Values, view: Array) -> Contest:
    return Contest(bind("nd_scalar", "ND_ADD", view, 1.0, view), lambda: np.add(x, 1.0, out=x), x)


def add_array(shape: Sequence[int], x: Values, view: Array) -> Contest:
    y = random(*shape)
    return Contest(bind("nd_binary", "ND_ADD", view, wrap(y), view), lambda: np.add(x, y, out=x), x)


def square_root(x: Values, view: Array) -> Contest:
    return Contest(bind("nd_unary", "ND_SQRT", view, view), lambda: np.sqrt(x, out=x), x)


def reduce(op: str, axis: int | None, x: Values, view: Array) -> Contest:
    method = functools.partial(x.std, ddof=1) if op == "std" else getattr(x, op)
    out = np.array(method(axis))
    names = ("nd_arg_reduce", "ND_ARGMAX") if op == "argmax" else ("nd_reduce", f"ND_REDUCE_{op.upper()}")
    axes = 0b11 if axis is None else 1 << axis
    return Contest(bind(*names, view, axes, wrap(out)), lambda: method(axis, out=out), out)


def softmax(x: Values, view: Array) -> Contest:
    def theirs() -> None:
        terms = x - x.max(1, keepdims=True)
        np.exp(terms, out=terms)
        np.divide(terms, terms.sum(1, keepdims=True), out=x)

    return Contest(bind("nd_softmax", "ND_SOFTMAX", view, view), theirs, x)


def join(axis: int, x: Values, view: Array) -> Contest:
    """x and four copies: two in its own order, one in c and one in f."""
    parts = [x, x.copy("K"), x.copy("K"), x.copy("C"), x.copy("F")]
    out = np.ascontiguousarray(np.concatenate(parts, axis))
    ours = bind("nd_concat", [view, *map(wrap, parts[1:])], len(parts), axis, wrap(out))
    return Contest(ours, lambda: np.concatenate(parts, axis, out=out), out)


OPS: dict[str, Callable[[Values, Array], Contest]] = {
    "add a number": add_number,
    "add a row": functools.partial(add_array, [COLUMNS_OF_X]),
    "add a column": functools.partial(add_array, [ROWS_OF_X, 1]),
    "add an array": functools.partial(add_array, SHAPE),
    "sqrt": square_root,
    "sum": functools.partial(reduce, "sum", None),
    "max of columns": functools.partial(reduce, "max", 0),
    "max of rows": functools.partial(reduce, "max", 1),
    "std of columns": functools.partial(reduce, "std", 0),
    "argmax": functools.partial(reduce, "argmax", None),
    "argmax of rows": functools.partial(reduce, "argmax", 1),
    "softmax": softmax,
    "vstack": functools.partial(join, 0),
    "hstack": functools.partial(join, 1),
}


def measure(op: str, layout: Layout) -> Result:
    x = parent_of(layout)[1]
    x[...] = random(*SHAPE)
    contest = OPS[op](x, wrap(x, layout.is_tad))

    answers = []
    for call in contest.ours, contest.theirs:
        contest.result[...] = -1
        x[...] = random(*SHAPE)
        call()
        answers.append(contest.result.copy())
    np.testing.assert_allclose(answers[0], answers[1], rtol=1e-5)

    return alternate(
        lambda: calls_per_second(contest.ours, ROUND_SECONDS),
        lambda: calls_per_second(contest.theirs, ROUND_SECONDS),
        "calls/s",
        rounds=11,
    )


def summary(results: Sequence[Result]) -> str:
    ratios = [result.ratio for result in results]
    return (
        f"Against numpy {np.__version__}: geometric mean {statistics.geometric_mean(ratios):.2f}x, "
        f"lowest {min(ratios):.2f}x."
    )


def for_docs(results: Sequence[Result]) -> Table:
    """One row for each layout."""
    table = Table("arrays", ["Layout", "Geometric mean", "Lowest", "Highest"], is_printed=False)
    for index, layout in enumerate(LAYOUTS):
        own = results[index * len(OPS) : (index + 1) * len(OPS)]
        ratios = {op: result.ratio for op, result in zip(OPS, own, strict=True)}
        ranked = [f"{ratios[op]:.2f}x ({op})" for op in sorted(ratios, key=ratios.__getitem__)]
        table.add_row([layout.name, ratio(statistics.geometric_mean(ratios.values())), ranked[0], ranked[-1]])
    table.add_caption(summary(results))
    return table


ROWS = [
    Row(f"{op}, {layout.name}", "numpy", functools.partial(measure, op, layout))
    for layout in LAYOUTS
    for op in OPS
]
