"""Draw a race's ratios: `python -m bench.race.chart results.json chart.svg`."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.race.report import Row

WIN, LOSS, INK = "#2a6fb0", "#c8553d", "#444444"
TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]


def draw_group(axes: Axes, group: str, rows: list[Row]) -> None:
    """Draw one bar for each problem, from a ratio of 1; a problem with no ratio says why."""
    rows = sorted(rows, key=lambda row: -row.get("ratio", 0))
    for place, row in enumerate(rows):
        ratio = row.get("ratio", 1.0)
        axes.barh(place, ratio - 1, left=1, height=0.7, color=WIN if ratio >= 1 else LOSS)
        label = f"{ratio:.1f}x  {row['peer']}" if "ratio" in row else row["note"]
        axes.annotate(
            label,
            (max(ratio, 1), place),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            fontsize=8,
            color=INK,
        )
    ratios = [row["ratio"] for row in rows if "ratio" in row]
    mean = f": geometric mean {geometric_mean(ratios):.1f}x" if ratios else ""
    axes.set_title(f"{group.capitalize()} problems{mean}", loc="left", fontsize=11)
    axes.tick_params(axis="x", labelsize=8)
    axes.set_yticks(range(len(rows)), [row["problem"] for row in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def draw(rows: list[Row], quick: bool) -> Figure:
    """Return a figure with one panel for each group of problems."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row["group"], []).append(row)
    height = 1.2 + 0.22 * max(map(len, groups.values()))
    figure = Figure(figsize=(6.2 * len(groups), height), layout="constrained")
    ratios = [1.0, *(row["ratio"] for row in rows if "ratio" in row)]
    low, high = min(ratios), max(ratios)
    panels = figure.subplots(1, len(groups), squeeze=False)[0]
    for axes, (group, members) in zip(panels, groups.items(), strict=True):
        draw_group(axes, group, members)
        axes.set_xscale("log")
        axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
        axes.minorticks_off()
        axes.set_xlim(0.95 * low, high * max(2, (high / low) ** 0.6))  # with room for the labels
    source = "stored time" if quick else "time"
    figure.supxlabel(f"The fastest peer's {source} over cylogit's, at equal accuracy", fontsize=10)
    return figure


def main() -> None:
    """Read the results and write the chart."""
    parser = argparse.ArgumentParser(prog="python -m bench.race.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="a file written by the race's --json")
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    with matplotlib.rc_context({"svg.hashsalt": "cylogit"}):  # the same results, the same file
        draw(results["rows"], results["quick"]).savefig(args.chart, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    main()
