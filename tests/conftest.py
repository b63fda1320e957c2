import gc
import os
from functools import partial

import commands
import onnx
import pytest
from runtime import models

from nnkiln import api
from nnkiln.cli.main import main

# Before any test module imports onnxruntime.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests' builds out of the user's cache, and the user's builds out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNKILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def nnkiln(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with some models. Gives stdout, or stderr if it is to fail."""
    monkeypatch.chdir(tmp_path)
    for name in ("dense", "varying", "accumulator"):
        onnx.save(getattr(models, name)(), f"{name}.onnx")
    return partial(commands.output, main, capture=capsys)


@pytest.fixture(params=["c", "interpreter"])
def engine(request):
    """The generic target, since it builds fastest."""
    if request.param == "c":
        return partial(api.compile, target="generic")
    return api.interpret


def pytest_collection_finish():
    """The garbage collector would otherwise walk all modules and test cases, again and again."""
    gc.freeze()
    gc.set_threshold(10_000)
