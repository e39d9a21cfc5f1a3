"""What the black-box tests and the benchmarks share: a server, a client, small graphs and an oracle."""

from tools.harness.client import Client, InferError, Reply
from tools.harness.graphs import model_from_nodes, model_from_text, normal
from tools.harness.oracle import Oracle, assert_close, assert_same_bits
from tools.harness.server import BATCHD, ROOT, Server, run_batchd, write_repository
from tools.harness.suite import Case, Suite
from tools.harness.tensors import DTYPES, Tensors, decode_tensors, encode_request

__all__ = [
    "BATCHD",
    "DTYPES",
    "ROOT",
    "Case",
    "Client",
    "InferError",
    "Oracle",
    "Reply",
    "Server",
    "Suite",
    "Tensors",
    "assert_close",
    "assert_same_bits",
    "decode_tensors",
    "encode_request",
    "model_from_nodes",
    "model_from_text",
    "normal",
    "run_batchd",
    "write_repository",
]
