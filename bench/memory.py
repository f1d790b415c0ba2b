"""Memory and time of large fits, each in a process of its own: python -m bench.memory [--folder FOLDER] (Linux)"""

import argparse
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

import cylogit
from bench.timing import markdown_table, milliseconds

MB = 1e6
STEP = 500_000  # values that are made or read at once
LASSO = {"C": 1e-3, "l1_ratio": 1.0}


def status(field: str) -> int:
    """A size in bytes, from the kernel's account of this process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(f"{field}:")).split()[1])


def peak_rise(call: Callable[[], object]) -> int:
    """How many bytes the peak of resident memory rises above its present level during a call."""
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    call()
    return status("VmHWM") - before


def blocks(X: Any) -> list[slice]:
    return [slice(start, start + STEP // X.shape[1]) for start in range(0, len(X), STEP // X.shape[1])]


def fill(X: Any, one_hot: bool = False) -> Any:
    """Write random rows into X, a few at a time, and return their labels."""
    rng, y = np.random.default_rng(0), np.empty(len(X), np.int8)
    coef = rng.normal(size=X.shape[1]) / (1 if one_hot else np.sqrt(X.shape[1]))
    for block in blocks(X):
        rows = X[block]
        values = rng.random(rows.shape, np.float32)
        rows[:] = values < 0.03 if one_hot else np.rint(8 * values - 4) if X.dtype.kind == "i" else 6 * values - 3
        y[block] = np.einsum("ij,j", rows, coef) + rng.logistic(size=len(rows)) > 0
    return y


def objective(model: Any, X: Any, y: Any) -> float:
    loss = sum(model.log_loss(X[rows], y[rows]) * len(y[rows]) for rows in blocks(X))
    return model.C * loss + model.l1_ratio * abs(model.coef_).sum() + (1 - model.l1_ratio) / 2 * (model.coef_**2).sum()


def in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def extra_memory(shape: tuple[int, int], options: dict[str, Any], one_hot: bool = False) -> tuple[int, float]:
    """The rise in peak resident memory during a fit, in bytes, and the least seconds of three fits."""
    X = np.empty(shape)
    y, seconds = fill(X, one_hot), []

    def fit_thrice() -> None:
        for _ in range(3):
            start = perf_counter()
            cylogit.LogisticRegression(**options).fit(X, y)
            seconds.append(perf_counter() - start)

    return peak_rise(fit_thrice), min(seconds)


def fit_file(path: Path, limit: int | None, options: dict[str, Any]) -> tuple[float, float]:
    """The objective and the seconds of a fit to a mapped file under that RLIMIT_DATA; for None, to the loaded file."""
    if limit and status("VmData") > limit:
        raise MemoryError("The process is over the limit before the fit starts.")
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (limit or hard, hard))
    X, y = np.load(path, "r" if limit else None), np.load(path.with_name("y.npy"))
    start = perf_counter()
    model = cylogit.LogisticRegression(**options, n_jobs=2).fit(X, y)
    seconds = perf_counter() - start
    return objective(model, X, y), seconds


def write_file(folder: Path, shape: tuple[int, int], dtype: str, one_hot: bool = False) -> Path:
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", dtype, shape)
    np.save(folder / "y.npy", fill(X, one_hot))
    return folder / "X.npy"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.memory", description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to write a temporary file of 2 GB")
    folder, rows = parser.parse_args().folder, []
    cases = [(n, "ridge", {}, False) for n in (1_000_000, 2_000_000, 5_000_000, 10_000_000)]
    for n, name, options, one_hot in [*cases, (2_000_000, "lasso", LASSO, False), (2_000_000, "indicators", {}, True)]:
        extra, seconds = in_new_process(extra_memory, (n, 60), options, one_hot)
        shares = f"{extra / (n * 480):.1%}", f"{extra / n:.0f}", milliseconds(seconds), f"{1e9 * seconds / n:.0f}"
        rows.append([name, f"{n:,} x 60", f"{extra / MB:.0f}", *shares])
    header = ["fit", "float64 X", "extra MB", "of X", "bytes a row", "ms", "ns a row"]
    print(markdown_table(header, rows, 2), end="\n\n", flush=True)

    rows = []
    with TemporaryDirectory(dir=folder) as temporary:
        path = write_file(Path(temporary), (4_200_000, 60), "float64")
        limit = path.stat().st_size // 5
        for name, options in (("ridge", {}), ("lasso", LASSO)):
            (least, in_memory), (found, mapped) = (in_new_process(fit_file, path, x, options) for x in (None, limit))
            sizes = f"{5 * limit / MB:,.0f}", f"{limit / MB:.0f}"
            rows.append([name, *sizes, f"{found / least - 1:.0e}", milliseconds(mapped), milliseconds(in_memory)])
    print(markdown_table(["fit", "file MB", "RLIMIT_DATA MB", "excess", "mapped ms", "in memory ms"], rows, 1))


if __name__ == "__main__":
    main()
