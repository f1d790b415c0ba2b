"""Judging the runs on one problem, and finding each peer's best case."""

import logging
import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from bench.peers import PEERS, needs
from bench.race.problem import Problem
from bench.race.track import Run, Setting, Track

log = logging.getLogger(__name__)

ACCURACY = 1e-6  # the relative excess within which a fit counts
LOOSEST = 1000.0
LONGEST_RUN = 40.0  # seconds
COLD_START = 0.15  # seconds allowed on top of a cutoff for the first fit of a process
PATIENCE = 2.0  # seconds; once a peer's cut-off runs add up to this, it gets no further layout
BRIEF, THOROUGH = 0.04, 0.5  # seconds of repeats: in the search, and for the times reported
FINALISTS = 4
CORES = os.cpu_count() or 1


class Heat:
    """The runs on one problem, judged against the least objective that any of them reaches."""

    def __init__(self, track: Track, folder: Path, optimum: list[float] | None = None) -> None:
        self.track, self.folder = track, folder
        self.optimum = np.array(optimum or math.inf)
        self.runs: list[Run] = []

    def run(self, setting: Setting, budget: float = BRIEF, cutoff: float = LONGEST_RUN) -> Run:
        """Run a setting, and lower the optimum if it does better."""
        run = self.track.run(self.folder, setting, cutoff, budget)
        if run.objective:
            self.optimum = np.fmin(self.optimum, run.objective)
        self.runs.append(run)
        log.debug("  %s: %.4g s, excess %.1e %s", setting, run.seconds, self.excess(run), run.error)
        return run

    def excess(self, run: Run) -> float:
        """Return the run's relative excess over the optimum, at the worst point of a path."""
        return float(np.max(run.objective / self.optimum) - 1) if run.objective else math.inf

    def counts(self, run: Run) -> bool:
        """Say whether the run is accurate enough."""
        return self.excess(run) <= ACCURACY

    def ranking(self) -> list[Run]:
        """Return the best run that counts for each peer and thread count, the fastest first."""
        loosest: dict[Setting, Run] = {}
        for run in sorted(self.runs, key=lambda run: -run.setting.tol):
            if run.setting.entrant in PEERS and self.counts(run):
                kept = loosest.setdefault(replace(run.setting, tol=0), replace(run))
                kept.seconds = min(kept.seconds, run.seconds)  # a tighter run is faster only by chance
        best: dict[Setting, Run] = {}
        for run in sorted(loosest.values(), key=lambda run: run.seconds):
            best.setdefault(replace(run.setting, tol=0, layout=""), run)
        return list(best.values())

    @property
    def cutoff(self) -> float:
        """The seconds after which a peer has lost: twice the best time so far."""
        best = min((run.seconds for run in self.ranking()), default=math.inf)
        return min(2 * best + COLD_START, LONGEST_RUN)

    def attempt(self, setting: Setting) -> Run:
        """Run a setting briefly, up to the cutoff."""
        return self.run(setting, cutoff=self.cutoff)

    def tighten(self, run: Run, thorough: bool = False) -> Run:
        """Lower a run's tolerance until it counts, is cut off or stops gaining."""
        peer = PEERS[run.setting.entrant]
        while run.objective and not self.counts(run) and run.setting.tol > 2 * peer.tight:
            before = run
            setting = replace(run.setting, tol=run.setting.tol / (10**0.25 if thorough else 10))
            run = self.run(setting, THOROUGH) if thorough else self.attempt(setting)
            if not thorough and setting.tol < peer.loose * 1e-5 and self.excess(run) > 0.99 * self.excess(before):
                break
        return run

    def loosen(self, run: Run, factor: float, steps: int = 10) -> Run:
        """Raise a run's tolerance for as long as it counts."""
        for _ in range(steps):
            tol = run.setting.tol * factor
            if tol > LOOSEST or not self.counts(looser := self.attempt(replace(run.setting, tol=tol))):
                break
            run = looser
        return run


def starting_points(name: str, problem: Problem, converted: bool) -> list[Setting]:
    """List a peer's layouts of the data's own kind (dense or sparse), or of the other kind."""
    offered = PEERS[name].layouts.split()
    own = [layout for layout in offered if (layout in ("csr", "csc")) == sparse.issparse(problem.X)]
    other = [layout for layout in offered if layout not in own]
    if sparse.issparse(problem.X):
        other = other if problem.density > 0.02 else []
    elif own:
        other = other if problem.density < 0.25 else []
    if not own:
        own, other = other, []
    return [Setting(name, PEERS[name].loose, layout, 1, converted) for layout in (other if converted else own)]


def best_case(heat: Heat, starts: list[Setting]) -> None:
    """Try one peer's tolerances and threads, in each layout.

    Tolerances are searched on one thread. A peer that is cut off there, at twice the best time,
    could not win on two.
    """
    peer, lost = PEERS[starts[0].entrant], 0.0
    tol = peer.loose
    for start in starts:
        run = heat.attempt(replace(start, tol=tol))
        if tol == peer.loose and heat.counts(run):
            run = heat.loosen(run, 10)
        run = heat.tighten(run)
        tol = run.setting.tol
        if run.error:
            log.warning("%s failed: %s", run.setting, run.error)
        if not heat.counts(run):
            lost += heat.cutoff
        elif peer.threaded and run.seconds < heat.cutoff:
            heat.run(replace(run.setting, threads=CORES), cutoff=heat.cutoff + COLD_START)
        if lost > PATIENCE:
            break


def search(heat: Heat, problem: Problem, favourite: str) -> list[Run]:
    """Try every installed peer that can take the problem; return the fastest few."""
    able = [name for name in PEERS if not needs(problem) & set(PEERS[name].lacks.split()) and heat.track.has(name)]
    able.sort(key=lambda name: name != favourite)
    field = [
        starts for converted in (False, True) for name in able if (starts := starting_points(name, problem, converted))
    ]
    for start, *_ in field:  # a first value of the optimum, which cylogit alone must not set
        if not any(run.objective for run in heat.runs if run.setting.entrant in PEERS):
            heat.run(replace(start, tol=10 * PEERS[start.entrant].tight))
    waiting = list(field)
    while waiting:
        assumed = heat.optimum
        best_case(heat, waiting.pop(0))
        if np.any(heat.optimum < assumed * (1 - ACCURACY / 2)):
            waiting = list(field)  # the runs so far were judged too kindly
    for run in contenders(heat.ranking()):
        heat.loosen(heat.loosen(run, 10**0.5, steps=1), 10**0.25, steps=1)
    return retime(heat, contenders(heat.ranking()))


def contenders(ranking: list[Run]) -> list[Run]:
    """Keep the runs that could be the fastest on another day, and the fastest without conversion."""
    close = [run for run in ranking[:FINALISTS] if run.seconds < min(2 * ranking[0].seconds, ranking[0].seconds + 1)]
    return close + [run for run in unconverted(ranking)[:1] if run not in close]


def unconverted(runs: list[Run]) -> list[Run]:
    """Keep the runs on data of the kind that its user holds."""
    return [run for run in runs if not run.setting.converted]


def missing_thread_counts(settings: list[Setting]) -> list[Setting]:
    """Return what is needed for each peer to have run both on one thread and on all."""
    tried = {(s.entrant, s.converted, s.threads) for s in settings}
    return [
        replace(s, threads=threads)
        for s in settings
        for threads in {1, CORES}
        if PEERS[s.entrant].threaded and (s.entrant, s.converted, threads) not in tried
    ]


def retime(heat: Heat, earlier: list[Run]) -> list[Run]:
    """Time earlier runs thoroughly, tightening any that no longer count; the fastest first."""
    runs = []
    for before in earlier:
        run = heat.run(before.setting, THOROUGH, min(3 * before.seconds + 2, LONGEST_RUN))
        if run.seconds > 1.5 * before.seconds:  # it may have been disturbed
            run = min(run, heat.run(before.setting, THOROUGH), key=lambda run: run.seconds)
        runs.append(heat.tighten(run, thorough=True))
    for setting in missing_thread_counts([run.setting for run in runs]):
        runs.append(heat.run(setting, THOROUGH, min(heat.cutoff / 2 + 0.5, LONGEST_RUN)))  # only a win matters
    return sorted(filter(heat.counts, runs), key=lambda run: run.seconds)
