"""Deadlines, priorities, cancellation, fairness and overload.

The machine may be slow or busy, so these check the order of events and never how long they took.
"""

import select
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from tools.harness import InferError, Server, model_from_text

pytestmark = [pytest.mark.threaded, pytest.mark.usefixtures("one_loop")]

WIDTH, DEPTH = 256, 32
SLOW = model_from_text(
    "(float[N,1] x) => (float[N,1] y) { h0 = Mul(x, ones)\n"
    + "".join(f"h{i + 1} = MatMul(h{i}, w)\n" for i in range(DEPTH))
    + f"y = ReduceMax(h{DEPTH}, last) }}",
    {"ones": np.ones(WIDTH, np.float32), "w": np.eye(WIDTH, dtype=np.float32), "last": np.array([1])},
)
QUICK = model_from_text("(float[N,1] x) => (float[N,1] y) { y = Identity(x) }")
BRANCHING = model_from_text(
    """(float[N,1] x) => (float[?,?] y) { s = ReduceMax<keepdims=0>(x) c = Cast<to=9>(s)
        y = If<then_branch = a () => (float[?,?] r) { r = Neg(x) },
               else_branch = b () => (float[?,?] r) { r = Concat<axis=0>(x, x) }>(c) }"""
)
LONG_SECONDS = 0.6


def rows(count):
    return {"x": np.ones((count, 1), np.float32)}


def cpu_seconds(server):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    fields = [(task / "stat").read_text().rsplit(")", 1)[1].split() for task in tasks]
    return sum(int(field[11]) + int(field[12]) for field in fields) / 100


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_pending(client):
    return not select.select([client.sock], [], [], 0)[0]


@pytest.fixture(scope="module")
def long_rows():
    """How many rows keep a worker busy for LONG_SECONDS."""
    with Server({"slow": SLOW}, {"server.threads": 1}) as server:
        count = 16
        while True:
            before = cpu_seconds(server)
            server.infer("slow", rows(count))
            seconds = cpu_seconds(server) - before
            if seconds >= 0.1:
                return int(count * LONG_SECONDS / seconds)
            count *= 2


class Desk:
    """A server with one worker, and clients that each leave a request with it."""

    def __init__(self, server, stack, long_rows):
        self.server, self.stack, self.long_rows = server, stack, long_rows

    def send(self, model, count=1, **parameters):
        client = self.stack.enter_context(self.server.connect())
        client.get("/v2/health/live")
        client.send_infer(model, rows(count), **parameters)
        self.catch_up()
        return client

    def catch_up(self):
        """Two turns of the server's loop, by when it has read what was sent before."""
        for _ in range(2):
            self.server.client.get("/v2/health/live").checked()

    def occupy_worker(self):
        before = cpu_seconds(self.server)
        client = self.send("slow", self.long_rows)
        wait_until(lambda: cpu_seconds(self.server) >= before + 0.04)
        return client

    def rows_that_cannot_interrupt(self, model):
        """For a copy of SLOW. One request shows the server its speed."""
        self.server.infer(model, rows(self.long_rows // 16 + 1))
        return 4 * self.long_rows

    def outcomes(self, model):
        stats = self.server.client.stats(model)["inference_stats"]
        return stats["success"]["count"], stats["fail"]["count"]


@pytest.fixture
def desk(serve, long_rows):
    with ExitStack() as stack:
        yield lambda settings=None, quick=QUICK: Desk(
            serve({"slow": SLOW, "quick": quick}, {"server.threads": 1} | (settings or {})), stack, long_rows
        )


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [({}, {"timeout": 50_000}), ({"model.quick.timeout": "50ms"}, {})],
    ids=["of-the-request", "of-the-queue"],
)
def test_a_deadline_is_kept_while_a_long_batch_runs(desk, settings, parameters):
    desk = desk(settings, quick=SLOW)
    too_long = desk.rows_that_cannot_interrupt("quick")
    running = desk.occupy_worker()
    sent = time.monotonic()

    with pytest.raises(InferError, match="503: .*Request timeout expired"):
        desk.send("quick", too_long, **parameters).receive().outputs()

    assert time.monotonic() - sent >= 0.05
    assert is_pending(running)
    assert running.receive().status == 200
    assert desk.outcomes("quick") == (1, 1)
    assert desk.server.client.stats("quick")["execution_count"] == 1


def test_a_timeout_counts_time_in_the_queue_and_not_time_running(desk):
    desk = desk()
    reply = desk.send("slow", desk.long_rows, timeout=int(LONG_SECONDS / 2 * 1e6)).receive()
    assert reply.status == 200


def test_higher_priority_overtakes(desk):
    desk = desk({"batching.max_batch_size": 1})
    desk.occupy_worker()
    ordinary = desk.send("slow", desk.long_rows // 2)
    second = desk.send("slow", desk.long_rows // 2, priority=2)
    first = desk.send("slow", priority=1)

    assert first.receive().status == 200
    assert is_pending(second)
    assert second.receive().status == 200
    assert is_pending(ordinary)


def test_work_for_a_client_that_left_is_dropped_and_frees_its_place(desk):
    desk = desk({"batching.queue_limit": 3}, quick=SLOW)
    too_long = desk.rows_that_cannot_interrupt("quick")
    answered = desk.server.client.stats("quick")["inference_count"]
    running = desk.occupy_worker()
    for client in [desk.send("quick", too_long) for _ in range(3)]:
        client.close()
    wait_until(lambda: desk.outcomes("quick") == (1, 3))
    staying = desk.send("quick", 5)
    running.close()

    assert staying.receive().status == 200
    assert desk.outcomes("quick") == (2, 3)
    assert desk.server.client.stats("quick")["inference_count"] == answered + 5


def test_a_slow_models_backlog_does_not_starve_another_with_one_worker(desk):
    desk = desk()
    desk.occupy_worker()
    backlog = [desk.send("slow", desk.long_rows) for _ in range(4)]

    assert desk.send("quick").receive().status == 200

    assert all(map(is_pending, backlog))
    for client in backlog:
        client.close()


@pytest.mark.parametrize("quick", [QUICK, BRANCHING], ids=["plain", "branching"])
def test_a_tiny_request_does_not_wait_for_a_worker(desk, quick):
    desk = desk(quick=quick)
    for _ in range(30):
        desk.server.infer("quick", rows(1))
    running = desk.occupy_worker()

    assert desk.send("quick").receive().status == 200

    assert is_pending(running)


def test_inplace_needs_no_worker(desk):
    desk = desk({"model.quick.mode": "inplace"})
    running = desk.occupy_worker()

    assert desk.send("quick").receive().status == 200

    assert is_pending(running)


def assert_refused_as_busy(reply, cause):
    assert reply.status == 503
    assert cause in reply.json()["error"]
    assert int(reply.headers["Retry-After"]) >= 1


def test_beyond_queue_limit_a_request_is_refused_at_once(desk):
    desk = desk({"batching.queue_limit": 2})
    running = desk.occupy_worker()
    accepted = [desk.send("slow", desk.long_rows // 2) for _ in range(2)]

    assert_refused_as_busy(desk.send("slow").receive(), "Exceeds maximum queue size")

    assert is_pending(running)
    assert [client.receive().status for client in accepted] == [200, 200]


def test_beyond_max_memory_a_request_is_refused_until_others_leave(serve):
    """Twelve models each hold a request of 100 kB for max_delay, and not all of those fit."""
    names = [f"m{i}" for i in range(12)]
    settings = {f"model.{name}.max_delay": "100s" for name in names} | {"server.max_memory": "1MiB"}
    server = serve(dict.fromkeys([*names, "eager"], QUICK), settings)
    with ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in names]
        for name, client in zip(names, clients, strict=True):
            client.send_infer(name, rows(25_000))
        wait_until(lambda: not all(map(is_pending, clients)))

        refused = next(client for client in clients if not is_pending(client))
        assert_refused_as_busy(refused.receive(), "max_memory")

    wait_until(lambda: server.infer_at_once("eager", [rows(50_000)])[0].status == 200)


def test_a_request_that_could_never_fit_max_memory_is_told_not_to_retry(desk):
    with pytest.raises(InferError, match="413: .*1048576"):
        desk({"server.max_memory": "1MiB"}).server.infer("slow", rows(4000))


def test_expiries_refusals_and_departures_leave_nothing_counted(desk):
    """Neither gauge is on a route, but any drift in one would use up these small limits."""
    limit = 8
    desk = desk({"server.max_memory": "2MiB", "batching.queue_limit": limit, "batching.max_delay": "2ms"})
    seen = set()
    for _ in range(40):
        with ExitStack() as stack:
            clients = [stack.enter_context(desk.server.connect()) for _ in range(2 * limit)]
            for i, client in enumerate(clients):
                client.send_infer("quick", rows(4000), timeout=(1, 1000, 10**8)[i % 3])
            seen |= {client.receive().status for client in clients[::2]}
    desk.catch_up()

    assert seen == {200, 503}
    wait_until(lambda: {r.status for r in desk.server.infer_at_once("quick", [rows(4000)] * limit)} == {200})


@pytest.mark.heavy  # a sanitizer has a thread of its own, which wakes
def test_an_idle_server_never_wakes(desk):
    desk = desk({"batching.timeout": "20s", "batching.max_delay": "1ms"})
    desk.server.infer("quick", rows(1))
    desk.server.client.close()

    def switches():
        tasks = Path(f"/proc/{desk.server.process.pid}/task").iterdir()
        return [(task / "status").read_text().split("voluntary_ctxt_switches")[1] for task in tasks]

    def sleeps_through_a_while():
        before = switches(), cpu_seconds(desk.server)
        time.sleep(0.3)
        return (switches(), cpu_seconds(desk.server)) == before

    wait_until(sleeps_through_a_while)


def test_shutdown_answers_everything_that_was_accepted(desk):
    desk = desk({"model.quick.max_delay": "100s"})
    clients = [desk.occupy_worker(), desk.send("slow"), desk.send("quick")]

    desk.server.process.terminate()

    assert [client.receive().status for client in clients] == [200, 200, 200]
    assert desk.server.process.wait(60) == 0


def test_shutdown_timeout_refuses_what_still_waits(desk):
    desk = desk({"server.shutdown_timeout": "1ms"})
    desk.occupy_worker()
    waiting = desk.send("slow", desk.long_rows)
    desk.server.process.terminate()

    assert waiting.receive().status == 503
    assert desk.server.process.wait(20) == 0
