import os
import sys
from functools import partial

import commands
import onnx
import pytest
from runtime import models

from nnkiln.cli.main import main as nnkiln_main
from nnkiln.cli.nnc.main import main as nnc_main


@pytest.fixture
def command(tmp_path, monkeypatch, capsysbinary):
    """Runs a command in a folder with some models. Gives stdout, or stderr if it is to fail."""
    monkeypatch.chdir(tmp_path)
    for name in ("dense", "varying", "accumulator"):
        onnx.save(getattr(models, name)(), f"{name}.onnx")
    return partial(commands.output, capture=capsysbinary)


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
