"""Downloads from a hub that refuses, fails or lies, onto a disk that is full, and beside other downloads."""

import re
import socket
import subprocess

import pytest

from support.fetching import (
    ADDRESS,
    BERT,
    ID,
    TOKEN,
    WEIGHTS,
    embedder,
    files_in,
    large,
    module,
    offline,
    plain,
    pull,
    refusal,
    repository_folder,
)
from support.repositories import adder
from support.wire import wait_until
from tools.harness import BATCHD, run_batchd
from tools.harness.client import TIMEOUT_SECONDS
from tools.harness.mock_hub import Answer, checksum

FILE = "model.onnx"
CONTENT = large()[FILE]
AT_ONCE = {"Retry-After": 0}


def part_size():
    return sum(path.stat().st_size for path in repository_folder().glob("blobs/*.incomplete"))


def start_pull():
    return subprocess.Popen(
        [BATCHD, "pull", ADDRESS], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def cut_after(size):
    return lambda answer: Answer(answer.status, answer.headers | AT_ONCE, answer.body, cut=size)


def with_headers(headers):
    return lambda answer: answer.headers.update(headers)


def with_own_mounts(script):
    prefix = ["unshare", "-rm", "sh", "-c", f'mkdir -p "$HF_HUB_CACHE" && {script} && exec "$@"', "-"]
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("this user cannot have mounts of its own")
    return prefix


@pytest.mark.parametrize(
    ("address", "token", "words"),
    [
        ("hf://acme/none", "", "no such repository; check the spelling, or if it is private, set HF_TOKEN"),
        ("hf://acme/none", TOKEN, "no such repository; check the spelling"),
        (f"{ADDRESS}@v9", "", 'no revision "v9"; name one of its branches'),
        ("hf://acme/gated", "", r"is gated; accept its terms on its page, \S+/acme/gated, and set HF_TOKEN"),
        ("hf://acme/gated", TOKEN, "is gated; .* use a token of an account that may read it"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(hub, tmp_path, address, token, words):
    hub.publish(ID, plain(1))
    hub.guards["acme/gated"] = ("hf_other", "GatedRepo")

    assert re.search(f"{address}: .*{words}", refusal("pull", address, prefix=["env", f"HF_TOKEN={token}"]))
    assert len(hub.requests) == 1
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("hub", ["mirror"], indirect=True)
def test_a_mirror_that_gives_no_reason(hub):
    hub.publish(ID, plain(1))

    assert "has no such repository or revision" in refusal("pull", f"{ADDRESS}@v9")


def test_a_refused_token_is_not_repeated(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.fail("HEAD", "config.json", lambda _: Answer(401, {"X-Error-Message": f"Invalid token {TOKEN}"}))

    assert "refused the token (HTTP 401); put a valid one in HF_TOKEN" in refusal()


def test_the_hubs_words_cannot_drive_the_terminal(hub):
    hub.fail("HEAD", "config.json", lambda _: Answer(403, {"X-Error-Message": "no \x1b[2J%s"}))

    assert r"(HTTP 403: no \x1b[2J%s)" in refusal()


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize("status", [429, 503])
def test_passing_faults_are_tried_again_but_not_for_ever(hub, method, status):
    hub.publish(ID, large())
    hub.fail(method, FILE, lambda _: Answer(status, AT_ONCE, b"busy"), times=9)

    assert f"(HTTP {status}); gave up after 5 tries. Check the network" in refusal()
    assert (pull() / FILE).read_bytes() == CONTENT


def test_a_failure_is_never_taken_for_a_missing_file(hub):
    hub.publish(ID, embedder())
    hub.fail("HEAD", "modules.json", lambda _: Answer(403))

    assert "forbids reading modules.json" in refusal()
    assert "modules.json" in files_in(pull())


def test_a_long_rate_limit_is_not_waited_for(hub):
    hub.fail("HEAD", "config.json", lambda _: Answer(429, {"Retry-After": 3600}))

    assert "try again in 3600 s" in refusal()


@pytest.mark.slow
def test_a_hub_that_is_down(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{unheard.getsockname()[1]}")

        result = run_batchd("pull", ADDRESS)

    assert re.findall(r"trying again in (\S+) s", result.stderr) == ["0.5", "1", "2", "4"]
    assert re.search("error: .*connect.*Check the network, HF_ENDPOINT", result.stderr)


@pytest.mark.parametrize("hub", ["hub", "mirror"], indirect=True)
def test_a_download_resumes_for_as_long_as_it_advances(hub):
    hub.publish(ID, large())
    hub.fail("GET", FILE, cut_after(200_000), times=7)

    assert (pull() / FILE).read_bytes() == CONTENT
    assert hub.ranges(FILE) == [None] + [f"bytes={200_000 * n}-" for n in range(1, 8)]


@pytest.mark.parametrize(
    "answer",
    [
        Answer(200, {}, CONTENT),
        Answer(206, {"Content-Range": f"bytes 5-{len(CONTENT) - 1}/{len(CONTENT)}"} | AT_ONCE, CONTENT[5:]),
        Answer(416, AT_ONCE),
    ],
    ids=lambda answer: answer.status,
)
def test_a_server_that_ignores_or_mistakes_a_range_starts_the_file_again(hub, answer):
    hub.publish(ID, large())
    hub.fail("GET", FILE, cut_after(1000))
    hub.fail("GET", FILE, lambda _: answer)

    result = run_batchd("pull", ADDRESS)

    assert re.search("cannot resume a download|sent another part", result.stderr)
    assert (repository_folder() / "blobs" / checksum(FILE, CONTENT)).read_bytes() == CONTENT


def test_a_server_that_neither_resumes_nor_finishes_is_given_up(hub):
    hub.publish(ID, large())
    for size in range(1000, 20_000, 1000):
        hub.fail("GET", FILE, lambda _, size=size: Answer(200, AT_ONCE, CONTENT, cut=size))

    assert refusal().endswith(
        "gave up after 5 tries. Check the network, HF_ENDPOINT and https_proxy, and try again"
    )


def test_a_stall_is_cut_off_and_resumed(hub, monkeypatch):
    hub.publish(ID, large())
    hub.pause(FILE, 1000)
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")

    result = run_batchd("pull", ADDRESS)

    assert result.returncode == 0
    assert "sent nothing of model.onnx for 0.5 s, which is the limit that HF_HUB_DOWNLOAD" in result.stderr
    assert hub.ranges(FILE)[-1]


@pytest.mark.parametrize("file", [WEIGHTS, "1_Pooling/config.json"])
def test_wrong_bytes_are_fetched_once_more_and_never_kept(hub, file):
    hub.publish(ID, embedder())
    hub.fail("GET", file, lambda answer: setattr(answer, "body", answer.body[:-1] + b"?"), times=3)

    assert f"{file} arrived twice without the checksum" in refusal()
    assert part_size() == 0
    assert offline("check", ADDRESS).returncode == 1
    assert run_batchd("check", ADDRESS).returncode == 0


def test_more_bytes_than_announced_are_not_stored(hub):
    hub.publish(ID, plain(1))
    hub.fail("GET", FILE, lambda _: Answer(200, {}, CONTENT))

    assert "sent more of model.onnx than the" in refusal()
    assert part_size() == 0


@pytest.mark.parametrize("part", [b"x" * 1000, CONTENT, CONTENT + b"x"], ids=["wrong", "whole", "longer"])
def test_any_part_that_was_left_behind_ends_as_the_right_file(hub, part):
    hub.publish(ID, large())
    (repository_folder() / "blobs").mkdir(parents=True)
    (repository_folder() / "blobs" / f"{checksum(FILE, CONTENT)}.incomplete").write_bytes(part)

    assert (pull() / FILE).read_bytes() == CONTENT
    assert bool(hub.sent) == (part != CONTENT)


def test_a_pull_mends_a_damaged_cache(hub):
    hub.publish(ID, embedder())
    folder = pull()
    (folder / WEIGHTS).write_bytes(bytes(len(embedder()[WEIGHTS])))
    (folder / "vocab.txt").resolve().unlink()
    hub.sent.clear()

    assert "lacks vocab.txt" in offline("check", ADDRESS).stderr
    assert (pull() / WEIGHTS).read_bytes() == embedder()[WEIGHTS]
    assert hub.sent == ["vocab.txt", WEIGHTS]


@pytest.mark.parametrize("file", ["tokenizer_config.json", "1_Pooling/config.json", WEIGHTS])
def test_a_killed_pull_leaves_nothing_that_loads_and_the_next_one_resumes(hub, file):
    commit = hub.publish(ID, embedder())
    hub.pause(file, 10)
    with start_pull() as process:
        wait_until(lambda: file in hub.sent and part_size() == 10)
        process.kill()

    for model in (ADDRESS, f"{ADDRESS}@{commit}", repository_folder() / "snapshots" / commit):
        assert offline("check", model).returncode == 1
    assert files_in(pull()) == set(embedder())
    assert hub.ranges(file) == [None, "bytes=10-"]
    assert len(hub.sent) == len(embedder()) + 1


def test_a_failed_update_leaves_the_commit_before(hub):
    hub.publish(ID, embedder())
    before = pull()
    hub.publish(ID, embedder(seed=1))
    hub.fail("GET", f"2_Dense/{WEIGHTS}", lambda _: Answer(403))

    refusal()

    assert f"loaded from {before}/" in offline("check", ADDRESS).stderr


def test_pulls_at_once_download_each_file_once(hub):
    hub.publish(ID, embedder())
    rest = hub.pause(WEIGHTS, 10)

    with start_pull() as first, start_pull() as second, start_pull() as third:
        wait_until(lambda: WEIGHTS in hub.sent)
        with start_pull() as last:
            assert f"waiting for another download of {WEIGHTS}" in last.stderr.readline()
            rest.set()
            results = [
                (*each.communicate(timeout=TIMEOUT_SECONDS), each.returncode)
                for each in (first, second, third, last)
            ]

    assert {(folder, code) for folder, _, code in results} == {(f"{pull()}\n", 0)}, results
    assert sorted(hub.sent) == sorted(embedder())


@pytest.mark.parametrize(
    ("size_header", "words"),
    [(len(CONTENT), r"needs 2.0 MB, but the disk of \S+ has \S+ .B left"), (None, "No space left on device")],
)
@pytest.mark.parametrize("hub", ["mirror"], indirect=True)
def test_a_full_disk(hub, size_header, words):
    hub.publish(ID, large())
    hub.fail("HEAD", FILE, with_headers({"Content-Length": size_header}))

    message = refusal(prefix=with_own_mounts('mount -t tmpfs -o size=1m none "$HF_HUB_CACHE"'))

    assert re.search(f"{words}; free some space and try again, or set HF_HUB_CACHE", message)
    assert hub.sent == ([] if size_header else [FILE])


def test_a_read_only_cache_serves_what_it_has_and_says_why_it_takes_no_more(hub):
    hub.publish(ID, embedder())
    hub.publish("acme/other", plain(1))
    pull()
    prefix = with_own_mounts('mount --bind -o ro "$HF_HUB_CACHE" "$HF_HUB_CACHE"')

    for command in ("check", "pull"):
        assert run_batchd(command, ADDRESS, prefix=prefix).returncode == 0
    message = refusal("check", "hf://acme/other", prefix=prefix)
    assert "Read-only file system; set HF_HOME or HF_HUB_CACHE to a folder" in message


@pytest.mark.parametrize("header", ["ETag", "X-Repo-Commit"])
@pytest.mark.parametrize("value", ["../../../escaped", "../" * 11 + "escaped", '"abc-123"', "", None])
@pytest.mark.parametrize("hub", ["mirror"], indirect=True)
def test_a_commit_or_checksum_that_is_no_hash_names_no_file(hub, tmp_path, header, value):
    hub.publish(ID, embedder())
    hub.fail("HEAD", "config.json", with_headers({header: value}))

    assert re.search(f"gives no valid .*{header} for config.json; check that HF_ENDPOINT", refusal())
    assert not list(tmp_path.iterdir())


def test_a_file_of_another_commit_is_refused(hub):
    hub.publish(ID, embedder())
    hub.fail("HEAD", WEIGHTS, with_headers({"X-Repo-Commit": "1" * 40}))

    assert f"answered from commit {'1' * 40}" in refusal()


def with_data_at(location):
    model = adder(1)
    (tensor,) = model.graph.initializer
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return model


@pytest.mark.parametrize("name", ["../../../../escaped", "a/../../../../../escaped", "{}/escaped", "a\nb"])
@pytest.mark.parametrize("origin", ["modules.json", f"{WEIGHTS}.index.json", "model.onnx"])
def test_a_name_in_a_file_never_leads_out_of_the_snapshot(hub, tmp_path, origin, name):
    name = name.format(tmp_path)
    content = {
        "modules.json": [module("Transformer", ""), module("Pooling", name)],
        f"{WEIGHTS}.index.json": {"weight_map": {"w": name}},
        "model.onnx": with_data_at(name),
    }[origin]
    hub.publish(ID, {"config.json": BERT.config, origin: content, name: b"x", f"{name}/config.json": {}})

    assert f"{ADDRESS}: {origin}" in refusal()
    assert set(hub.sent) <= {"config.json", origin}
    assert not list(tmp_path.rglob("escaped"))


def test_data_that_the_repository_lacks_is_named(hub):
    hub.publish(ID, {"onnx/model.onnx": with_data_at("./model.onnx_data")})

    assert "names onnx/model.onnx_data, which the repository lacks" in refusal()
    assert offline("check", ADDRESS).returncode == 1
