import pytest

from cylogit import _kernels


@pytest.fixture(params=_kernels.AVAILABLE_BUILDS)
def build(request):
    """The name of each build that this CPU can run, for `_kernels.load(module, build)`."""
    return request.param
