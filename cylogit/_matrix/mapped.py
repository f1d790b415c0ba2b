"""A memory map may be larger than memory, so what must be copied from it goes to a temporary file."""

from collections.abc import Iterable
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix.forms import Floats

PIECE = 1 << 17  # values


def is_mapped(X: object) -> bool:
    """Whether X is a view of a file."""
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap)


def on_disk(pieces: Iterable[NDArray[Any]], dtype: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """Contiguous pieces, end to end, in a file that lasts as long as the result.

    They are written before they are mapped, so that a full disk is an OSError and not a signal.
    """
    from tempfile import TemporaryFile

    with TemporaryFile() as file:
        for piece in pieces:
            file.write(piece.data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def zeros_on_disk(count: int) -> Floats:
    """A few stay in memory."""
    zeros = np.zeros(min(count, PIECE))
    return zeros if count <= PIECE else on_disk([zeros] * -(-count // PIECE), float, (count,))
