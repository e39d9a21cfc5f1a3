"""gRPC messages as bytes, for clients that know only HTTP/2."""

import struct
from typing import Any

from tritonclient.grpc import service_pb2

from tools.harness.tensors import Tensors, datatype_of, to_binary

SERVICE = "/inference.GRPCInferenceService/"


def infer_request(model: str, inputs: Tensors, **fields: Any) -> Any:
    request = service_pb2.ModelInferRequest(model_name=model, **fields)
    for name, array in inputs.items():
        request.inputs.add(name=name, datatype=datatype_of(array), shape=array.shape)
        request.raw_input_contents.append(to_binary(array))
    return request


def framed(message: bytes, flag: int = 0) -> bytes:
    return struct.pack(">BI", flag, len(message)) + message
