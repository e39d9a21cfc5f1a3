"""The cache as a stored format: huggingface_hub and batchd each use what the other has left there."""

import os
import shutil
import subprocess

import pytest
from huggingface_hub import HfApi, scan_cache_dir, try_to_load_from_cache
from huggingface_hub.utils import WeakFileLock

from support.fetching import (
    ADDRESS,
    ID,
    WEIGHTS,
    clutter,
    embedder,
    offline,
    plain,
    pull,
    repository_folder,
)
from support.repositories import adder, lay_out
from tools.harness import BATCHD, run_batchd
from tools.harness.mock_hub import Answer, checksum


@pytest.fixture
def theirs(hub):
    """Downloads one file with huggingface_hub, or without a name a snapshot."""
    api, cache = HfApi(endpoint=hub.url, token=False), os.environ["HF_HUB_CACHE"]

    def download(file=None, **options):
        if file:
            return api.hf_hub_download(ID, file, cache_dir=cache, **options)
        return api.snapshot_download(ID, cache_dir=cache, **options)

    return download


def test_huggingface_hub_uses_lists_and_deletes_what_batchd_has_pulled(hub, theirs, tmp_path):
    commit = hub.publish(ID, embedder() | clutter())
    folder = pull()
    hub.sent.clear()

    for name in embedder():
        assert theirs(name, local_files_only=True) == theirs(name) == str(folder / name)
    cache = scan_cache_dir(tmp_path / "cache")
    (repository,) = cache.repos

    assert (hub.sent, cache.warnings, repository.repo_id) == ([], [], ID)
    assert (repository.refs["main"].commit_hash, repository.nb_files) == (commit, len(embedder()))
    assert try_to_load_from_cache(ID, "tokenizer.json", tmp_path / "cache") is not None
    assert theirs() == str(folder) and sorted(hub.sent) == sorted(clutter())
    cache.delete_revisions(commit).execute()
    assert "it is not in the cache" in offline("check", ADDRESS).stderr


def test_a_snapshot_of_theirs_serves_without_a_request_and_not_by_its_onnx_file(hub, theirs):
    hub.publish(ID, embedder() | clutter() | {"config.pbtxt": b"?"})
    folder = theirs()
    hub.requests.clear()

    result = run_batchd("check", ADDRESS)

    assert f"loaded from {folder}/{WEIGHTS} " in result.stderr and "warning" not in result.stderr
    assert (result.returncode, hub.requests) == (0, [])


@pytest.mark.parametrize("by_file", [False, True])
@pytest.mark.parametrize("missing", embedder())
def test_a_copy_that_lacks_any_file_is_completed_or_refused(hub, theirs, missing, by_file):
    hub.publish(ID, embedder())
    names = [name for name in embedder() if name != missing]
    if by_file:
        for name in names:
            theirs(name)
    else:
        theirs(allow_patterns=names)
    hub.sent.clear()

    refused, served = offline("check", ADDRESS), run_batchd("check", ADDRESS)

    assert refused.returncode == 1 and "HF_HUB_OFFLINE is set: the copy in the cache lacks" in refused.stderr
    assert (served.returncode, hub.sent) == (0, [missing]), served.stderr


def test_a_copy_that_may_lack_only_minor_files_serves_with_a_warning_until_the_hub_is_asked(hub, theirs):
    hub.publish(ID, embedder())
    for name in embedder():
        theirs(name)
    hub.fail("HEAD", "config.json", lambda _: Answer(503))

    results = [
        offline("check", ADDRESS),
        *(run_batchd("check", ADDRESS) for _ in range(2)),
        offline("check", ADDRESS),
    ]

    assert [result.returncode for result in results] == [0] * 4
    assert ["serves without" in result.stderr for result in results] == [True, True, False, False]
    assert "HTTP 503" in results[1].stderr


def test_their_look_at_a_newer_commit_does_not_take_a_fetched_model_away(hub, theirs):
    hub.publish(ID, embedder())
    before = pull()
    hub.publish(ID, embedder(seed=1))

    theirs("config.json")
    assert f"loaded from {before}/" in offline("check", ADDRESS).stderr
    after = theirs()
    assert f"loaded from {after}/" in offline("check", ADDRESS).stderr


def test_batchd_waits_for_their_lock(hub, tmp_path):
    hub.publish(ID, plain(1))
    name = checksum("model.onnx", adder(1).SerializeToString())
    lock = (
        lay_out(tmp_path / "cache/.locks" / repository_folder().name, {f"{name}.lock": ""}) / f"{name}.lock"
    )

    with WeakFileLock(lock):
        process = subprocess.Popen([BATCHD, "pull", ADDRESS], stderr=subprocess.PIPE, text=True)
        line, sent = process.stderr.readline(), list(hub.sent)
    process.communicate()

    assert "waiting for another download" in line
    assert (sent, process.returncode, hub.sent) == ([], 0, ["model.onnx"])


def test_a_cache_that_was_copied_without_its_links_serves_and_is_not_fetched_again(
    hub, monkeypatch, tmp_path
):
    hub.publish(ID, embedder())
    pull()
    shutil.copytree(tmp_path / "cache", tmp_path / "copy", ignore=shutil.ignore_patterns("blobs"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "copy"))
    hub.sent.clear()

    assert offline("check", ADDRESS).returncode == 0
    assert (pull().is_relative_to(tmp_path / "copy"), hub.sent) == (True, [])


def test_a_cache_as_batchd_0_1_wrote_it_still_serves():
    """Do not add to these names: a model that is cached must start without the network after an upgrade."""
    commit = "c" * 40
    absent = ["config.json", "modules.json", "tokenizer_config.json"]
    files = {f".no_exist/{commit}/{name}": "" for name in absent}
    lay_out(
        repository_folder(), files | {".batchd/refs/main": commit, f"snapshots/{commit}/model.onnx": adder(1)}
    )

    assert offline("check", ADDRESS).returncode == 0
