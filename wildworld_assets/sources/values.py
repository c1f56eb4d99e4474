"""Logged values as Arrow columns. Whatever is absent, null, NaN or of the wrong kind is unknown."""

import json
import math
import struct
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import chain, starmap
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

TIME_UNITS = {"seconds": 1e-3, "microseconds": 1e3, "nanoseconds": 1e6}
"""What a timestamp_ms may be in by mistake, and how many of each make a millisecond."""
UNKNOWN_WORDS = frozenset(
    ["", "nan", "NaN", "NAN", "-nan", "None", "null", "NULL", "NA", "N/A", "n/a", "#N/A", "<NA>"]
)
"""What loggers write for a value that they lack."""
_LARGEST_EXACT_FLOAT = 2**53
_POINT = struct.Struct("3d")
POINT_BYTES = _POINT.size


def as_number(value: Any) -> float:
    """A finite number, or NaN for anything else."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def as_id(value: Any) -> int | None:
    """A whole number, or None for anything else."""
    if type(value) is str:
        with suppress(ValueError):
            value = int(value)
    if type(value) is not int:
        if value is None or not (number := as_number(value)).is_integer():
            return None
        value = int(number)
    # An unsigned 64-bit handle keeps its bits, and so its identity.
    return (value if value < 2**63 else value - 2**64) if -(2**63) <= value < 2**64 else None


def as_text(value: Any) -> str | None:
    """Text, or a list of words joined by commas; None for anything else."""
    if isinstance(value, list):
        value = ",".join(item for item in value if isinstance(item, str)) or "none"
    return value.encode(errors="replace").decode() if isinstance(value, str) else None


def ids(values: Iterable[Any]) -> pa.Array:
    """`as_id` of each value, as a column."""
    values = list(values)
    if set(map(type, values)) <= {int, NoneType}:
        with suppress(OverflowError):
            return pa.array(values, pa.int64())
    return pa.array(list(map(as_id, values)), pa.int64())


def numbers(values: Iterable[Any]) -> pa.Array:
    """`as_number` of each value, as a column with null for unknown."""
    return pa.array(list(map(as_number, values)), pa.float64(), from_pandas=True)


def texts(values: Iterable[Any]) -> pa.Array:
    """`as_text` of each value, as a column."""
    return pa.array(list(map(as_text, values)), pa.large_string())


def _of_size(values: Sequence[Any], size: int) -> Sequence[Any]:
    unknown = [math.nan] * size
    return [value if type(value) is list and len(value) == size else unknown for value in values]


def vectors(values: Sequence[Any], size: int, dtype: type = np.float64) -> pa.Array:
    """A column of `size` numbers a value, with NaN for unknown."""
    values = _of_size(values, size)
    with np.errstate(over="ignore"):
        try:
            flat: Any = np.fromiter(chain.from_iterable(values), dtype, len(values) * size)
        except (TypeError, ValueError, OverflowError):
            flat = np.fromiter(map(as_number, chain.from_iterable(values)), dtype, len(values) * size)
    flat[np.isinf(flat)] = np.nan
    return pa.FixedSizeListArray.from_arrays(flat, size)


def pack_points(values: Sequence[Any]) -> bytes:
    """Three doubles a point, to be joined and given to `points`."""
    try:
        return b"".join(starmap(_POINT.pack, values))
    except (TypeError, struct.error):
        return b"".join(_POINT.pack(*map(as_number, point)) for point in _of_size(values, 3))


def points(packed: bytes) -> pa.Array:
    """In single precision."""
    with np.errstate(over="ignore"):
        flat = np.frombuffer(packed).astype(np.float32)
    flat[np.isinf(flat)] = np.nan
    return pa.FixedSizeListArray.from_arrays(flat, 3)


def nested(items: pa.Array, lengths: Iterable[int]) -> pa.Array:
    """`items` cut into lists of these lengths."""
    return pa.LargeListArray.from_arrays(np.cumsum([0, *lengths], dtype=np.int64), items)


class ExtraFields:
    """Collects the fields that no column declares, one list of entries per row."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._numbers: list[float] = []
        self._number_ends = [0]
        self._texts: dict[int, str] = {}
        self._row_ends = [0]

    def add(self, fields: Mapping[str, Any], declared: Set[str] = frozenset(), prefix: str = "") -> None:
        for name, value in fields.items():
            if name in declared:
                continue
            if type(value) is float or (type(value) is int and abs(value) <= _LARGEST_EXACT_FLOAT):
                if not math.isfinite(value):
                    continue
                self._numbers.append(value)
            elif not self._add_other(prefix + name, value):
                continue
            self._names.append(prefix + name)
            self._number_ends.append(len(self._numbers))

    def _add_other(self, name: str, value: Any) -> bool:
        """Whether the value makes an entry of its own."""
        if isinstance(value, dict):
            self.add(value, prefix=f"{name}.")
            return False
        try:
            found = [_exact_number(item) for item in (value if isinstance(value, list) else [value])]
        except (TypeError, ValueError, OverflowError):
            self._texts[len(self._names)] = (
                str(as_text(value)) if isinstance(value, str) else json.dumps(value)
            )
            return True
        if not isinstance(value, list) and math.isnan(found[0]):
            return False
        self._numbers.extend(found)
        return True

    def end_row(self) -> None:
        self._row_ends.append(len(self._names))

    def column(self) -> pa.Array:
        try:
            names = pa.array(self._names, pa.large_string())
        except UnicodeError:
            names = texts(self._names)
        words: list[str | None] = [None] * len(self._names)
        is_text = np.zeros(len(words), bool)
        for place, text in self._texts.items():
            words[place], is_text[place] = text, True
        values = pa.LargeListArray.from_arrays(
            np.array(self._number_ends), np.array(self._numbers, np.float64), mask=pa.array(is_text)
        )
        entries = pa.StructArray.from_arrays(
            [names, values, pa.array(words, pa.large_string())], ["name", "value", "text"]
        )
        return pa.LargeListArray.from_arrays(np.array(self._row_ends), entries)


def _exact_number(value: Any) -> float:
    """Raises for anything that a float would not hold exactly, so that it is kept as text."""
    number = math.nan if value is None else float(value)
    if not math.isfinite(number):
        return math.nan
    if abs(number) >= _LARGEST_EXACT_FLOAT and not isinstance(value, float):
        raise OverflowError
    return number


def unit_mismatch(ticks_us: float, stamps_us: float) -> str | None:
    """The unit that the log's times seem to be in, going by a stamp from about the same moment."""
    ratio = ticks_us / stamps_us if stamps_us else 0
    return next((unit for unit, per_ms in TIME_UNITS.items() if abs(ratio / per_ms - 1) < 0.2), None)
