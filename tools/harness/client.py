"""A small HTTP client of the Open Inference Protocol, over TCP or a Unix socket."""

import http.client
import json
import socket
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self
from urllib.parse import quote

from tools.harness.tensors import HEADER_LENGTH, Array, Tensors, decode_tensors, encode_request

TIMEOUT_SECONDS = 120


class InferError(Exception):
    """A reply other than 200. `pytest.raises(InferError, match="400: .*shape")` checks both parts."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"the reply is not valid JSON: it holds a bare {word}")


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def _json_size(self) -> int:
        return int(self.headers.get(HEADER_LENGTH, len(self.body)))

    def json(self) -> Any:
        return json.loads(self.body[: self._json_size], parse_constant=_refuse_constant)

    def checked(self) -> Self:
        if self.status != 200:
            raise InferError(self.status, self.json()["error"])
        return self

    def outputs(self) -> dict[str, Array]:
        return decode_tensors(self.checked().json()["outputs"], self.body[self._json_size :])


def connect(address: str) -> socket.socket:
    """A socket connected to `unix:PATH` or `[https://]HOST:PORT`. TLS trusts $SSL_CERT_FILE."""
    host, _, rest = address.removeprefix("https://").partition(":")
    if address.startswith("https://"):
        plain = connect(f"{host}:{rest}")
        return ssl.create_default_context().wrap_socket(
            plain, server_hostname=host, suppress_ragged_eofs=False
        )
    if host != "unix":
        return socket.create_connection((host, int(rest)), TIMEOUT_SECONDS)
    stream = socket.socket(socket.AF_UNIX)
    stream.settimeout(TIMEOUT_SECONDS)
    try:
        stream.connect(rest)
    except OSError:
        stream.close()
        raise
    return stream


class Client(http.client.HTTPConnection):
    """One keep-alive connection, opened on first use."""

    def __init__(self, address: str) -> None:
        super().__init__("localhost")
        self.address = address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self) -> None:
        self.sock = connect(self.address)
        if self.sock.family != socket.AF_UNIX:
            self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def receive(self) -> Reply:
        response = self.getresponse()
        return Reply(response.status, response.headers, response.read())

    def get(self, path: str, headers: Mapping[str, str] | None = None) -> Reply:
        self.request("GET", path, headers=headers or {})
        return self.receive()

    def post(self, path: str, body: Any = b"", headers: Mapping[str, str] | None = None) -> Reply:
        """A body other than bytes is sent as JSON."""
        self.request("POST", path, body if isinstance(body, bytes) else json.dumps(body), headers or {})
        return self.receive()

    def send_infer(
        self, model: str, inputs: Tensors, binary: bool = True, outputs: Sequence[str] = (), **parameters: Any
    ) -> None:
        """Sends a request and leaves its reply for `receive`."""
        body, headers = encode_request(inputs, binary, outputs, **parameters)
        self.request("POST", f"/v2/models/{quote(model)}/infer", body, headers)

    def infer(self, model: str, inputs: Tensors, **options: Any) -> dict[str, Array]:
        """Takes the options of `send_infer`. Raises InferError."""
        self.send_infer(model, inputs, **options)
        return self.receive().outputs()

    def stats(self, model: str) -> Any:
        return self.get(f"/v2/models/{quote(model)}/stats").checked().json()["model_stats"][0]
