"""Each allocation on the request path fails in turn, in the real binary and its libraries.

The client must get the right answer, a clean refusal or a closed connection. Then nothing may be left, and
the next request must be right.
"""

import json
import ssl
from contextlib import ExitStack
from itertools import count

import numpy as np
import pytest

from support.mixture import (
    FORMATS,
    MixedServer,
    embedding,
    grpc_response,
    inference,
    preload_allocator,
    ranking,
    refusals,
    sentence,
    wait_until_asleep,
)
from support.pipelines import GrpcPipeline
from support.repositories import lay_out
from support.sequences import files, folded, step
from tools.harness import InferError, normal

# A buffer is refused only if its retry fails too. A longer spell also fails the report of the failure.
SPELLS = [1, 2, 20]
OPENSSL_ERRORS = 16  # each place in its ring of errors keeps a block once it has been used

SAMPLES = {
    **{form: inference(form, "adder", {"x": normal(2, 3)}) for form in FORMATS},
    **{
        f"large {form}": inference(form, "adder", {"x": normal(6000, 3)})
        for form in ("json", "binary", "grpc")
    },
    "strings": inference("json", "strings", {"x": np.array(["a", "東京"], object)}),
    "grpc strings": inference("grpc", "strings", {"x": np.array(["a", "東京"], object)}),
    "data-dependent shapes": inference("binary", "nonzero", {"x": normal(2, 3)}),
    "bert": inference("binary", "bert", sentence(3)),
    "embeddings": embedding(["A cat sleeps.", "東é"]),
    "rerank": ranking("cats", ["A dog.", "a cat"]),
    **{
        f"{form} refusal {i}": sample
        for form in ("json", "grpc")
        for i, sample in enumerate(refusals(form)[:3])
    },
}


class StarvedServer(MixedServer):
    """No cache stands between its buffers and failing_allocator.c."""

    def __init__(self, home, mode):
        super().__init__(home, {"engine.allocation": "direct", "server.access_log": "json"} | mode)

    def ask(self, sample, tls=False):
        with self.open(sample.pipeline, tls) as pipeline:
            return pipeline.ask(sample.request)

    def ask_starved(self, sample, successes, spell, tls=False):
        """False if the request was over before any allocation failed."""
        self.wait_until_asleep()
        self.panel.successes, self.panel.failures = successes, spell
        try:
            answer = self.ask(sample, tls)
        except (ConnectionError, ssl.SSLError):
            answer = None
        has_failed, self.panel.failures = self.panel.failures < spell, 0
        assert self.process.poll() is None, f"batchd ended at allocation {successes}"
        if not has_failed or (answer and not is_refusal(sample, answer)):
            sample.check(answer)
        return has_failed

    def assert_holds_only(self, blocks):
        assert self.live_blocks() <= blocks
        assert b"\nbatchd_work_memory_bytes 0\n" in self.call("GET /metrics")


def is_refusal(sample, answer):
    if sample.pipeline is not GrpcPipeline:
        return answer.status == 503 and "out of memory" in str(json.loads(answer.body)["error"])
    if answer.status == 0 and b"ModelStreamInfer" in sample.request[0]:
        return "out of memory" in grpc_response(answer, is_streamed=True).error_message
    return answer.status == 14 and b"out of memory" in answer.head


def starve_in_turn(server, sample, spell, tls=False):
    for successes in count():
        if not server.ask_starved(sample, successes, spell, tls):
            break
        sample.check(server.ask(sample))
    assert successes > 5, "the allocator is not in the way"


# A request that has to wait is always run by a worker.
@pytest.fixture(
    scope="module",
    params=[{"batching.mode": "inplace"}, {"batching.max_delay": "1ms"}],
    ids=["loop", "workers"],
)
def server(request, tmp_path_factory):
    with StarvedServer(tmp_path_factory.mktemp("starved"), request.param) as server:
        yield server


@pytest.mark.parametrize("name", SAMPLES)
def test_a_request_survives_each_failure(server, name):
    sample = SAMPLES[name]
    sample.check(server.ask(sample))
    blocks = server.live_blocks()
    for spell in SPELLS:
        starve_in_turn(server, sample, spell)
    server.assert_holds_only(blocks)


def test_a_new_shape_survives_each_failure(server):
    """Its plan is worked out and cached, so each try needs another."""

    def empty_cache():
        server.call("POST /v2/repository/models/digits/unload")
        server.call("POST /v2/repository/models/digits/load")

    empty_cache()
    blocks, rows = server.live_blocks(), count(2)
    for successes in count():
        sample = inference("binary", "digits", {"pixels": normal(next(rows), 64)})
        if not server.ask_starved(sample, successes, 2):
            break
        sample.check(server.ask(sample))
    empty_cache()
    server.assert_holds_only(blocks)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["json", "grpc"])
@pytest.mark.slow
def test_tls_survives_each_failure(tmp_path, name):
    """From the handshake on."""
    sample = SAMPLES[name]
    with StarvedServer(tmp_path, {}) as server:
        sample.check(server.ask(sample, tls=True))
        blocks = server.live_blocks()
        starve_in_turn(server, sample, 1, tls=True)
        sample.check(server.ask(sample, tls=True))
        server.assert_holds_only(blocks + OPENSSL_ERRORS)


def test_what_is_set_up_on_first_use_survives_each_failure(tmp_path):
    """Such as threads. Accepting is left out, since it is retried, and the request would get through."""
    with StarvedServer(tmp_path, {}) as server:
        for sample in (SAMPLES["large json"], SAMPLES["large grpc"], SAMPLES["embeddings"]):
            for successes in count(1):
                if not server.ask_starved(sample, successes, SPELLS[-1]):
                    break


def test_tables_that_grow_with_the_clients_survive_a_failure(tmp_path):
    """Every client is starved and stays, so it cannot matter which descriptor each one gets."""
    sample, failures = SAMPLES["json"], 0
    with StarvedServer(tmp_path, {}) as server, ExitStack() as clients:
        server.panel.only_growth = True
        for _ in range(70):
            server.panel.failures = 2
            sample.check(clients.enter_context(server.open(sample.pipeline)).ask(sample.request))
            failures += server.panel.failures == 0
        server.panel.failures = 0
        assert failures


@pytest.mark.parametrize("is_start", [True, False], ids=["start", "middle"])
def test_a_sequence_stays_as_it_was_after_each_failure(serve, tmp_path, is_start):
    panel, prefix = preload_allocator(tmp_path)
    server = serve(lay_out(tmp_path / "models", files()), {"engine.allocation": "direct"}, prefix=prefix)
    refusal_count = 0
    for successes in count():
        sequence, values = successes + 1, [] if is_start else [3]
        if values:
            step(server.client, sequence, 3, start=True)
        wait_until_asleep(server)
        panel.successes, panel.failures = successes, 2
        try:
            step(server.client, sequence, 4, start=is_start)
            values.append(4)
        except InferError as error:
            assert error.status == 503
            refusal_count += 1
        except ConnectionError:
            server.client.close()
            values = None  # it may have run
        has_failed, panel.failures = panel.failures < 2, 0

        if values:
            assert step(server.client, sequence, 5, end=True) == folded([*values, 5])[-1]
        elif values is not None:
            with pytest.raises(InferError, match="400: .*START flag"):
                step(server.client, sequence, 5)
        if not has_failed:
            break
    assert refusal_count > 5
