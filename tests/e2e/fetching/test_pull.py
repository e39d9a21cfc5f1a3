"""`batchd pull`: which files it takes, from which commit, and where it looks for its settings."""

import json
import os
import pty
import re
import ssl
import subprocess

import onnx
import pytest
from safetensors.numpy import save

from support.fetching import (
    ADDRESS,
    BERT,
    ID,
    TOKEN,
    WEIGHTS,
    clutter,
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
from support.repositories import REQUEST, adder
from support.secure import issue
from tools.harness import BATCHD, model_from_text, normal, run_batchd
from tools.harness.mock_hub import MockHub
from tools.harness.text import embed, write_folder

TEXTS = ["a B c d e f g h", "z"]


@pytest.mark.parametrize("hub", ["hub", "mirror"], indirect=True)
def test_it_takes_the_files_that_serve_and_no_others(hub, serve, tmp_path):
    commit = hub.publish(ID, embedder() | clutter())

    folder = pull()

    assert folder == repository_folder() / "snapshots" / commit
    assert files_in(folder) == set(embedder())
    assert sorted(hub.sent) == sorted(embedder()) and hub.sent[-1] == WEIGHTS
    whole = serve(write_folder(tmp_path / "whole", embedder()))
    assert embed(serve(ADDRESS).client, TEXTS).tobytes() == embed(whole.client, TEXTS).tobytes()


def test_tokenizer_json_spares_the_vocabulary_and_the_encoder_may_have_a_folder(hub):
    own = {"config.json": BERT.config, WEIGHTS: b"w", "tokenizer.json": {}, "sentence_xlnet_config.json": {}}
    files = {f"0_T/{name}": content for name, content in own.items()}
    files["modules.json"] = [module("Transformer", "./0_T/")]
    hub.publish(ID, files | {"0_T/vocab.txt": b"a", "config.json": {"__version__": "0.2"}})

    assert files_in(pull()) == set(files)


def test_an_encoder_in_a_folder_of_its_own_gives_the_same_vectors(hub, serve):
    own = ["config.json", WEIGHTS, "vocab.txt", "tokenizer_config.json", "sentence_bert_config.json"]
    files = {f"0_T/{name}" if name in own else name: content for name, content in embedder().items()}
    files["modules.json"][0]["path"] = "0_T"
    hub.publish("acme/nested", files)
    hub.publish(ID, embedder())

    client = serve(ADDRESS, arguments=["hf://acme/nested"]).client

    assert embed(client, TEXTS, model="acme/nested").tobytes() == embed(client, TEXTS, model=ID).tobytes()


@pytest.mark.parametrize("names", [["vocab.json", "merges.txt"], ["sentencepiece.bpe.model"]])
def test_it_takes_other_kinds_of_vocabulary(hub, names):
    hub.publish(ID, plain(1) | dict.fromkeys(names, b"x"))

    assert files_in(pull()) == {"model.onnx", *names}


def test_it_takes_every_shard(hub):
    weights = BERT.weights()
    places = {name: f"model-0000{number % 2 + 1}-of-00002.safetensors" for number, name in enumerate(weights)}
    shards = {
        shard: save({n: weights[n] for n in weights if places[n] == shard}) for shard in places.values()
    }
    files = shards | {"config.json": BERT.config, f"{WEIGHTS}.index.json": {"weight_map": places}}
    hub.publish(ID, files | clutter())

    assert files_in(pull()) == set(files)
    assert offline("check", ADDRESS).returncode == 0


@pytest.mark.parametrize("change", [{"model_type": "mamba"}, {"hidden_act": "unheard_of"}])
def test_a_config_that_the_importer_refuses_gets_the_onnx_file_with_its_data(hub, tmp_path, change):
    model = model_from_text("(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }", {"w": normal(3, 3)})
    onnx.save(model, tmp_path / "m", save_as_external_data=True, location="my #1 ü.data", size_threshold=0)
    files = {"onnx/model.onnx": tmp_path / "m", "onnx/my #1 ü.data": tmp_path / "my #1 ü.data"}
    files["config.json"] = BERT.config | change
    hub.publish(ID, files | {WEIGHTS: b"unread", "onnx/model_O2.onnx": adder(1)})

    answer = run_batchd("run", ADDRESS, "-", stdin=json.dumps(REQUEST))

    assert json.loads(answer.stdout)["model_name"] == "tiny", answer.stderr
    assert sorted(hub.sent) == sorted(files)


@pytest.mark.parametrize(
    ("without", "changes", "words"),
    [
        ([WEIGHTS], {}, r"only pickled \(pytorch_model.bin\).*save_pretrained"),
        ([f"2_Dense/{WEIGHTS}"], {}, r"only pickled \(2_Dense/pytorch_model.bin\)"),
        ([WEIGHTS, "pytorch_model.bin"], {}, "it has no model.safetensors"),
        ([], {"config.json": {"model_type": "mamba"}}, r"neither model.onnx nor onnx/model.onnx.*mamba"),
        (["config.json"], {}, "it has no config.json"),
        ([], {"config.json": b"<html>"}, "config.json: it is not valid JSON"),
        ([], {"modules.json": {}}, "modules.json: expected a list"),
    ],
)
def test_what_cannot_be_served_is_refused_before_any_large_download(hub, without, changes, words):
    files = embedder() | clutter() | changes
    hub.publish(ID, {name: files[name] for name in files if name not in [*without, "onnx/model.onnx"]})

    assert re.search(f"{ADDRESS}: .*{words}", refusal())
    assert set(hub.sent) <= {"config.json", "modules.json"}


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        (f"{ADDRESS}@v1.0", "v1.0"),
        (f"{ADDRESS}@refs/pr/1", "refs/pr/1"),
        (f"{ADDRESS}@refs%2Fpr%2F1", "refs/pr/1"),
        (f"HF://models/{ID}/", "main"),
    ],
)
def test_a_revision_is_a_branch_or_a_tag(hub, address, revision):
    hub.publish(ID, plain(1))
    commit = hub.publish(ID, plain(2), revision)

    assert pull(address).name == commit
    assert (repository_folder() / "refs" / revision).read_text() == commit


def test_a_commit_stays_what_it_was(hub):
    first = hub.publish(ID, plain(1))
    hub.publish(ID, plain(2))

    assert pull(f"{ADDRESS}@{first.upper()}").name == first
    assert offline("check", f"{ADDRESS}@{first}").returncode == 0
    assert offline("check", ADDRESS).returncode == 1


@pytest.mark.parametrize(
    "text",
    ["acme/tiny", "hf://", "hf://tiny", "hf://acme/tiny/config.json", "hf://a--b/c", "hf://../b", "hf://é/b"]
    + [
        f"{ADDRESS}@{revision}"
        for revision in ("", "..", "../../x", "/etc", "a//b", "%2Fx", "a\nb", "x" * 201)
    ],
)
def test_a_malformed_address_is_wrong_usage(hub, text):
    result = run_batchd("pull", ADDRESS, text)

    assert result.returncode == 2
    assert re.search("expected (hf://ORG/NAME|a branch)", result.stderr)
    assert not hub.requests


@pytest.mark.parametrize("text", [ID, f"https://huggingface.co/{ID}"])
def test_an_id_given_as_a_path_gets_a_hint(hub, text):
    assert refusal("check", text).endswith(f"write {ADDRESS}")
    assert not hub.requests


def test_a_push_in_the_middle_changes_nothing_and_the_next_pull_takes_only_the_difference(hub):
    first = hub.publish(ID, embedder())
    hub.fail("GET", "config.json", lambda _: hub.publish(ID, embedder(seed=1)) and None)

    folder = pull()
    hub.sent.clear()
    second = pull()

    assert (folder.name, second.name) == (first, hub.refs[ID, "main"]) and folder != second
    assert (folder / "2_Dense" / WEIGHTS).read_bytes() == embedder()[f"2_Dense/{WEIGHTS}"]
    assert hub.sent == [f"2_Dense/{WEIGHTS}"]
    assert str(second) in offline("check", ADDRESS).stderr


def test_a_renamed_repository_is_followed_with_the_token(hub, monkeypatch):
    commit = hub.publish("acme/new", embedder())
    hub.moves[ID], hub.guards["acme/new"] = "acme/new", (TOKEN, "RepoNotFound")
    monkeypatch.setenv("HF_TOKEN", TOKEN)

    assert pull().name == commit


def test_it_pulls_what_a_config_names_and_goes_on_after_a_failure(hub, tmp_path):
    commits = [hub.publish(name, plain(1)) for name in (ID, "acme/other")]
    config = tmp_path / "batchd.conf"
    config.write_text(
        f"[server]\nmodels = hf://acme/none\nmodels = local\nmodels = {ADDRESS}\n[model m]\npath = hf://acme/other\n"
    )

    result = run_batchd("pull", "-c", config)

    assert (result.returncode, re.findall(r"snapshots/(\w+)\n", result.stdout)) == (1, commits)
    assert re.findall("error: (.*?): ", result.stderr) == ["hf://acme/none"]


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, "home/.cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": ""}, "home/x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "home/h/hub"),
        ({"HF_HOME": "~/h", "HUGGINGFACE_HUB_CACHE": "~/old"}, "home/old"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/a b"}, "home/a b"),
    ],
)
def test_the_cache_is_where_huggingface_hub_has_it(hub, monkeypatch, tmp_path, variables, place):
    hub.publish(ID, plain(1))
    monkeypatch.delenv("HF_HUB_CACHE")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert pull().parents[2] == tmp_path / place


@pytest.mark.parametrize("storage", ["127.0.0.1", "localhost"])
def test_the_token_goes_to_the_hub_alone_and_is_never_shown(hub, monkeypatch, tmp_path, storage):
    hub.publish(ID, embedder())
    hub.guards[ID] = (TOKEN, "GatedRepo")
    hub.storage_url = hub.storage_url.replace("127.0.0.1", storage)
    monkeypatch.setenv("HF_TOKEN", f" {TOKEN}\n")

    result = run_batchd("check", ADDRESS, "--set", "server.log_level=debug")

    assert result.returncode == 0 and TOKEN not in result.stderr, result.stderr
    seen = {(each.url.startswith(hub.url + "/"), "authorization" in each.headers) for each in hub.requests}
    assert seen == {(True, True), (False, False)}
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_the_token_file_counts_unless_a_variable_overrides_it(hub, tmp_path):
    hub.publish(ID, plain(1))
    hub.guards[ID] = (TOKEN, "RepoNotFound")
    write_folder(tmp_path, {"home/.cache/huggingface/token": f"\ufeff{TOKEN}\r\n".encode(), "other": b"hf_x"})

    pull()

    for setting in ("HF_TOKEN=hf_x", f"HF_TOKEN_PATH={tmp_path}/other", "HF_HUB_DISABLE_IMPLICIT_TOKEN=yes"):
        assert "if it is private" in refusal(prefix=["env", setting])


@pytest.mark.parametrize(
    "setting",
    [
        f"HF_TOKEN={TOKEN}\nX-Other: 1",
        "HF_ENDPOINT=file:///tmp",
        "HF_ENDPOINT=hub",
        "HF_HUB_ETAG_TIMEOUT=soon",
    ],
)
def test_a_bad_variable_is_named(hub, setting):
    assert f"{setting.split('=')[0]}: expected" in refusal(prefix=["env", setting])
    assert not hub.requests


def test_a_password_in_the_endpoint_is_not_shown(hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("//", f"//me:{TOKEN}@") + "/")

    assert f": {hub.url.removeprefix('http://')} has no such repository" in refusal()


@pytest.mark.parametrize("hub", ["mirror"], indirect=True)
def test_it_goes_through_a_proxy_unless_told_not_to(hub, monkeypatch):
    with MockHub(mirror=True) as proxy:
        commits = proxy.publish(ID, plain(1)), hub.publish(ID, plain(2))
        monkeypatch.setenv("http_proxy", proxy.url)

        assert pull().name == commits[0]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert pull().name == commits[1]


def test_it_checks_certificates_and_never_leaves_tls(hub, monkeypatch, tmp_path):
    authority = issue(tmp_path, "authority")
    identity = issue(tmp_path, "hub", authority)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.certificate, identity.key)
    with MockHub(tls=context) as secure:
        secure.publish(ID, plain(1))
        monkeypatch.setenv("HF_ENDPOINT", secure.url)

        assert "set SSL_CERT_FILE" in refusal()
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            result = run_batchd("pull", ADDRESS, prefix=["env", f"{name}={authority.certificate}"])
            assert result.returncode == 0, result.stderr

        secure.publish(ID, plain(2))
        secure.storage_url = hub.storage_url
        assert "cannot get model.onnx" in refusal(prefix=["env", f"SSL_CERT_FILE={authority.certificate}"])
        assert not hub.requests


def test_a_terminal_gets_a_bar_and_a_log_gets_plain_lines(hub, monkeypatch):
    hub.publish(ID, large(2))
    hub.publish("acme/other", large(3))
    monkeypatch.setenv("TERM", "xterm")
    rest = hub.pause("model.onnx", 1_000_000)
    screen, terminal = pty.openpty()
    shown = b""

    with subprocess.Popen([BATCHD, "pull", ADDRESS], stdout=subprocess.DEVNULL, stderr=terminal) as process:
        os.close(terminal)
        while b" 50% [" + b"#" * 12 + b" " * 12 + b"] 1.0 MB of 2.0 MB, " not in shown:
            shown += os.read(screen, 4096)
        rest.set()
        while b"fetched 2.0 MB" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    logged = run_batchd("pull", "hf://acme/other").stderr

    assert process.returncode == 0
    assert b" left\r\n\x1b[A\r\x1b[Kinfo: hf://acme/tiny: fetched" in shown
    assert re.fullmatch(
        r"info: \S+ downloading model.onnx, 3.0 MB\ninfo: \S+ fetched 3.0 MB [\w ]+\n", logged
    )
