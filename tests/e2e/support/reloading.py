"""A server that is reloaded, and traffic that must not notice."""

import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import tritonclient.grpc as triton

from support.repositories import REQUEST, X, added_by, adder, index, lay_out
from support.wire import Wire, post, wait_until
from tools.harness import Server


class Reloading(Server):
    """Serves models/m.onnx, by a config file that begins in [server]."""

    def __init__(self, folder, text="", settings=None, **options):
        self.config = folder / "batchd.conf"
        lay_out(folder, {"models/m.onnx": adder(1)})
        self.write(text)
        super().__init__(None, settings, arguments=["-c", self.config], **options)

    def write(self, text):
        self.config.with_suffix(".new").write_text(f"[server]\nmodels = models\n{text}\n")
        self.config.with_suffix(".new").replace(self.config)

    def reload(self, text=None):
        """Returns what it logged."""
        if text is not None:
            self.write(text)
        size = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reload finished" in self.log[size:])
        return self.log[size:]

    def status_of(self, size):
        """Of a request with a body of that many bytes."""
        with Wire(self, post(json.dumps(REQUEST).ljust(size).encode(), model="m")) as wire:
            return wire.reply().status

    def serving(self):
        return {entry["name"] for entry in index(self) if entry.get("state") == "READY"}

    def gauge(self, name):
        return float(re.search(rf"(?m)^{name} (\S+)", self.client.get("/metrics").body.decode())[1])


def added_over_grpc(client, model):
    result = client.infer(model, [triton.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)])
    return result.get_response().model_version, float((result.as_numpy("y") - X).mean())


@contextmanager
def traffic(server):
    """Yields the set of answers so far. A failed request fails the test."""
    answers, stop = set(), threading.Event()

    def send(connect, ask):
        with connect() as client:
            for _ in range(200_000):
                answers.add(ask(client, "m"))
                if stop.is_set():
                    return

    protocols = [
        (server.connect, added_by),
        (lambda: triton.InferenceServerClient(server.address), added_over_grpc),
    ]
    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send, *protocol) for protocol in protocols * 2]
        try:
            yield answers
        finally:
            stop.set()
            for sender in senders:
                sender.result()
