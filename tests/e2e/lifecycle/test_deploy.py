"""The Kubernetes manifests in deploy/: their schemas, and what they ask of batchd and Prometheus."""

import json
import os
import re
import shutil
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from tools.harness import BATCHD, ROOT, run_batchd

DIGITS = ROOT / "examples/digits/digits.onnx"
KUBERNETES = "1.33"


def documents(name):
    return list(yaml.safe_load_all((ROOT / "deploy/kubernetes" / name).read_text()))


DEPLOYMENT, SERVICE, BUDGET, AUTOSCALER = documents("deployment.yaml")
(RUNTIME,) = documents("serving-runtime.yaml")
(RULE,) = documents("prometheus-adapter.yaml")[0]["rules"]
POD = DEPLOYMENT["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
(RUNTIME_CONTAINER,) = RUNTIME["spec"]["containers"]
RUNTIME_POD = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [RUNTIME_CONTAINER]}}


@pytest.mark.parametrize(
    "manifest", [DEPLOYMENT, SERVICE, BUDGET, AUTOSCALER, RUNTIME_POD], ids=lambda m: m["kind"]
)
def test_a_manifest_fits_the_kubernetes_schema_and_a_misspelt_one_does_not(manifest):
    kubernetes_validate.validate(manifest, KUBERNETES, strict=True)

    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            manifest | {"spec": manifest["spec"] | {"x": 1}}, KUBERNETES, strict=True
        )


def test_the_runtime_has_only_fields_of_kserves_own_types():
    (model_format,) = RUNTIME["spec"]["supportedModelFormats"]
    parts = {
        "ServingRuntime": RUNTIME,
        "ServingRuntimeSpec": RUNTIME["spec"],
        "SupportedModelFormat": model_format,
    }
    # kserve's protobuf messages clash with tritonclient's, so it gets a process of its own.
    script = "import kserve\n" + "".join(
        f"print(*kserve.V1alpha1{name}.attribute_map.values())\n" for name in parts
    )

    known = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()

    for part, fields in zip(parts.values(), known, strict=True):
        assert set(part) <= set(fields.split())


def test_check_accepts_the_arguments_of_the_deployment_and_the_image():
    image = json.loads(re.search(r"^CMD (.*)", (ROOT / "deploy/Containerfile").read_text(), re.MULTILINE)[1])
    assert CONTAINER["args"][1] == CONTAINER["volumeMounts"][0]["mountPath"]

    for command, _, *flags in (CONTAINER["args"], image):
        result = run_batchd("check", DIGITS, *flags)

        assert (command, result.returncode) == ("serve", 0), result.stderr


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("model.onnx", "shop"),
        ("0/model.onnx", "shop"),
        ("1/model.onnx", "shop"),
        ("digits/1/model.onnx", "digits"),
        ("a.onnx", "a"),
    ],
)
def test_the_runtime_names_one_model_after_its_service_and_leaves_other_names(tmp_path, file, name):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(DIGITS, tmp_path / file)
    command = [
        word.replace("{{.Name}}", "shop").replace("/mnt/models", str(tmp_path)).replace(" serve ", " check ")
        for word in RUNTIME_CONTAINER["command"] + RUNTIME_CONTAINER["args"]
    ]
    path = {"PATH": f"{BATCHD.parent}:{os.environ['PATH']}"}

    result = subprocess.run(command, env=os.environ | path, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stderr
    assert re.findall(r"model \"(.*?)\"", result.stderr) == [name]


@pytest.mark.parametrize(
    ("container", "grace"), [(CONTAINER, POD["terminationGracePeriodSeconds"]), (RUNTIME_CONTAINER, 30)]
)
def test_probes_reach_their_routes_and_a_pod_has_time_to_drain(serve, container, grace):
    server = serve(DIGITS)
    arguments = " ".join(container["args"])
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}

    for probe in (value["httpGet"] for field, value in container.items() if field.endswith("Probe")):
        assert server.client.get(probe["path"]).status == 200
        assert f"--listen=0.0.0.0:{ports.get(probe['port'], probe['port'])} " in arguments
    delay, timeout = map(int, re.findall(r"shutdown_(?:delay|timeout)=(\d+)s", arguments))
    assert 0 < delay < delay + timeout < grace


def test_the_autoscaler_gets_each_pods_mean_queue_time(serve, tmp_path):
    query = RULE["metricsQuery"].replace("<<.GroupBy>>", "pod").replace("<<.LabelMatchers>>", 'pod!=""')
    growth = {("busy", "a"): (7, 10), ("busy", "b"): (1, 22), ("idle", "a"): (0, 0)}
    metrics = ["batchd_queue_duration_seconds_sum", "batchd_queue_duration_seconds_count"]
    series = [
        {"series": f'{metric}{{pod="{pod}",model="{model}"}}', "values": f"1000+{step}x8"}
        for (pod, model), steps in growth.items()
        for metric, step in zip(metrics, steps, strict=True)
    ]
    means = [{"labels": '{pod="busy"}', "value": 0.25}, {"labels": '{pod="idle"}', "value": 0}]
    check = {"expr": f"round({query}, 0.001)", "eval_time": "2m", "exp_samples": means}
    test = {"interval": "15s", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))

    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)

    page = serve(DIGITS).client.get("/metrics").body.decode()
    assert all(f"\n{metric}{{" in page for metric in [*metrics, RULE["seriesQuery"].split("{")[0]])
    assert AUTOSCALER["spec"]["metrics"][0]["pods"]["metric"]["name"] == RULE["name"]["as"]
