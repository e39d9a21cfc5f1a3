"""A Hugging Face hub on loopback that answers as the real one does, and fails where a test tells it to."""

import hashlib
import json
import re
import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

import onnx

from tools.harness.client import TIMEOUT_SECONDS

_LARGE_SUFFIXES = (".safetensors", ".onnx", ".bin", "data")
_FILE_ROUTE = re.compile(r"/(?:api/resolve-cache/models/)?([^/]+/[^/]+)/(?:resolve/)?([^/]+)/(.+)")
_API_ROUTE = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?")


@dataclass
class Request:
    method: str
    url: str
    headers: dict[str, str]  # their names are in lower case
    file: str = ""


@dataclass
class Answer:
    status: int
    headers: dict[str, object] = field(default_factory=dict)
    body: bytes = b""
    cut: int | None = None  # the connection closes after this many bytes of the body
    pause: tuple[int, threading.Event] | None = None  # the rest of the body waits for the event


Fault = Callable[[Answer], Answer | None]


def _to_bytes(content: Any) -> bytes:
    if isinstance(content, Path):
        return content.read_bytes()
    if isinstance(content, onnx.ModelProto):
        return bytes(content.SerializeToString())
    return content if isinstance(content, bytes) else json.dumps(content).encode()


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def checksum(name: str, content: bytes) -> str:
    return hashlib.sha256(content).hexdigest() if name.endswith(_LARGE_SUFFIXES) else blob_id(content)


def _error(status: int, code: str, **headers: object) -> Answer:
    return Answer(status, {"X-Error-Code": code, **headers})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "_Server"

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        url = self.path if "://" in self.path else self.server.url + self.path
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.answer(Request(self.command, url, headers))
        self.send_response(answer.status)
        for name, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        body = answer.body[: answer.cut]
        if answer.pause:
            size, event = answer.pause
            self.wfile.write(body[:size])
            event.wait(TIMEOUT_SECONDS)
            body = body[size:]
        self.wfile.write(body)
        self.close_connection |= answer.cut is not None

    def do_HEAD(self) -> None:
        self.do_GET()


class _Server(ThreadingHTTPServer):
    def __init__(self, answer: Callable[[Request], Answer], tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()


class MockHub:
    """Large files redirect to storage on another port. As a `mirror` it serves all itself, and its errors say
    nothing. It also answers as a proxy would, for any host."""

    def __init__(self, *, mirror: bool = False, tls: ssl.SSLContext | None = None) -> None:
        self.is_mirror = mirror
        self.commits: dict[tuple[str, str], dict[str, bytes]] = {}
        self.refs: dict[tuple[str, str], str] = {}
        self.guards: dict[str, tuple[str, str]] = {}  # a repository's token, and the error without it
        self.moves: dict[str, str] = {}
        self.requests: list[Request] = []
        self.sent: list[str] = []  # the file of each body
        self._faults: list[tuple[str, str, Fault]] = []
        self._pauses: list[threading.Event] = []
        self._servers = [_Server(self._answer_hub, tls), _Server(self._answer_storage, tls)]
        self.url, self.storage_url = (server.url for server in self._servers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for event in self._pauses:
            event.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, repository: str, files: Mapping[str, Any], revision: str = "main") -> str:
        """Returns the commit. The files are as for write_folder."""
        contents = {name: _to_bytes(content) for name, content in files.items()}
        commit = blob_id(repr([(name, blob_id(content)) for name, content in contents.items()]).encode())
        self.commits[repository, commit] = contents
        self.refs[repository, revision] = commit
        return commit

    def fail(self, method: str, file: str, fault: Fault, times: int = 1) -> None:
        """`fault` changes or replaces the next answers to a HEAD for the file, or the next with its body."""
        self._faults += [(method, file, fault)] * times

    def pause(self, file: str, size: int) -> threading.Event:
        """The file's next download stops after `size` bytes, until the event is set."""
        event = threading.Event()
        self._pauses.append(event)
        self.fail("GET", file, lambda answer: setattr(answer, "pause", (size, event)))
        return event

    def ranges(self, file: str) -> list[str | None]:
        """What each download of the file asked the hub for."""
        asked = [each for each in self.requests if (each.method, each.file) == ("GET", file)]
        return [each.headers.get("range") for each in asked if "/resolve/" in each.url]

    def _spoil(self, request: Request, answer: Answer) -> Answer:
        for entry in self._faults:
            if entry[:2] == (request.method, request.file):
                self._faults.remove(entry)
                return entry[2](answer) or answer
        return answer

    def _send(self, request: Request, content: bytes, headers: dict[str, object]) -> Answer:
        answer = Answer(200, headers, content)
        if request.method == "HEAD":
            return answer
        self.sent.append(request.file)
        if wanted := re.fullmatch(r"bytes=(\d+)-", request.headers.get("range", "")):
            start = int(wanted[1])
            place = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
            answer = Answer(206, headers | place, content[start:]) if start < len(content) else Answer(416)
        return self._spoil(request, answer)

    def _answer_storage(self, request: Request) -> Answer:
        self.requests.append(request)
        found = _FILE_ROUTE.fullmatch(urlsplit(request.url).path)
        if not found or request.method != "GET":  # its addresses are signed for one method
            return Answer(403)
        request.file = unquote(found[3])
        content = self.commits[found[1], found[2]][request.file]
        return self._send(request, content, {"ETag": f'"{"0" * 64}"'})

    def _find_commit(self, request: Request, repository: str, revision: str) -> str | Answer:
        token, code = self.guards.get(repository, (None, ""))
        if token and request.headers.get("authorization") != f"Bearer {token}":
            return _error(403 if code == "GatedRepo" and "authorization" in request.headers else 401, code)
        if not any(name == repository for name, _ in self.commits):
            return _error(404 if "authorization" in request.headers else 401, "RepoNotFound")
        commit = self.refs.get((repository, revision), revision)
        return commit if (repository, commit) in self.commits else _error(404, "RevisionNotFound")

    def _answer_api(
        self, request: Request, repository: str, route: str | None, revision: str | None
    ) -> Answer:
        commit = self._find_commit(request, repository, unquote(revision or "main"))
        if isinstance(commit, Answer):
            return commit
        tree = [
            {"type": "file", "path": name, "size": len(content), "oid": blob_id(content)}
            for name, content in self.commits[repository, commit].items()
        ]
        return Answer(200, body=_to_bytes(tree if route == "tree" else {"id": repository, "sha": commit}))

    def _answer_file(self, request: Request, repository: str, revision: str) -> Answer:
        if repository in self.moves:
            moved = urlsplit(request.url).path.replace(repository, self.moves[repository])
            return Answer(307, {"Location": moved})
        commit = self._find_commit(request, repository, revision)
        if isinstance(commit, Answer):
            return commit
        headers: dict[str, object] = {"X-Repo-Commit": commit}
        content = self.commits[repository, commit].get(request.file)
        if content is None:
            return _error(404, "EntryNotFound", **headers)
        etag, place = f'"{checksum(request.file, content)}"', f"{repository}/{commit}/{quote(request.file)}"
        if self.is_mirror or "/resolve-cache/" in request.url:
            return self._send(request, content, headers | {"ETag": etag})
        headers["X-Linked-Etag"] = etag
        if not request.file.endswith(_LARGE_SUFFIXES):
            return Answer(307, headers | {"Location": f"/api/resolve-cache/models/{place}"}, b"Redirecting")
        return Answer(
            302, headers | {"X-Linked-Size": len(content), "Location": f"{self.storage_url}/{place}"}
        )

    def _answer_hub(self, request: Request) -> Answer:
        self.requests.append(request)
        path = urlsplit(request.url).path
        if found := _API_ROUTE.fullmatch(path):
            return self._answer_api(request, found[1], found[2], found[3])
        if not (found := _FILE_ROUTE.fullmatch(path)):
            return Answer(404)
        request.file = unquote(found[3])
        answer = self._answer_file(request, found[1], unquote(found[2]))
        if self.is_mirror and answer.status in {401, 404}:
            answer = Answer(404)
        return self._spoil(request, answer) if request.method == "HEAD" else answer
