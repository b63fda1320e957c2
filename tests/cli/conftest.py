import shlex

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

    def run(line, fails=False):
        with pytest.raises(SystemExit) as exit:
            main(shlex.split(line))
        out, err = capsys.readouterr()
        assert bool(exit.value.code) == fails, err
        assert err.startswith("error: ") if fails else not err
        return err if fails else out

    return run
