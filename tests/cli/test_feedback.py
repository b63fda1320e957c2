"""What commands say while they work, and when the machine fails them."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from nnkiln import __version__
from nnkiln.cli.main import main

COMMAND = [sys.executable, "-m", "nnkiln"]
RUN = "run dense.onnx --target generic -o out"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def old_outputs(nnkiln, monkeypatch):
    """Whatever the test does, these stay as they are, and nothing is added."""
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(Path("cache").absolute()))
    np.save("x.npy", np.ones((2, 4)))
    nnkiln("compile accumulator.onnx -o out --target generic")
    nnkiln(f"{RUN} --engine interpreter")
    before = contents("out")
    yield
    assert contents("out") == before


def test_version_and_examples(nnkiln):
    assert nnkiln("--version") == f"nnkiln {__version__}\n"
    for command in ("", "compile", "run", "inspect", "verify", "bench", "quantize", "cache"):
        assert f"nnkiln {command}" in nnkiln(f"{command} --help").partition("Example")[2]


def test_quiet_and_verbose(nnkiln, capsys):
    assert not nnkiln("compile dense.onnx -o out --quiet")
    assert not nnkiln("-q compile dense.onnx -o out")
    assert "arena" in nnkiln("inspect dense.onnx -q")
    assert "not both" in nnkiln("inspect dense.onnx -q -v", fails=True)
    with pytest.raises(SystemExit):
        main(["inspect", "dense.onnx", "--json", "--verbose"])
    out, err = capsys.readouterr()
    assert json.loads(out)["macs"] == 24
    assert "importing dense.onnx" in err


def test_progress_is_shown_on_a_terminal(nnkiln):
    ours, theirs = pty.openpty()
    line = [*COMMAND, "inspect", "dense.onnx", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:
            while more := terminal.read(4096):
                shown += more
        assert json.load(process.stdout)["macs"] == 24
    assert b"importing dense.onnx" in shown


def test_the_cache_can_be_seen_and_cleared(nnkiln, monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(Path("cache").absolute()))
    assert json.loads(nnkiln("cache --json"))["builds"] == 0
    np.save("x.npy", np.ones((2, 4)))
    nnkiln(RUN)
    about = json.loads(nnkiln("cache --json"))
    assert about["builds"] == 1
    assert about["bytes"] == sum(len(data or b"") for data in contents("cache").values())
    Path(about["folder"], "notes.txt").write_text("mine")
    assert "removed 1 build" in nnkiln("cache --clear")
    assert [path.name for path in Path(about["folder"]).iterdir()] == ["notes.txt"]
    assert "0 of 2,147,483,648 bytes" in nnkiln("cache")


@pytest.mark.parametrize("name", ["INT", "TERM"])
def test_an_interruption_leaves_nothing_behind(old_outputs, name):
    compiler = Path("compiler").absolute()
    script = f'[ "$1" = --version ] && exit\nkill -{name} $PPID\nexec sleep 400'
    compiler.write_text(f"#!/bin/sh\n{script}\n")
    compiler.chmod(0o755)
    done = subprocess.run(
        [*COMMAND, *RUN.split()],
        env=os.environ | {"CC": str(compiler)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stderr.partition(";")[0]) == (130, "error: interrupted")
    assert not contents("cache/builds")


def test_a_failing_compiler(old_outputs, nnkiln, monkeypatch):
    monkeypatch.setenv("CC", "false")
    assert "the C compiler `false` failed" in nnkiln(RUN, fails=True)


@pytest.mark.parametrize(
    "line", ["compile dense.onnx -o out", "inspect dense.onnx --html out/net.h", RUN]
)
def test_a_full_disk(old_outputs, nnkiln, line):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, hard))
    try:
        error = nnkiln(line, fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert "File too large" in error


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_standard_output_that_is_full():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, "--version"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr == b"error: cannot write to standard output: No space left on device\n"
