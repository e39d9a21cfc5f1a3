"""Two instances behind a real HAProxy, with deploy/haproxy.cfg as it is shipped."""

import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from support.repositories import lay_out
from support.sequences import answer, files, flags, folded, request, stream_to
from support.wire import Wire, inference_count
from tools.harness import ROOT, Client, InferError, Server, model_from_text

DOUBLE = model_from_text("(float[N] x) => (float[N] y) { y = Add(x, x) }")
# A model for each protocol, so that an instance's statistics tell which of them reach it.
MODELS = {"http": DOUBLE, "grpc": DOUBLE}
# HAProxy can send the first again, but the second does not fit its buffer.
SIZES = [4, 20_000]
PATIENCE_SECONDS = 120


@contextmanager
def http_caller(address):
    with Client(address) as client:
        yield lambda x: client.infer("http", {"x": x})["y"]


@contextmanager
def grpc_caller(address):
    def call(x):
        tensor = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
        return client.infer("grpc", [tensor], client_timeout=PATIENCE_SECONDS).as_numpy("y")

    with triton.InferenceServerClient(address, channel_args=[("grpc.enable_retries", 0)]) as client:
        yield call


class Cluster(ExitStack):
    def __init__(self, models):
        super().__init__()
        self.models = models
        # Bound and not listening, each keeps its port from other programs while its instance is down.
        self.addresses = [self.reserve_address(), self.reserve_address()]
        self.instances = [None, None]
        self.loads = []

    def reserve_address(self):
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return "{}:{}".format(*holder.getsockname())

    def start_instance(self, index, delay):
        listen = ["--listen", self.addresses[index]]
        self.instances[index] = Server(self.models, {"server.shutdown_delay": delay}, arguments=listen)
        self.callback(self.instances[index].process.kill)

    def start_haproxy(self):
        with socket.create_server(("127.0.0.1", 0)) as front:
            self.address = "{}:{}".format(*front.getsockname())
            places = [f"fd@{front.fileno()}", *self.addresses]
            places = dict(zip(["BATCHD_FRONT", "BATCHD_ONE", "BATCHD_TWO"], places, strict=True))
            command = ["/usr/sbin/haproxy", "-db", "-f", ROOT / "deploy/haproxy.cfg"]
            haproxy = subprocess.Popen(command, env=os.environ | places, pass_fds=[front.fileno()])
        self.enter_context(haproxy)
        self.callback(haproxy.kill)

    @contextmanager
    def loaded(self):
        """Clients that check every answer and never try again. The first failure is raised."""
        done = Event()

        def load(caller, size):
            with caller(self.address) as call:
                for count in range(100_000):
                    x = np.arange(size, dtype=np.float32) + count
                    assert np.array_equal(call(x), 2 * x)
                    if done.wait(0.001):
                        return

        jobs = [(caller, size) for caller in (http_caller, grpc_caller) for size in SIZES * 2]
        with ThreadPoolExecutor(len(jobs)) as pool:
            self.loads = [pool.submit(load, *job) for job in jobs]
            try:
                yield
            finally:
                done.set()
        for finished in self.loads:
            finished.result()

    def wait_until_both_serve(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        for instance in self.instances:
            while min(instance.client.stats(model)["execution_count"] for model in MODELS) < 20:
                assert time.monotonic() < deadline, f"HAProxy leaves an instance out:\n{instance.log}"
                for load in self.loads:
                    assert not load.done(), load.result()
                time.sleep(0.05)


@contextmanager
def running_cluster(delay, models=MODELS):
    with Cluster(models) as cluster:
        cluster.start_instance(0, delay)
        cluster.start_instance(1, delay)
        cluster.start_haproxy()
        yield cluster


@pytest.mark.heavy
@pytest.mark.slow
@pytest.mark.alone
def test_no_request_fails_while_each_instance_restarts_in_turn():
    with running_cluster("3s") as cluster, cluster.loaded():
        cluster.wait_until_both_serve()
        for index in range(2):
            cluster.instances[index].stop()
            cluster.start_instance(index, "3s")
            cluster.wait_until_both_serve()


@pytest.mark.heavy
def test_every_client_notices_when_both_instances_stop():
    with running_cluster("0") as cluster, pytest.raises(InferError), cluster.loaded():
        cluster.wait_until_both_serve()
        for instance in cluster.instances:
            instance.stop()
        failures = [load.exception(PATIENCE_SECONDS) for load in cluster.loads]

    assert {type(failure) for failure in failures} == {InferError, InferenceServerException}


def step_over_http(cluster, sequence, value, start, *headers):
    with Wire(cluster, request(sequence, value, start, False, *headers)) as wire:
        return answer(wire)


@pytest.mark.heavy
def test_each_sequence_stays_on_its_instance(tmp_path):
    def over_http(sequence, value, start):
        return step_over_http(cluster, sequence, value, start, f"Sequence-Id: {sequence}")

    def over_grpc(sequence, value, start):
        x = triton.InferInput("x", [1, 1], "INT64").set_data_from_numpy(np.array([[value]]))
        result = client.infer("m", [x], headers={"sequence-id": str(sequence)}, **flags(sequence, start))
        return result.as_numpy("y").item()

    sequences = [*range(1, 11), *(f"room, {number}" for number in range(11))]
    with (
        running_cluster("0", lay_out(tmp_path, files())) as cluster,
        triton.InferenceServerClient(cluster.address) as client,
    ):
        for value, expected in enumerate(folded(range(6))):
            for place, sequence in enumerate(sequences):
                send = over_grpc if (place + value) % 3 == 0 else over_http
                assert send(sequence, value, value == 0) == expected
        assert all(inference_count(instance, "success", "m") for instance in cluster.instances)

        with stream_to(cluster.address) as stream:
            for value in range(20):
                stream.send("streamed", value, start=value == 0)
            assert [stream.answer() for _ in range(20)] == folded(range(20))

        with pytest.raises(InferError, match="400: .*START flag"):
            for value in range(20):
                step_over_http(cluster, "without the header", value, value == 0)
