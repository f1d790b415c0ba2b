"""The stored outcome of the search: each problem's optimum and fastest peers."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.race.search import Heat
from bench.race.track import Run, Setting

FILE = Path(__file__).with_name("stored.json")


def read() -> dict[str, Any]:
    """Return each searched problem's record."""
    return dict(json.loads(FILE.read_text())) if FILE.exists() else {}


def finalists(record: dict[str, Any]) -> list[Run]:
    """Return a record's peers with their stored times, the fastest first."""
    return [Run(Setting(**peer["setting"]), peer["seconds"]) for peer in record["peers"]]


def write(name: str, checksum: float, heat: Heat, fastest: list[Run]) -> None:
    """Replace one problem's record; the file has one line for each problem."""
    peers = [{"setting": asdict(run.setting), "seconds": float(f"{run.seconds:.4g}")} for run in fastest]
    optimum = heat.optimum.tolist() if heat.optimum.ndim else None
    records = read() | {name: {"peers": peers, "checksum": checksum, "optimum": optimum}}
    lines = (f"{json.dumps(key)}: {json.dumps(record)}" for key, record in records.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
