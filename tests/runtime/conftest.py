from functools import partial

import pytest

import nnkiln


@pytest.fixture(params=["c", "interpreter"])
def engine(request):
    """The generic target, since it builds fastest."""
    if request.param == "c":
        return partial(nnkiln.compile, target="generic")
    return nnkiln.interpret
