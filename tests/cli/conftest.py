from functools import partial

import commands
import onnx
import pytest
from runtime import models

from nnkiln.cli.main import main


@pytest.fixture
def nnkiln(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with some models. Gives stdout, or stderr if it is to fail."""
    monkeypatch.chdir(tmp_path)
    for name in ("dense", "varying", "accumulator"):
        onnx.save(getattr(models, name)(), f"{name}.onnx")
    return partial(commands.output, main, capture=capsys)
