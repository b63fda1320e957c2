import pytest
from onnx_frontend.models import ENGINES


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param
