"""An OTLP/HTTP receiver on loopback, which reads what it gets with OpenTelemetry's own definitions."""

import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        collector = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        collector.posts.append((self.path, self.headers, body))
        collector.is_awake.wait()
        status = collector.statuses.pop(0) if collector.statuses else 200
        if status == 200:
            collector.accepted.append(body)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    """It answers with each of `statuses` in turn, then 200, and only while `is_awake` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts, self.accepted, self.statuses = [], [], []
        self.is_awake = threading.Event()
        self.is_awake.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.is_awake.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """A sender may leave before its answer."""

    def resources(self):
        for body in self.accepted:
            request = ExportTraceServiceRequest.FromString(body)
            size = request.ByteSize()
            request.DiscardUnknownFields()
            assert request.ByteSize() == size, "a field is not in the protocol, or has another type there"
            yield from request.resource_spans

    def traces(self):
        """The spans of each trace, by its id in hexadecimal."""
        found = defaultdict(list)
        for resource in self.resources():
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                found[span.trace_id.hex()].append(span)
        return dict(found)


def attributes(message):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in message.attributes}
