"""Python values to JSON and back. An object {"type": ...} stands for what JSON lacks; arrays go to a byte string."""

import datetime
import decimal
import math
import re
from collections.abc import Callable
from typing import Any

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
_PLAIN_DTYPE = re.compile(r"[<|][biufSUMm][1-9]\d*(\[\w+\])?")
_SMALLEST_SPARSE = 256  # items


class UnstorableError(TypeError):
    """A value has no form in the file."""


def _position_type(size: int) -> str:
    return "<u4" if size < 2**32 else "<u8"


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
        if not _PLAIN_DTYPE.fullmatch(flat.dtype.str):
            raise UnstorableError(f"an array of type {array.dtype}")
        record = {"type": "array", "dtype": flat.dtype.str, "shape": shape, "start": self.n_bytes}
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

    def __init__(self, array_bytes: bytes) -> None:
        self._bytes = array_bytes
        self._unread = len(array_bytes)
        self._spans: list[tuple[int, int]] = []

    def check_all_read(self) -> None:
        """The arrays must cover the bytes, with no gap and no overlap."""
        spans = sorted(self._spans)
        if [start for start, _ in spans] + [len(self._bytes)] != [0] + [end for _, end in spans]:
            raise ValueError("the arrays do not line up with their bytes")

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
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
        shape, start = record["shape"], record["start"]
        if not _PLAIN_DTYPE.fullmatch(record["dtype"]) or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("an array's type or shape is not valid")
        dtype, size = np.dtype(record["dtype"]), math.prod(shape)
        if "nonzeros" not in record:
            return self._take(dtype, size, start).astype(dtype.newbyteorder("=")).reshape(shape)
        positions = self._take(np.dtype(_position_type(size)), record["nonzeros"] + 1, start)
        if positions[-1] != size or dtype.itemsize > 8:  # the size is stated twice, so no one fault can inflate it
            raise ValueError("a sparse array's shape does not match its data")
        flat = np.zeros(size, dtype.newbyteorder("="))
        flat[positions[:-1]] = self._take(dtype, record["nonzeros"], start + positions.nbytes)
        return flat.reshape(shape)

    def _take(self, dtype: np.dtype[Any], count: int, start: int) -> NDArray[Any]:
        self._unread -= count * dtype.itemsize
        if count < 0 or self._unread < 0:
            raise ValueError("the arrays need more bytes than the file holds")
        self._spans.append((start, start + count * dtype.itemsize))
        return np.frombuffer(self._bytes, dtype, count, start)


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
