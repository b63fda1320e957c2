import os

import pytest

# Before any test module imports onnxruntime.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests' builds out of the user's cache, and the user's builds out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNKILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
