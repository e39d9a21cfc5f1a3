"""The Debian packages, unpacked into a folder."""

import json
import re
import shutil
import subprocess

import pytest

from tools.harness import ROOT, Server, run_batchd


def output_of(*command):
    return subprocess.check_output(command, text=True)


@pytest.fixture(scope="module")
def tree(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    output_of("dpkg-deb", "--extract", deb, folder)
    return folder


@pytest.fixture
def use_package(tree, monkeypatch):
    """After a call, the harness runs the packaged program, outside the checkout."""

    def switch():
        monkeypatch.setattr("tools.harness.server.BATCHD", tree / "usr/bin/batchd")
        monkeypatch.chdir(tree)

    return switch


def test_lintian_has_no_warning(deb):
    output_of("lintian", "--fail-on=error,warning", deb, *ROOT.glob("batchd-cuda_*.deb"))


def test_the_package_has_the_programs_version(deb):
    assert run_batchd("--version").stdout == "batchd " + output_of("dpkg-deb", "--field", deb, "Version")


def test_the_program_is_under_3_mb(tree):
    assert (tree / "usr/bin/batchd").stat().st_size < 3_000_000


def test_the_program_is_hardened(tree):
    described = output_of("readelf", "--wide", "--dynamic", "--dyn-syms", tree / "usr/bin/batchd")

    assert {"PIE", "BIND_NOW", "__stack_chk_fail", "__snprintf_chk"} <= set(re.findall(r"\w+", described))


def test_it_depends_on_libcurl_without_linking_it(deb, tree):
    assert {"libcurl4", "ca-certificates"} <= set(
        re.findall(r"[\w-]+", output_of("dpkg-deb", "--field", deb, "Depends"))
    )
    assert "curl" not in output_of("readelf", "--dynamic", tree / "usr/bin/batchd")


def test_only_the_second_package_has_anything_of_cuda(deb, tree):
    relations = output_of("dpkg-deb", "--field", deb, "Depends", "Recommends")
    libraries = output_of("readelf", "--dynamic", tree / "usr/bin/batchd")

    assert "libopenblas" in relations and "libopenblas" in libraries
    assert not re.search("cuda|cublas|nvidia", relations + libraries)
    assert not list(tree.rglob("*.so"))
    for second in ROOT.glob("batchd-cuda_*.deb"):
        files = output_of("dpkg-deb", "--contents", second)
        assert "/batchd/libbatchd-cuda.so" in files and "/batchd.service.d/gpu.conf" in files


def test_the_changelog_lies_where_the_readme_links_to_it(tree):
    assert (tree / "usr/share/doc/batchd/CHANGELOG.md").read_text() == (ROOT / "CHANGELOG.md").read_text()


def test_its_config_serves_the_example_from_the_models_folder(tree, use_package, tmp_path):
    examples = tree / "usr/share/doc/batchd/examples"
    shutil.copy(examples / "digits.onnx", tree / "var/lib/batchd/models")
    config = (tree / "etc/batchd/batchd.conf").read_text()
    (tmp_path / "batchd.conf").write_text(config.replace("= /var/", f"= {tree}/var/"))
    use_package()

    with Server(None, arguments=["-c", tmp_path / "batchd.conf"]) as server:
        reply = server.client.post("/v2/models/digits/infer", (examples / "seven.json").read_bytes())

    assert reply.outputs()["label"] == [7]


def test_debians_compiler_flags_change_no_bit_of_an_answer(use_package):
    models = sorted((ROOT / "tests/e2e/support/exports").glob("*.onnx"))
    requests = [run_batchd("inspect", "--request", model).stdout for model in models]

    def answers():
        # A float is printed with enough digits to read back exactly.
        return [run_batchd("run", m, "-", stdin=r).stdout for m, r in zip(models, requests, strict=True)]

    expected = answers()
    use_package()

    assert answers() == expected
    assert sum("outputs" in json.loads(answer or "{}") for answer in expected) > 0.9 * len(models) > 0
