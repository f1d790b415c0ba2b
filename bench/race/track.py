"""Running one entrant at one setting, in a process of its own."""

import json
import math
import os
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from bench.peers import ENTRANTS

ROOT = Path(__file__).parents[2]
# Most peers load several thread pools, whose idle threads spin and hold up the busy ones.
# Short spins make them up to twice as fast on two threads. cylogit keeps the defaults.
PEER_ENVIRONMENT = {"OPENBLAS_THREAD_TIMEOUT": "19", "GOMP_SPINCOUNT": "10000"}


@dataclass(frozen=True)
class Setting:
    """An entrant and how it runs. The defaults leave the choice to the entrant."""

    entrant: str
    tol: float = 0.0
    layout: str = ""
    threads: int = 0
    converted: bool = False  # given dense data as sparse, or the reverse, though it reads both

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.entrant} (tol {self.tol:.2g}, {self.layout}, {threads})"


@dataclass
class Run:
    """What came of a setting. A run that failed or was cut off has no objective."""

    setting: Setting
    seconds: float = math.inf
    objective: list[float] = field(default_factory=list)
    error: str = ""


class Track:
    """Keeps one worker process for each package; only one of them works at a time."""

    def __init__(self, interpreters: dict[str, str]) -> None:
        self.interpreters = interpreters  # for packages that live in another environment
        self.versions: dict[str, str | None] = {}  # None for a package that is missing
        self._workers: dict[str, subprocess.Popen[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers.values():
            worker.communicate()

    def has(self, entrant: str) -> bool:
        """Say whether the entrant's package can be imported, starting its worker if so."""
        package = ENTRANTS[entrant].package
        if package not in self._workers:
            python = self.interpreters.get(package, sys.executable)
            worker = self._workers[package] = subprocess.Popen(
                [python, "-m", "bench.race.worker", entrant],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                cwd=ROOT,
                env=os.environ | ({} if entrant == "cylogit" else PEER_ENVIRONMENT),
            )
            assert worker.stdout
            self.versions[package] = json.loads(worker.stdout.readline() or "null")
        return self.versions[package] is not None

    def run(self, folder: Path, setting: Setting, cutoff: float, budget: float) -> Run:
        """Fit the problem in `folder` within `cutoff` seconds; repeat for `budget` seconds."""
        if not self.has(setting.entrant):
            return Run(setting, error="not installed")
        worker = self._workers[ENTRANTS[setting.entrant].package]
        assert worker.stdin and worker.stdout
        request = asdict(setting) | {"folder": str(folder), "cutoff": cutoff, "budget": budget}
        print(json.dumps(request), file=worker.stdin, flush=True)
        return Run(setting, **json.loads(worker.stdout.readline()))
