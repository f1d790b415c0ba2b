"""The compiled kernels. `from cylogit._kernels import exact` gives that module in the best build for this CPU."""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

try:
    runtime = import_module(f"{__name__}.runtime")
except ModuleNotFoundError as error:
    raise ImportError(
        f"The kernels in {__path__[0]} are not compiled. In a clone, run `pip install -e .`, or start Python elsewhere."
    ) from error

# The builds that are installed and that this CPU can run, fastest last.
AVAILABLE_BUILDS = [build for build in runtime.supported_builds() if find_spec(f"{__name__}.{build}.exact")]
BUILD = os.environ.get("CYLOGIT_KERNELS") or AVAILABLE_BUILDS[-1]
if BUILD not in AVAILABLE_BUILDS:
    raise ImportError(f"CYLOGIT_KERNELS is {BUILD!r}, but the builds that run here are {AVAILABLE_BUILDS}.")


def load(name: str, build: str) -> ModuleType:
    """One kernel module in one build."""
    return import_module(f"{__name__}.{build}.{name}")


def __getattr__(name: str) -> ModuleType:
    if name.startswith("_") or find_spec(f"{__name__}.{BUILD}.{name}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = globals()[name] = load(name, BUILD)
    return module
