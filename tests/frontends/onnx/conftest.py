import pytest
from frontends.onnx.models import ENGINES


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param
