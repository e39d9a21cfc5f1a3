"""The package's life under a real systemd, in a container that has loopback and no other network.

The tests share the container, and each starts where the last one ended.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tools.harness import ROOT, model_from_text, normal

EXAMPLES = "/usr/share/doc/batchd/examples"
MODELS = "/var/lib/batchd/models"
CONFIG = "/etc/batchd/batchd.conf"
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}
# With 4,096 rows, it takes many minutes.
ENDLESS = model_from_text(
    "(float[N,1] x) => (float[N,N] m500) { row = Transpose(x) m0 = MatMul(x, row) "
    + " ".join(f"m{i + 1} = MatMul(m{i}, m{i})" for i in range(500))
    + "}"
)


MOCK_HUB = """
import pathlib, sys
from tools.harness.mock_hub import MockHub
with MockHub() as hub:
    hub.publish("acme/fetched", {"model.onnx": pathlib.Path("examples/digits/digits.onnx")})
    hub.guards["acme/fetched"] = ("hf_secret", "GatedRepo")
    print(hub.url.replace("127.0.0.1", "hub.test"), flush=True)
    sys.stdin.read()
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def infer_command(model="digits", place="127.0.0.1:8000"):
    return f"curl -sS -m 120 -d @{EXAMPLES}/seven.json {place}/v2/models/{model}/infer"


def label(reply):
    return {output["name"]: output["data"] for output in json.loads(reply)["outputs"]}["label"]


class Container:
    def __init__(self, root, init):
        self.root, self.init = root, init
        self.shell = ["nsenter", "--all", "--target", init, "sh", "-ec"]

    def attempt(self, script):
        return subprocess.run(
            [*self.shell, script], env=ENVIRONMENT, capture_output=True, text=True, timeout=600, check=False
        )

    def run(self, script):
        result = self.attempt(script)
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}\n{self.journal()}"
        return result.stdout.strip()

    def journal(self, options=""):
        return self.attempt(f"journalctl --sync; journalctl -u batchd -o cat {options}").stdout

    def show(self, field):
        return self.run(f"systemctl show --value -p {field} batchd")

    def configure(self, text):
        (self.root / CONFIG[1:]).write_text(f"[server]\nmodels = {MODELS}\n{text}\n")

    def add_model(self, name, model):
        (self.root / MODELS[1:] / f"{name}.onnx").write_bytes(model.SerializeToString())

    @contextmanager
    def loaded(self):
        """Four clients that connect anew for each request. Every answer must be right."""
        loop = f"for i in $(seq 20000); do [ ! -e /root/done ] || exit 0; {infer_command()} || :; echo; done"
        logs = [self.root / f"root/client{index}" for index in range(4)]
        self.run("rm -f /root/done /root/client?")
        clients = [
            subprocess.Popen([*self.shell, f"exec >/root/{log.name} 2>&1; {loop}"], env=ENVIRONMENT)
            for log in logs
        ]

        def wait_for_answers():
            wait_for(lambda: all(log.exists() for log in logs))
            for log in logs:
                wanted = log.read_text().count("\n") + 5
                wait_for(lambda: log.read_text().count("\n") >= wanted)  # noqa: B023

        try:
            wait_for_answers()
            yield
            wait_for_answers()
        finally:
            self.run("touch /root/done")
            for client in clients:
                client.wait()
        replies = {line for log in logs for line in log.read_text().splitlines()}
        assert len(replies) == 1, replies
        assert label(*replies) == [7]


@pytest.fixture(scope="module")
def container(deb, tmp_path_factory):
    root = tmp_path_factory.mktemp("container") / "root"
    subprocess.run(["cp", "-a", os.environ["DEBIAN_TREE"], root], check=True)
    subprocess.run(["cp", deb, root / "root"], check=True)
    nspawn = ["systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--directory", root]
    fetch = "apt-get -qq update && apt-get -qq install --download-only --no-install-recommends /root/*.deb"
    subprocess.run([*nspawn, "--pipe", "sh", "-c", fetch], check=True)

    with subprocess.Popen([*nspawn, "--boot", "--private-network", "--console=passive"]) as supervisor:
        try:
            wait_for(lambda: (root / "var/log/journal").exists() and list(root.glob("var/log/journal/*/*")))
            (init,) = Path(f"/proc/{supervisor.pid}/task/{supervisor.pid}/children").read_text().split()
            booted = Container(root, init)
            wait_for(lambda: booted.attempt("systemctl is-active multi-user.target").returncode == 0)
            yield booted
        finally:
            supervisor.send_signal(signal.SIGTERM)
    subprocess.run(["rm", "-rf", root], check=True)


def test_installing_starts_a_service_that_is_ready_without_models(container):
    container.run("apt-get -qq install --no-install-recommends /root/batchd_*.deb")

    assert (container.show("ActiveState"), container.show("UnitFileState")) == ("active", "enabled")
    container.run("curl -fsS 127.0.0.1:8000/v2/health/ready")
    assert container.run("systemd-analyze verify batchd.service batchd.socket 2>&1") == ""


def test_a_dropped_model_serves_on_every_socket_as_soon_as_reload_returns(container):
    process = container.show("MainPID")

    reply = container.run(f"cp {EXAMPLES}/digits.onnx {MODELS}; systemctl reload batchd; {infer_command()}")

    assert label(reply) == [7]
    for place in ("127.0.0.1:8001", "--unix-socket /run/batchd.sock localhost"):
        assert container.run(infer_command(place=place)) == reply
    assert container.show("MainPID") == process
    assert "1 model" in container.show("StatusText")


def test_reload_always_waits_for_a_model_that_is_slow_to_load(container):
    text = "(float[N,4096] x) => (float[N,2048] y) { y = MatMul(x, w) }"
    container.add_model("large0", model_from_text(text, {"w": normal(4096, 2048)}))

    # Whether it waits can hang on a race between systemd and the signal.
    for turn in range(1, 31):
        container.run(
            f"""mv {MODELS}/large{turn - 1}.onnx {MODELS}/large{turn}.onnx; systemctl reload batchd
            curl -fsS 127.0.0.1:8000/v2/models/large{turn}/ready"""
        )

    container.run(f"rm {MODELS}/large*")


def test_the_sandbox_is_in_force(container):
    process = container.show("MainPID")
    status = dict(line.split(":\t", 1) for line in container.run(f"cat /proc/{process}/status").splitlines())
    container.run("touch /home/private; install -d -m 777 /var/lib/open")
    as_root_in_its_view = f"nsenter --mount --target {process}"

    assert set(status["Uid"].split()) == {container.run("id -u batchd")}
    assert (status["NoNewPrivs"], status["Seccomp"], int(status["CapBnd"], 16)) == ("1", "2", 0)
    assert "Read-only file system" in container.attempt(f"{as_root_in_its_view} touch /var/lib/open/x").stderr
    assert container.run(f"{as_root_in_its_view} ls /home") == ""
    container.run("systemd-analyze security --threshold=20 batchd.service")


def test_reloads_under_load_fail_no_request(container):
    with container.loaded():
        for name in ("second", "third"):
            copy = f"cp {EXAMPLES}/digits.onnx {MODELS}/{name}.onnx"
            assert label(container.run(f"{copy}; systemctl reload batchd; {infer_command(name)}")) == [7]


def test_restarts_under_load_refuse_no_connection(container):
    processes = set()
    with container.loaded():
        for _ in range(10):
            container.run("systemctl restart batchd; sleep 0.2")
            processes.add(container.show("MainPID"))

    assert len(processes) == 10


def test_a_bad_config_is_an_error_in_the_journal_and_the_old_one_stays(container):
    assert container.journal("-p err") == ""
    container.configure("thraeds = 2")

    container.run("systemctl reload batchd")

    assert "batchd.conf:3: thraeds: unknown key" in container.journal("-p err")
    assert "thraeds" in container.show("StatusText")
    assert label(container.run(infer_command())) == [7]


def test_it_can_make_a_socket_of_its_own_for_another_group(container):
    container.run("usermod -aG users batchd")
    container.configure("listen = unix:/run/batchd/own\nsocket_group = users")

    container.run("systemctl restart batchd")

    assert container.run("stat -c '%G %a' /run/batchd/own") == "users 660"
    as_member = "setpriv --reuid=nobody --regid=users --clear-groups"
    assert label(container.run(f"{as_member} {infer_command(place='--unix-socket /run/batchd/own x')}")) == [
        7
    ]


def test_it_downloads_within_the_sandbox_and_then_starts_without_the_hub(container):
    container.configure("models = hf://acme/fetched")
    as_batchd = "runuser -u batchd --"
    command = ["nsenter", "--net", "--target", container.init, sys.executable, "-c", MOCK_HUB]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as hub:
        container.run(
            f"""{as_batchd} install -D -m 600 /dev/null ~batchd/.cache/huggingface/token
            echo 127.0.0.1 hub.test >>/etc/hosts
            echo hf_secret >~batchd/.cache/huggingface/token
            systemctl set-environment HF_ENDPOINT={hub.stdout.readline().strip()}; systemctl restart batchd"""
        )

        assert label(container.run(infer_command("fetched"))) == [7]

    container.run("systemctl unset-environment HF_ENDPOINT; systemctl restart batchd")

    assert label(container.run(infer_command("fetched"))) == [7]
    assert "/var/lib/batchd/.cache/" in container.run(f"HF_HUB_OFFLINE=1 {as_batchd} batchd pull -c {CONFIG}")
    assert "hf_secret" not in container.journal()


def test_the_watchdog_spares_an_idle_loop_and_replaces_a_stuck_one(container):
    container.add_model("endless", ENDLESS)
    container.configure("[model endless]\nmode = inplace")
    container.run(
        """mkdir /run/systemd/system/batchd.service.d
        printf '[Service]\nWatchdogSec=5s\n' >/run/systemd/system/batchd.service.d/short.conf
        systemctl daemon-reload; systemctl restart batchd; sleep 8"""
    )
    assert container.show("NRestarts") == "0"
    request = json.dumps(
        {"inputs": [{"name": "x", "datatype": "FP32", "shape": [4096, 1], "data": [0] * 4096}]}
    )

    stuck = container.attempt(f"curl -sS -m 60 -d '{request}' 127.0.0.1:8000/v2/models/endless/infer")

    assert "Watchdog timeout" in container.journal(), stuck
    assert label(container.run(infer_command())) == [7]
    assert container.show("NRestarts") == "1"
    container.run("rm -r /run/systemd/system/batchd.service.d; systemctl daemon-reload")


def test_with_the_cuda_package_and_no_gpu_it_serves_on_the_cpu(container):
    second = list(ROOT.glob("batchd-cuda_*.deb"))
    if not second:
        pytest.skip("batchd-cuda was not built")
    shutil.copy(*second, container.root / "root")
    process = container.show("MainPID")

    container.run("apt-get -qq install --no-install-recommends /root/batchd-cuda_*.deb")

    assert container.show("MainPID") != process
    assert container.show("PrivateDevices") == "no"
    assert label(container.run(infer_command())) == [7]
    assert "no NVIDIA driver" in container.attempt(f"batchd check {MODELS} --set engine.device=cuda").stderr
    container.run("apt-get -qq purge batchd-cuda")
    assert container.show("PrivateDevices") == "yes"


def test_an_upgrade_under_load_keeps_the_edited_config_and_refuses_no_connection(container):
    container.configure("threads = 1")
    container.run(
        """cd /root; dpkg-deb --raw-extract batchd_*.deb next
        sed -i 's/^Version: .*/&+next/' next/DEBIAN/control; dpkg-deb -Znone --build next next.deb"""
    )
    process = container.show("MainPID")

    with container.loaded():
        container.run("apt-get -qq install /root/next.deb")

    assert container.show("MainPID") != process
    assert "threads = 1" in container.run(f"cat {CONFIG}")
    assert " 1 thread" in container.journal(f"_PID={container.show('MainPID')}")


def test_purging_stops_the_service_and_removes_all_but_the_models(container):
    models = container.run(f"cd {MODELS}; md5sum *")

    container.run("apt-get -qq purge batchd")

    assert container.run(f"cd {MODELS}; md5sum *") == models
    assert container.run("find /etc /usr /lib/ -name '*batchd*'") == ""
    assert container.run("systemctl list-units --no-legend 'batchd*'") == ""
    assert "Failed to connect" in container.attempt(infer_command()).stderr
