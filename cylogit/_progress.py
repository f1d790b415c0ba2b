"""Progress bars, which cost nothing unless asked for."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, Self


class Bar(Protocol):
    """The part of tqdm's interface that fits use."""

    def update(self, n: float = 1) -> object: ...
    def set_postfix(self, *, refresh: bool = True, **figures: Any) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *error: Any) -> None: ...


class _NoBar:
    def update(self, n: float = 1) -> None:
        pass

    def set_postfix(self, *, refresh: bool = True, **figures: Any) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        pass


def progress_bar(verbose: int, title: str, total: int | None = None, unit: str = "fit") -> Bar:
    """A context manager that counts `total` units of work on standard error if `verbose`, and is silent if not.

    Without a total it shows only the time taken. `update(0)` redraws the clock.
    """
    if not verbose:
        return _NoBar()
    from tqdm.auto import tqdm

    layout = "{desc}: {elapsed}{postfix}" if total is None else None
    return tqdm(desc=title, total=total, unit=unit, miniters=0, bar_format=layout)


def ticking(bar: Bar) -> Callable[[], object] | None:
    """The heartbeat that keeps a bar's clock running during one long fit."""
    return None if isinstance(bar, _NoBar) else partial(bar.update, 0)
