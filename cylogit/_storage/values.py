"""Python values to JSON and back. An object {"type": ...} stands for what JSON lacks; arrays go to a byte string."""

import datetime
import decimal
import math
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cylogit._input import Schema

# Values that their own text restores.
_FROM_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_SMALLEST_SPARSE = 256  # items
_PIECE = 1 << 18  # bytes


class UnstorableError(TypeError):
    """A value has no form in the file."""


@lru_cache(maxsize=64)
def _stored_type(name: str) -> np.dtype[Any] | None:
    """The little-endian type of that name, if an array in the file may have it."""
    return np.dtype(name) if re.fullmatch(r"[<|][biufSUMm][1-9]\d*(\[\w+\])?", name) else None


def _position_type(size: int) -> np.dtype[Any]:
    return np.dtype("<u4" if size < 2**32 else "<u8")


class Encoder:
    """Turns values into JSON data, and collects the bytes of their arrays in `pieces`."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.n_bytes = 0

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (list, range):
            return [self.encode(item) for item in value]
        if kind is tuple:
            return {"type": "tuple", "items": self.encode(list(value))}
        if isinstance(value, dict):
            return {"type": "dict", "keys": self.encode(list(value)), "values": self.encode(list(value.values()))}
        if isinstance(value, np.generic):
            return {"type": "scalar", "array": self._array(np.array(value))}
        if isinstance(value, Schema):
            return {"type": "schema", "json": value.to_json()}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        for name, (text_kind, to_text, _) in _FROM_TEXT.items():
            if isinstance(value, text_kind) and not getattr(value, "nanosecond", 0):  # as pandas' Timestamp may have
                return {"type": name, "text": to_text(value)}
        if hasattr(value, "tocsr"):
            return {"type": "csr", "array": self._array(value.toarray())}
        if kind in (np.random.RandomState, np.random.Generator):
            state = value.bit_generator.state if kind is np.random.Generator else value.get_state(legacy=False)
            if state["bit_generator"] in _BIT_GENERATORS:
                return {"type": kind.__name__, "state": self.encode(state)}
        raise UnstorableError(f"an object of type {kind.__name__}")

    def _array(self, array: NDArray[Any]) -> dict[str, Any]:
        shape = list(array.shape)
        if array.dtype.kind in "OT":
            return {
                "type": "objects" if array.dtype == object else "strings",
                "shape": shape,
                "items": self.encode(array.ravel().tolist()),
            }
        flat = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<")).ravel()
        if _stored_type(name := flat.dtype.str) is None:
            raise UnstorableError(f"an array of type {array.dtype}")
        record = {"type": "array", "dtype": name, "shape": shape, "start": self.n_bytes}
        if flat.size >= _SMALLEST_SPARSE and flat.itemsize in (4, 8):
            is_set = flat.view(f"u{flat.itemsize}") != 0  # by bits, so that -0.0 is kept
            if 2 * np.count_nonzero(is_set) < flat.size:
                positions = np.flatnonzero(is_set)
                self._append(np.append(positions, flat.size).astype(_position_type(flat.size)))
                flat = flat[positions]
                record["nonzeros"] = flat.size
        self._append(flat)
        return record

    def _append(self, flat: NDArray[Any]) -> None:
        self.pieces.append(flat.view(np.uint8).data)
        self.n_bytes += flat.nbytes


class Decoder:
    """The inverse of Encoder. It builds nothing but the types named here."""

    def __init__(self, arrays: IO[bytes], n_bytes: int) -> None:
        self._arrays, self._n_bytes, self._position = arrays, n_bytes, 0

    def check_all_read(self) -> None:
        """Reading the last byte is also what makes the archive check its CRC."""
        if self._position != self._n_bytes:
            raise ValueError("the arrays do not cover their bytes")

    def decode(self, value: Any) -> Any:
        if type(value) is not dict:
            return list(map(self.decode, value)) if type(value) is list else value
        match kind := value["type"]:
            case "array":
                return self._array(value)
            case "tuple":
                return tuple(self.decode(value["items"]))
            case "dict":
                return dict(zip(self.decode(value["keys"]), self.decode(value["values"]), strict=True))
            case "scalar":
                return self._array(value["array"])[()]
            case "objects" | "strings":
                items = np.fromiter(self.decode(value["items"]), dtype=object).reshape(value["shape"])
                return items.astype("T") if kind == "strings" and hasattr(np.dtypes, "StringDType") else items
            case "schema":
                return Schema.from_json(value["json"])
            case "csr":
                from scipy.sparse import csr_matrix

                return csr_matrix(self._array(value["array"]))
            case "RandomState" | "Generator":
                return _random_source(kind, self.decode(value["state"]))
        if kind not in _FROM_TEXT:
            raise ValueError(f"unknown type of value {kind!r}")
        return _FROM_TEXT[kind][2](value["text"])

    def _array(self, record: dict[str, Any]) -> NDArray[Any]:
        dtype, shape = _stored_type(record["dtype"]), record["shape"]
        size = math.prod(map(operator.index, shape))
        if dtype is None or record["start"] != self._position:
            raise ValueError("an array's type or start is not valid")
        if "nonzeros" not in record:
            return self._take(dtype, size).reshape(shape)
        positions = self._take(_position_type(size), record["nonzeros"] + 1)
        if positions[-1] != size or dtype.itemsize > 8:  # the size is stated twice, so no one fault can inflate it
            raise ValueError("a sparse array's shape does not match its data")
        values = self._take(dtype, record["nonzeros"])
        flat = np.zeros(size, values.dtype)
        flat[positions[:-1]] = values
        return flat.reshape(shape)

    def _take(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        """The next items, read in pieces that stay in the cache on their way through the CRC."""
        n_bytes = count * dtype.itemsize
        self._position += n_bytes
        if self._position > self._n_bytes:
            raise ValueError("the arrays need more bytes than the file holds")
        memory = np.empty(n_bytes, np.uint8).data
        for start in range(0, n_bytes, _PIECE):
            memory[start : start + _PIECE] = self._arrays.read(min(_PIECE, n_bytes - start))
        items = np.frombuffer(memory, dtype)
        return items if dtype.isnative else items.astype(dtype.newbyteorder())


def _random_source(kind: str, state: dict[str, Any]) -> Any:
    name = state["bit_generator"]
    # NumPy indexes its buffers by these positions without a check.
    if name not in _BIT_GENERATORS or not 0 <= state["state"].get("pos", 0) <= 624 or state.get("buffer_pos", 0) < 0:
        raise ValueError("a random generator's state is not valid")
    bits = getattr(np.random, name)(0)
    if kind == "Generator":
        bits.state = state
        return np.random.Generator(bits)
    source = np.random.RandomState(bits)
    source.set_state(state)
    return source
