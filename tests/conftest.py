import signal

import pytest

from cylogit import _kernels

# A shell's background job starts with SIGINT ignored, and the tests of Ctrl-C would then wait for whole fits.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=_kernels.AVAILABLE_BUILDS)
def build(request):
    """The name of each build that this CPU can run, for `_kernels.load(module, build)`."""
    return request.param
