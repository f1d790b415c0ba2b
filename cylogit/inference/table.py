"""Named columns of figures that print well in a terminal and in a notebook."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from cylogit._matrix import Floats

_MOST_ROWS = 200  # a longer table prints its two ends
_END_ROWS = 10


def _figure(value: float, column: str) -> str:
    if np.isnan(value):
        return "NaN"
    if column == "p":
        return "<1e-300" if value < 1e-300 else f"{value:.1e}" if value < 1e-4 else f"{value:.4f}"
    if column == "z" and abs(value) < 1e6:
        return f"{value:.2f}"
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:.3e}"


def _printable(text: object) -> str:
    """Users' text on one line, with control characters spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


class Table:
    """Rows of figures with labels.

    A column is an attribute or an item, as in ``table.low`` or ``table["low"]``, and ``numpy.asarray(table)`` holds
    all the figures.

    Attributes
    ----------
    labels : dict of lists
        What each row is about, such as its ``term`` and, with several classes, its ``class``.
    columns : dict of arrays
    heading, notes : lists of str
        Lines that print above and below.
    """

    def __init__(
        self,
        labels: Mapping[str, Sequence[Any]],
        columns: Mapping[str, Floats],
        heading: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> None:
        self.labels = dict(labels)
        self.columns = {name: np.array(values).ravel() for name, values in columns.items()}
        self.heading, self.notes = list(heading), list(notes)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __iter__(self) -> Iterator[str]:
        return iter([*self.labels, *self.columns])

    def __getitem__(self, name: str) -> Any:
        return {**self.labels, **self.columns}[name]

    def __getattr__(self, name: str) -> Any:
        if "columns" in vars(self) and (name in self.columns or name in self.labels):
            return self[name]
        raise AttributeError(f"The table has no column {name!r}.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.asarray(np.column_stack(list(self.columns.values())), dtype)

    def to_frame(self, backend: str = "pandas") -> Any:
        """Convert to a data frame.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}
            With pandas the labels are the index; otherwise they are the first columns.
        """
        import narwhals

        frame = narwhals.from_dict({**self.labels, **self.columns}, backend=backend).to_native()  # type: ignore[arg-type]
        return frame.set_index(list(self.labels)) if backend == "pandas" and self.labels else frame

    def _cells(self) -> list[list[str]]:
        """The header and the rows, as text."""
        n_rows = len(self)
        rows = range(n_rows) if n_rows <= _MOST_ROWS else [*range(_END_ROWS), *range(n_rows - _END_ROWS, n_rows)]
        cells = [
            [_printable(labels[row]) for labels in self.labels.values()]
            + [_figure(values[row], name) for name, values in self.columns.items()]
            for row in rows
        ]
        header = list(self)
        if n_rows > _MOST_ROWS:
            cells.insert(_END_ROWS, ["..."] * len(header))
        return [header, *cells]

    def _notes(self) -> list[str]:
        return self.notes + [f"{len(self):,} rows; to_frame() has them all."] * (len(self) > _MOST_ROWS)

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        specs = [f"{'<' if j < len(self.labels) else '>'}{width}" for j, width in enumerate(widths)]
        body = ["  ".join(map(format, row, specs)) for row in cells]
        body.insert(1, "-" * len(body[0]))
        parts = (map(_printable, self.heading), body, map(_printable, self._notes()))
        return "\n\n".join(filter(None, map("\n".join, parts)))

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            sides = ["left"] * len(self.labels) + ["right"] * len(self.columns)
            parts = (f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>' for s, c in zip(sides, cells, strict=True))
            return f"<tr>{''.join(parts)}</tr>"

        def paragraph(lines: list[str]) -> str:
            return f"<p>{'<br>'.join(escape(_printable(line)) for line in lines)}</p>" if lines else ""

        header, *rows = self._cells()
        body = "".join(row(cells, "td") for cells in rows)
        # The classes keep MathJax from reading a pair of dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{paragraph(self.heading)}'
            f"<table><thead>{row(header, 'th')}</thead><tbody>{body}</tbody></table>{paragraph(self._notes())}</div>"
        )
