import dask
import pytest


@pytest.fixture
def one_thread():
    """Dask's quickest scheduler for tiny blocks."""
    with dask.config.set(scheduler="synchronous"):
        yield
