"""Objects of POSIX shared memory, and the JSON that points a tensor at one."""

import os
import uuid
from pathlib import Path
from typing import Any, Self

from tritonclient.grpc import service_pb2

from tools.harness.client import Client, Reply
from tools.harness.tensors import Array, datatype_of, to_binary

ALLOWED = {"server.allow_shared_memory": True}
ROUTE = "/v2/systemsharedmemory"


class SharedObject:
    """Begins as zeros, and is removed at the end of its `with` block."""

    def __init__(self, size: int) -> None:
        self.key, self.size = f"/batchd-test-{uuid.uuid4().hex}", size
        self.path = Path("/dev/shm" + self.key)
        self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        self.resize(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)
        self.path.unlink(missing_ok=True)

    def resize(self, size: int) -> None:
        os.ftruncate(self.descriptor, size)

    def write(self, data: bytes, offset: int = 0) -> None:
        assert os.pwrite(self.descriptor, data, offset) == len(data)

    def read(self, size: int, offset: int = 0) -> bytes:
        return os.pread(self.descriptor, size, offset)

    def register(self, client: Client, name: str, headers: Any = None, **fields: object) -> Reply:
        body = {"key": self.key, "byte_size": self.size} | fields
        return client.post(f"{ROUTE}/region/{name}/register", body, headers)


def place(region: object, size: object, offset: object = 0) -> dict[str, object]:
    return {"shared_memory_region": region, "shared_memory_byte_size": size, "shared_memory_offset": offset}


def shared_input(name: str, array: Array, region: str, offset: int = 0) -> dict[str, Any]:
    parameters = place(region, len(to_binary(array)), offset)
    return {"name": name, "datatype": datatype_of(array), "shape": array.shape, "parameters": parameters}


def shared_output(name: str, region: str, size: int, offset: int = 0) -> dict[str, Any]:
    return {"name": name, "parameters": place(region, size, offset)}


def as_grpc(model: str, body: dict[str, Any]) -> Any:
    """The ModelInferRequest for a body whose tensors all lie in regions."""
    request = service_pb2.ModelInferRequest(model_name=model)
    for side, tensors in body.items():
        for fields in tensors:
            tensor = getattr(request, side).add(**{k: v for k, v in fields.items() if k != "parameters"})
            for key, value in fields["parameters"].items():
                setattr(
                    tensor.parameters[key], "string_param" if isinstance(value, str) else "int64_param", value
                )
    return request
