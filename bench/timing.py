"""The timer and the ratio table that every benchmark shares."""

from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean
from time import perf_counter
from typing import NamedTuple

SHORTEST_BATCH = 2e-4  # seconds; faster calls are timed in batches, so the clock's cost vanishes


class Comparison(NamedTuple):
    """One task's time for a peer and for cylogit, in seconds."""

    task: str
    peer: str
    peer_seconds: float
    our_seconds: float

    @property
    def ratio(self) -> float:
        """How many times faster cylogit is."""
        return self.peer_seconds / self.our_seconds


def best_time(call: Callable[[], object], budget: float = 0.3, at_least: int = 3) -> float:
    """Return the least seconds for one `call()`, over `budget` seconds and `at_least` runs."""
    best, runs, batch = float("inf"), 0, 1
    deadline = perf_counter() + budget
    while runs < at_least or perf_counter() < deadline:
        start = perf_counter()
        for _ in range(batch):
            call()
        elapsed = perf_counter() - start
        best = min(best, elapsed / batch)
        runs += 1
        if elapsed < SHORTEST_BATCH:
            batch *= 2
    return best


def milliseconds(seconds: float) -> str:
    """Format a time as milliseconds, to at least three significant figures."""
    ms = seconds * 1e3
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    """Lay out a Markdown table; columns after the first `text_columns` align to the right."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * (w - 1) + "-:"[j >= text_columns] for j, w in enumerate(widths)])
    specs = [f"{'<>'[j >= text_columns]}{w}" for j, w in enumerate(widths)]
    return "\n".join("| " + " | ".join(map(format, line, specs)) + " |" for line in lines)


def ratio_table(comparisons: Sequence[Comparison]) -> str:
    """Return a Markdown table of the times and their ratios, with the geometric mean."""
    rows = [
        [
            c.task,
            c.peer,
            milliseconds(c.peer_seconds),
            milliseconds(c.our_seconds),
            f"{c.ratio:.1f}",
        ]
        for c in comparisons
    ]
    rows.append(["geometric mean", "", "", "", f"{geometric_mean(c.ratio for c in comparisons):.1f}"])
    return markdown_table(["task", "peer", "peer ms", "cylogit ms", "ratio"], rows, text_columns=2)
