"""The results of a race, as JSON and as Markdown."""

import math
import os
import platform
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NotRequired, TypedDict

from bench.race.search import ACCURACY, LONGEST_RUN, Heat, unconverted
from bench.race.track import Run
from bench.timing import markdown_table, milliseconds


class Row(TypedDict):
    """One problem's result. What was not measured is absent."""

    problem: str
    group: str
    peer: NotRequired[str]
    setting: NotRequired[str]
    peer_seconds: NotRequired[float]
    our_seconds: NotRequired[float]
    our_excess: NotRequired[float]
    ratio: NotRequired[float]
    note: NotRequired[str]


def make_row(problem: str, group: str, heat: Heat, ours: Run, peers: list[Run]) -> Row:
    """Compare cylogit with the first of `peers`. Only a fit that counts gets a ratio."""
    row = Row(problem=problem, group=group)
    notes = []
    if peers:
        row["peer"], row["setting"] = peers[0].setting.entrant, str(peers[0].setting)
        row["peer_seconds"] = peers[0].seconds
    else:
        notes.append(f"no peer reached the optimum in {LONGEST_RUN:.0f} s")
    if ours.objective:
        row["our_seconds"] = ours.seconds
        if math.isfinite(excess := heat.excess(ours)):
            row["our_excess"] = excess
        if not heat.counts(ours):
            notes.append(f"cylogit is not within {ACCURACY:g} of the optimum")
        elif peers:
            row["ratio"] = peers[0].seconds / ours.seconds
            if peers[0].setting.converted and (plain := unconverted(peers)):
                notes.append(
                    f"the peer's data was converted to {peers[0].setting.layout} off the clock; without that, "
                    f"{plain[0].setting.entrant} is the fastest at {milliseconds(plain[0].seconds)} ms, "
                    f"a ratio of {plain[0].seconds / ours.seconds:.1f}"
                )
    else:
        notes.append(f"cylogit: {ours.error or f'cut off at {LONGEST_RUN:.0f} s'}")
    if notes:
        row["note"] = "; ".join(notes)
    return row


def hardware() -> str:
    """Describe the machine in one line."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    cpu = next(names, platform.machine())
    return f"{cpu}, {os.cpu_count()} cores, {platform.system()}, Python {sys.version.split()[0]}"


def cells(row: Row) -> list[str]:
    """Format a row for the table."""
    return [
        row["problem"],
        row.get("setting", "none"),
        milliseconds(row["peer_seconds"]) if "peer_seconds" in row else "",
        milliseconds(row["our_seconds"]) if "our_seconds" in row else "",
        f"{row['our_excess']:.0e}" if "our_excess" in row else "",
        f"{row['ratio']:.1f}" if "ratio" in row else "",
    ]


def markdown(results: dict[str, Any]) -> str:
    """Return the table, each group's geometric mean, the notes and the conditions."""
    rows: list[Row] = results["rows"]
    table: list[list[str]] = []
    for group in dict.fromkeys(row["group"] for row in rows):
        members = [row for row in rows if row["group"] == group]
        table += map(cells, members)
        if ratios := [row["ratio"] for row in members if "ratio" in row]:
            scope = f"{len(ratios)} of {len(members)} {group} problems"
            table.append(["geometric mean", scope, "", "", "", f"{geometric_mean(ratios):.1f}"])
    header = ["problem", "fastest peer", "peer ms", "cylogit ms", "cylogit excess", "ratio"]
    notes = [f"{row['problem']}: {row['note']}." for row in rows if "note" in row]
    if results["quick"]:
        notes.insert(0, "**Not the same run:** the peers' times are the stored ones.")
    if results["threads"]:
        notes.append(f"cylogit ran with n_jobs={results['threads']}.")
    versions = results["versions"]
    if missing := [package for package, version in versions.items() if version is None]:
        notes.append(f"Skipped, because not installed: {', '.join(missing)}.")
    notes.append(f"Hardware: {results['hardware']}.")
    if installed := [f"{package} {version}" for package, version in versions.items() if version]:
        notes.append(f"Versions: {'; '.join(installed)}.")
    return "\n".join([markdown_table(header, table, 2), "", *(f"- {note}" for note in notes)])
