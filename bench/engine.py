"""The array engine's C interface, called on numpy's own memory."""

import ctypes
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tools.harness import ROOT

MAX_RANK = 8
ERROR_BYTES = 2048


class Array(ctypes.Structure):
    """An nd_array."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("buffer", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("order", ctypes.c_int),
        ("is_tad", ctypes.c_bool),
        ("rank", ctypes.c_int64),  # an int and its padding
        ("dims", ctypes.c_int64 * MAX_RANK),
        ("strides", ctypes.c_int64 * MAX_RANK),
    )


class Context(ctypes.Structure):
    """An nd_context."""

    _fields_ = tuple((name, ctypes.c_void_p) for name in ("err", "stream", "allowance", "is_cancelled"))


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.PyDLL(str(ROOT / "build/tests/core/libbench_arrays.so"))


@functools.cache
def constant(name: str) -> int:
    """The value of an enumerator in core's headers, where each enum counts from 0."""
    for header in (ROOT / "src/core").rglob("*.h"):
        for body in re.findall(r"typedef enum \w+ \{(.*?)\}", header.read_text(), re.DOTALL):
            names = re.findall(r"^\s+(ND_\w+),", body, re.MULTILINE)
            if name in names:
                return names.index(name)
    raise LookupError(name)


def wrap(values: NDArray[Any], is_tad: bool = False) -> Array:
    """Borrows the elements. The order is f if the first axis varies fastest."""
    strides = [stride // values.itemsize for stride in values.strides]
    return Array(
        data=values.ctypes.data,
        dtype=constant({np.float32: "ND_F32", np.int64: "ND_I64"}[values.dtype.type]),
        order=constant("ND_F" if values.ndim > 1 and strides[0] < strides[-1] else "ND_C"),
        is_tad=is_tad,
        rank=values.ndim,
        dims=values.shape,
        strides=tuple(strides),
    )


def _argument(value: str | int | float | Array | Sequence[Array]) -> object:
    if isinstance(value, str):
        return constant(value)
    if isinstance(value, float):
        return ctypes.c_double(value)
    if isinstance(value, Array):
        return ctypes.byref(value)
    return value if isinstance(value, int) else (Array * len(value))(*value)


def bind(function: str, *arguments: str | int | float | Array | Sequence[Array]) -> Callable[[], None]:
    """A call of one op. A string names an enumerator, and the context is added."""
    error = ctypes.create_string_buffer(ERROR_BYTES)
    context = Context(err=ctypes.addressof(error))
    op, values = _library()[function], (*map(_argument, arguments), ctypes.byref(context))

    def call() -> None:
        if op(*values):
            raise RuntimeError(error.raw[ctypes.sizeof(ctypes.c_int) :].split(b"\0")[0].decode())

    return call
