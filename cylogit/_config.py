"""Which kernels run, and on how many threads."""

import math
import os
from functools import cache
from numbers import Integral
from pathlib import Path

from cylogit import _kernels


@cache
def _cpu_quota() -> float:
    """The cores that the container allows, under cgroup v2 or v1."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in files for word in Path("/sys/fs/cgroup", name).read_text().split())
        except (OSError, ValueError):  # no such controller, or a quota of "max"
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return math.inf


def thread_count(n_jobs: int | None = None) -> int:
    """The threads that `n_jobs` asks for: None or -1 is every core that this process may use, -2 all but one."""
    if n_jobs is not None:
        if not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise ValueError(f"n_jobs must be None or a nonzero integer; got {n_jobs!r}.")
        return min(int(n_jobs), 256) if n_jobs > 0 else max(1, thread_count() + 1 + int(n_jobs))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return int(min(cores, _cpu_quota(), (requested.isdecimal() and int(requested)) or cores))


def show_config() -> dict[str, object]:
    """Say how cylogit runs here.

    Returns
    -------
    dict
        ``build``, the kernels in use; ``available_builds``, those that the environment variable ``CYLOGIT_KERNELS``
        may name; and ``threads``, what ``n_jobs=None`` means.
    """
    return {"build": _kernels.BUILD, "available_builds": list(_kernels.AVAILABLE_BUILDS), "threads": thread_count()}
