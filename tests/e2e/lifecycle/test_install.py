"""What `meson install` leaves: a program that serves, its man pages, and completion for three shells."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from tools.harness import BATCHD, ROOT, Server, run_batchd

pytestmark = pytest.mark.heavy

DIGITS = ROOT / "examples/digits"
KEYS = [
    (section.lower(), name)
    for section, name in re.findall(
        r'= \{(?:BD_SECTION_)?([A-Z]+)(?:\(|, )"(\w+)"', (ROOT / "src/config/keys.c").read_text()
    )
]


def output_of(*command, **options):
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=120, **options
    ).stdout


def commands():
    return re.findall(r"^  ([a-z]+) ", run_batchd("--help").stdout, re.MULTILINE)


def long_options(text):
    return set(re.findall(r"--[a-z][a-z-]*", text)) - {"--help"}


def options_in_help(command):
    lines = re.findall(r"^ +(?:-., )?--\S+", run_batchd(command, "--help").stdout, re.MULTILINE)
    return long_options(" ".join(lines))


def install(folder):
    output_of("meson", "install", "-C", BATCHD.parent, "--no-rebuild", "--destdir", folder)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Finds a file by its name, wherever the build's prefix has put it."""
    folder = tmp_path_factory.mktemp("installed")
    install(folder)

    def find(pattern):
        (path,) = folder.rglob(pattern)
        return path

    return find


def test_the_units_command_serves_a_model_dropped_into_its_folder(tmp_path, monkeypatch):
    install(tmp_path)
    (unit,) = tmp_path.rglob("batchd.service")
    paths = re.search(r"^ExecStart=/(\S+) serve -c /(\S+)$", unit.read_text(), re.MULTILINE).groups()
    program, config = (tmp_path / path for path in paths)
    models = tmp_path / re.search(r"^models = /(.*)", config.read_text(), re.MULTILINE)[1]
    shutil.copy(DIGITS / "digits.onnx", models / "digits.onnx")
    monkeypatch.setattr("tools.harness.server.BATCHD", program)
    monkeypatch.chdir(tmp_path)

    with Server(models, arguments=["-c", config]) as server:
        reply = server.client.post("/v2/models/digits/infer", (DIGITS / "seven.json").read_bytes())

    assert reply.outputs()["label"] == [7]


def test_installing_again_keeps_an_edited_config(tmp_path):
    install(tmp_path)
    (config,) = tmp_path.rglob("batchd/batchd.conf")
    config.write_text("[server]\nthreads = 3\n")

    install(tmp_path)

    assert config.read_text() == "[server]\nthreads = 3\n"


def rendered(page):
    """Each section's and subsection's text, by its title."""
    environment = os.environ | {"MANWIDTH": "2000", "LC_ALL": "C"}
    text = output_of("man", "--warnings", "-l", page, env=environment, stderr=subprocess.STDOUT)
    assert "warning:" not in text.split("\nNAME")[0]
    return dict(re.findall(r"^ {0,3}(\S.*)\n((?:(?: {4}.*)?\n)*)", text, re.MULTILINE))


def test_the_commands_page_has_the_commands_and_options_of_help(installed):
    page = rendered(installed("batchd.1"))

    described = {
        title.split()[1]: long_options(text)
        for title, text in page.items()
        if re.match("batchd [a-z]", title)
    }

    assert described == {command: options_in_help(command) for command in commands()}


def test_the_configs_page_has_each_key_in_its_section(installed):
    page = rendered(installed("batchd.conf.5"))

    described = [
        (section[1], name)
        for title, text in page.items()
        if (section := re.match(r"SECTION \[(\w+)", title))
        for name in re.findall(r"^ {7}(\w+)\n {11}\S", text, re.MULTILINE)
    ]

    assert sorted(described) == sorted(KEYS)
    assert ("server", "listen") in KEYS
    assert not re.search(r"`|\]\(|\|---", "".join(page.values())), "some Markdown was not converted"


# Each prints what its shell offers for a tab at the end of $LINE, with $SCRIPT loaded.
SHELLS = {
    "bash": (
        "completions/batchd",
        """
        . /usr/share/bash-completion/bash_completion; . "$SCRIPT"
        COMP_LINE=$LINE COMP_POINT=${#LINE}
        read -ra COMP_WORDS <<<"${LINE//=/ = }"
        [[ $LINE != *' ' ]] || COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        compopt() { :; }
        $(complete -p batchd | cut -d' ' -f3) batchd
        printf '%s\\n' "${COMPREPLY[@]}"
        """,
    ),
    "fish": ("batchd.fish", "source $SCRIPT; complete --do-complete $LINE | cut -f1"),
    # zsh completes only in its line editor, so one runs on a terminal, and puts every match on the line.
    "zsh": (
        "_batchd",
        """
        print -r '
            fpath+=${SCRIPT:h}; autoload compinit; compinit -D -u
            all() { _main_complete; compstate[insert]=all }; zle -C all complete-word all
            zle-line-init() { LBUFFER=$LINE; zle all; print -r -- ${BUFFER#${LINE% *}} >offers; exit }
            zle -N zle-line-init' >.zshrc
        zmodload zsh/zpty; zpty editor zsh -d; zpty -r editor >/dev/null; cat offers
        """,
    ),
}


@pytest.fixture(params=SHELLS)
def complete(request, installed, tmp_path):
    script, program = SHELLS[request.param]
    (tmp_path / "model.onnx").touch()
    (tmp_path / "my.conf").touch()
    path = f"{installed('bin/batchd').parent}:{os.environ['PATH']}"

    def offers(line):
        environment = {
            "PATH": path,
            "HOME": tmp_path,
            "TERM": "xterm",
            "SCRIPT": installed(script),
            "LINE": line,
        }
        return set(shlex.split(output_of(request.param, "-c", program, env=environment, cwd=tmp_path)))

    return offers


def test_completion_offers_the_commands_and_each_ones_options(complete):
    assert complete("batchd ") - {"--help", "--version"} == set(commands())
    assert complete("batchd ins") == {"inspect"}
    for command in commands():
        assert complete(f"batchd {command} --") - {"--help"} == options_in_help(command)


def test_completion_offers_the_keys_and_files(complete):
    def keys(line):
        return {offer.removeprefix("--set=").rstrip("=") for offer in complete(line)}

    assert keys("batchd serve --set ") == {
        f"{section}.{name}" for section, name in KEYS if section != "model"
    }
    assert keys("batchd check model.onnx --set=batching.max_") == {
        "batching.max_batch_size",
        "batching.max_delay",
        "batching.max_sequences",
    }
    assert complete("batchd serve mo") == {"model.onnx"}
    assert complete("batchd serve -c my") == {"my.conf"}
