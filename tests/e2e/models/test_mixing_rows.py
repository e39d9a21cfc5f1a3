"""Models that joining requests along axis 0 would answer wrongly, or refuse."""

import numpy as np
import pytest

from support.cases.mixing_rows import CASES
from tools.harness import Suite, assert_same_bits, model_from_text


def test_each_request_gets_what_it_would_alone(suite, case):
    suite.check(case)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_every_computed_nan_has_the_same_bits(serve, dtype):
    """Where two NaNs meet, the one that survives depends on the loop that the element falls in."""
    kind = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    model = model_from_text(f"({kind}[N,3] x) => ({kind}[N,3] y) {{ z = Neg(x)  y = Add(x, z) }}")
    server = serve({"m": model}, {"batching.max_delay": "20ms"})
    requests = [
        {"x": np.full((rows, 3), np.copysign(np.nan, sign), dtype)} for rows in (1, 2, 7) for sign in (1, -1)
    ]

    for inputs, reply in zip(requests, server.infer_at_once("m", requests), strict=True):
        assert_same_bits(reply.outputs(), {"y": np.full(inputs["x"].shape, np.nan, dtype)})


@pytest.mark.parametrize("mode", ["batched", "sequential", "inplace"])
def test_every_mode_gives_the_same_bits(suite, mode):
    with Suite(CASES, {"batching.mode": mode, "server.threads": 3}) as other:
        for case in CASES:
            replies = other.infer_at_once(case.name, case.requests)
            for reply, alone in zip(replies, suite.alone(case), strict=True):
                assert_same_bits(reply.outputs(), alone)
