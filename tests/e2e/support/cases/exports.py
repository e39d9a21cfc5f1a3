"""The exported test models with ragged requests."""

import numpy as np
import onnx

from support.export_requests import EXPORTS, make_input
from tools.harness import Case

# Rows and tokens of each request: members that agree on their trailing axes, and members that do not.
SIZES = [(1, 9), (3, 5), (2, 9), (1, 23), (5, 2)]

# One flipped rounding step moves a quantised answer this far. Float16 models are computed as float32.
TOLERANCES = {"int8": 0.06, "half": 0.01}


def make_case(path):
    random = np.random.default_rng(0)
    ports = onnx.load(path, load_external_data=False).graph.input
    requests = [{port.name: make_input(path.stem, port, *size, random) for port in ports} for size in SIZES]
    tolerance = next((value for word, value in TOLERANCES.items() if word in path.stem), 1e-4)
    return Case(path.stem, path, requests, tolerance)


CASES = [make_case(path) for path in EXPORTS]
