import os
import shlex
import sys
from functools import partial

import onnx
import pytest
from runtime import models

from nnkiln.cli.main import main as nnkiln_main
from nnkiln.nnc.main import main as nnc_main


@pytest.fixture
def command(tmp_path, monkeypatch, capsysbinary):
    """Runs a command in a folder with some models. Gives stdout, or stderr if it is to fail."""
    monkeypatch.chdir(tmp_path)
    for name in ("dense", "varying", "accumulator"):
        onnx.save(getattr(models, name)(), f"{name}.onnx")

    def run(main, line, fails=False):
        with pytest.raises(SystemExit) as exit:
            main(shlex.split(line))
        out, err = (text.decode(errors="surrogateescape") for text in capsysbinary.readouterr())
        assert bool(exit.value.code) == fails, err
        assert err.startswith("error: ") if fails else not err
        return err if fails else out

    return run


@pytest.fixture
def compile(command):
    return lambda line, **expected: command(nnkiln_main, f"compile {line}", **expected)


@pytest.fixture
def nnc(command):
    return partial(command, nnc_main)


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """Lets a shell find the nnkiln and the Python under test."""
    (folder := tmp_path / "bin").mkdir()
    for name, arguments in (("nnkiln", "-m nnkiln"), ("python", "")):
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
