"""/metrics as Prometheus reads it, the dashboard and alerts built on it, and `batchd top`."""

import json
import re
import subprocess
import threading

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import SUPPORT
from tools.harness import ROOT, InferError, model_from_text, normal, run_batchd

LOOKUP = model_from_text("(int64[N] x) => (float[N,2] y) { y = Gather(table, x) }", {"table": normal(5, 2)})
ODD_NAME = 'a"b\\c\n\x1b[31m東京'


def ids(*values):
    return {"x": np.array(values, np.int64)}


def page(server):
    reply = server.client.get("/metrics")
    assert (reply.status, reply.headers["content-type"].split(";")[0]) == (200, "text/plain")
    return reply.body.decode()


def samples(server):
    return [sample for family in text_string_to_metric_families(page(server)) for sample in family.samples]


def value(found, name, **labels):
    """The parser puts _total after a counter's name if it has none."""
    (match,) = [s for s in found if s.name in {name, name + "_total"} and labels.items() <= s.labels.items()]
    return match.value


def promtool(*arguments, stdin=""):
    return subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True, check=False)


def test_counters_and_histograms_follow_the_requests(serve):
    server = serve({"m": LOOKUP, "idle": LOOKUP})
    for request in (ids(0), ids(1, 2, 3), ids(4, 4, 4, 4, 4)):
        server.infer("m", request)
    for request in (ids(5), {"x": normal(1)}, {"other": normal(1)}):
        with pytest.raises(InferError, match="400"):
            server.infer("m", request)

    found = samples(server)

    def of_m(name, **labels):
        return value(found, name, model="m", version="1", **labels)

    assert [of_m(f"nv_inference_{name}") for name in ("request_success", "count", "exec_count")] == [3, 9, 3]
    reasons = ("REJECTED", "CANCELED", "BACKEND", "OTHER")
    assert [of_m("nv_inference_request_failure", reason=reason) for reason in reasons] == [0, 0, 1, 2]
    assert [of_m("batchd_batch_rows_bucket", le=le) for le in ("1", "2", "4", "8", "+Inf")] == [1, 1, 2, 3, 3]
    assert of_m("batchd_batch_rows_sum") == 9
    for kind in ("request", "queue"):
        name = f"batchd_{kind}_duration_seconds"
        assert of_m(f"{name}_count") == of_m(f"{name}_bucket", le="+Inf") == 3
        assert of_m(f"{name}_sum") == pytest.approx(of_m(f"nv_inference_{kind}_duration_us") / 1e6, abs=1e-6)
    assert value(found, "nv_inference_request_success", model="idle") == 0
    assert value(found, "batchd_ready") == 1


def test_a_wait_lands_in_its_bucket(serve):
    server = serve({"m": LOOKUP}, {"batching.max_delay": "60ms", "batching.max_batch_size": 8})
    server.infer("m", ids(0))

    found = samples(server)

    assert value(found, "batchd_queue_duration_seconds_bucket", le="0.05") == 0
    assert value(found, "batchd_queue_duration_seconds_bucket", le="50") == 1


def test_promtool_objects_to_nothing_but_tritons_names(serve):
    server = serve({ODD_NAME: LOOKUP})

    result = promtool("check", "metrics", stdin=page(server))

    assert [line for line in result.stderr.splitlines() if not line.startswith("nv_")] == []
    assert "nv_inference_count counter metrics should have" in result.stderr
    assert value(samples(server), "nv_inference_count", model=ODD_NAME) == 0


def test_the_dashboard_the_alerts_and_the_manual_name_the_metrics_that_exist(serve):
    text = page(serve({"m": LOOKUP}))
    families = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))

    def named(path):
        return set(re.findall(r"\b(?:nv_inference|nv_cache|batchd|process)_\w+", (ROOT / path).read_text()))

    assert named("docs/monitoring.md") == families
    used = named("deploy/alerts.yml") | named("deploy/grafana-dashboard.json")
    assert {name.removesuffix("_bucket") for name in used} <= families


def test_each_alert_fires_for_its_trouble_alone():
    result = promtool("test", "rules", SUPPORT / "alerts_test.yml")

    assert result.returncode == 0, result.stdout + result.stderr


def test_the_dashboards_queries_are_valid(tmp_path):
    panels = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]
    ]
    rules = [{"record": f"query{i}", "expr": query} for i, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))

    result = promtool("check", "rules", tmp_path / "rules.yml")

    assert f"SUCCESS: {len(queries)} rules" in result.stdout, result.stderr


def test_top_shows_a_busy_model_and_an_idle_one(serve):
    server = serve(
        {"busy": LOOKUP, ODD_NAME: LOOKUP}, {"batching.max_delay": "11ms", "batching.max_batch_size": 8}
    )
    done = threading.Event()

    def load():
        for _ in range(5000):
            server.infer_at_once("busy", [ids(1, 2, 3)])
            server.infer_at_once("busy", [{"x": normal(1)}])
            if done.is_set():
                return

    loader = threading.Thread(target=load)
    loader.start()
    result = run_batchd("top", "--address", server.address, "--interval", "500ms", "--count", 2)
    done.set()
    loader.join()

    assert result.returncode == 0, result.stderr
    *_, idle, busy = result.stdout.strip().splitlines()
    assert idle.split() == ["0.0", "-", "0", "-", "-", "0", 'a"b\\c\\x0a\\x1b[31m東京/1']
    rate, rates, batch, _, median, tail, tails, errors, name = busy.split()
    assert (batch, name) == ("3.0", "busy/1")
    assert 0 < float(rate) < 100
    assert 10 <= float(median) <= float(tail)
    assert int(errors) > 0
    assert all(re.fullmatch("[▁-█]{2}", line) and "█" in line for line in (rates, tails))


def test_top_names_a_server_that_is_not_there(tmp_path):
    result = run_batchd("top", "--address", f"unix:{tmp_path}/none")

    assert result.returncode == 1
    assert f"{tmp_path}/none" in result.stderr
