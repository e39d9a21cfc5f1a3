"""A model of Triton's Python backend, the only backend in its PyPI package. It takes one input."""

from typing import Any

import numpy as np
import triton_python_backend_utils as backend

from bench.peers.one_thread import output_names, session


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        inputs = [request.inputs()[0].as_numpy() for request in requests]
        outputs = session.run(None, {requests[0].inputs()[0].name(): np.concatenate(inputs)})
        ends = np.cumsum([len(x) for x in inputs])[:-1]
        answers = zip(*(np.split(y, ends) for y in outputs), strict=True)
        return [backend.InferenceResponse(list(map(backend.Tensor, output_names, ys))) for ys in answers]
