"""numpy arrays to and from the bodies of the Open Inference Protocol, as JSON or binary tensors."""

import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = Mapping[str, Array]

HEADER_LENGTH = "Inference-Header-Content-Length"

# BYTES elements are str, as onnxruntime has them; bytes that are not UTF-8 are escaped as surrogates.
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}


def datatype_of(array: Array) -> str:
    if array.dtype.kind in "OSU":
        return "BYTES"
    return next(name for name, dtype in DTYPES.items() if dtype == array.dtype)


def to_binary(array: Array) -> bytes:
    if datatype_of(array) != "BYTES":
        return array.tobytes()
    items = (x if isinstance(x, bytes) else x.encode(errors="surrogateescape") for x in array.flat)
    return b"".join(struct.pack("<I", len(item)) + item for item in items)


def from_binary(data: bytes, datatype: str) -> Array:
    if datatype != "BYTES":
        return np.frombuffer(data, DTYPES[datatype])
    items, offset = [], 0
    while offset < len(data):
        (size,) = struct.unpack_from("<I", data, offset)
        offset += 4 + size
        items.append(data[offset - size : offset].decode(errors="surrogateescape"))
    return np.array(items, object)


def to_json(array: Array) -> list[Any]:
    """Floats get the fewest digits that read back exactly, as most clients would send them."""
    if array.dtype.kind == "f":
        return [float(str(value)) for value in array.flat]
    return list(array.ravel().tolist())


def encode_request(
    inputs: Tensors, binary: bool = True, outputs: Sequence[str] = (), **parameters: Any
) -> tuple[bytes, dict[str, str]]:
    """The body and headers of an infer request. A binary request asks for a binary reply."""
    entries, blobs = [], []
    for name, value in inputs.items():
        array = np.asarray(value)
        entry: dict[str, Any] = {"name": name, "datatype": datatype_of(array), "shape": array.shape}
        if binary:
            blobs.append(to_binary(array))
            entry["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            entry["data"] = to_json(array)
        entries.append(entry)

    request: dict[str, Any] = {"inputs": entries}
    if outputs:
        request["outputs"] = [{"name": name, "parameters": {"binary_data": binary}} for name in outputs]
    elif binary:
        parameters["binary_data_output"] = True
    if parameters:
        request["parameters"] = parameters
    envelope = json.dumps(request, separators=(",", ":")).encode()
    return envelope + b"".join(blobs), {HEADER_LENGTH: str(len(envelope))} if binary else {}


def decode_tensors(entries: Sequence[Mapping[str, Any]], blobs: bytes = b"") -> dict[str, Array]:
    """The `inputs` or `outputs` list of a body, with the binary data that followed its JSON."""
    tensors, offset = {}, 0
    for entry in entries:
        if "data" in entry:
            flat = np.array(entry["data"], DTYPES[entry["datatype"]])
        else:
            size = entry["parameters"]["binary_data_size"]
            flat = from_binary(blobs[offset : offset + size], entry["datatype"])
            offset += size
        tensors[entry["name"]] = flat.reshape(entry["shape"])
    assert offset == len(blobs), f"the tensors take {offset} bytes, but {len(blobs)} follow the JSON"
    return tensors
