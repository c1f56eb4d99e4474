"""The arrays of an NPZ or HDF5 log as a table with a row for each step."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.config.limits import MAX_ARRAY_BYTES, MAX_SHEET_CELLS, LimitError, mebibytes
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.arrays import Array, dotted
from wildworld_assets.sources.logs.engine_log import MAX_TICKS
from wildworld_assets.wording import bare, counted, some_of

MOST_EXTRA_CELLS = 1024
"""A wider row is a picture, a depth map or a sound, and no state."""
SETTINGS = ("fps", "action_names")
"""Arrays that say how to read the others. `wildworld init` copies them into the description."""


@dataclass(frozen=True)
class LogTable:
    rows: pl.DataFrame
    steps: int | None = None
    """Given if the last row is no step, and only holds what was observed with the last picture."""
    notes: list[str] = field(default_factory=list)
    """Warnings of what is not in the rows."""


def _texts(values: NDArray[Any], where: str) -> list[str]:
    try:
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values.tolist()]
    except UnicodeDecodeError as error:
        raise CaptureError(f"{where} holds bytes that are not UTF-8 text. Save numbers or text.") from error


def _series(title: str, values: NDArray[Any], where: str) -> Iterator[pl.Series]:
    """Each row's numbers become one flat list. Each field of a record becomes a column."""
    if values.dtype.names:
        for name in values.dtype.names:
            yield from _series(f"{title}.{name}", values[name], where)
        return
    flat, kind = values.ravel(), values.dtype.kind
    if kind == "O" and len(flat) and isinstance(flat[0], np.ndarray):
        cells = pa.array(list(flat))
    elif kind in "OSU":
        cells = pa.array(_texts(flat, where), pa.large_string())
    elif kind == "M":
        cells = pa.array(flat.astype("datetime64[us]"))
    elif kind == "m":
        cells = pa.array(flat / np.timedelta64(1, "ms"))
    elif kind == "f":
        cells = pa.array(flat.astype(np.float32 if flat.itemsize <= 4 else np.float64, copy=False))
    elif kind in "biu":
        cells = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False))
    else:
        raise CaptureError(f"{where} holds {values.dtype} values. Save real numbers or text.")
    if values.ndim > 1:
        cells = pa.FixedSizeListArray.from_arrays(cells, len(flat) // len(values))
    yield pl.Series(title, cells)


def array_values(array: Array) -> list[Any]:
    """Of a small array, such as one of SETTINGS."""
    return next(_series(array.name, array.read().ravel(), array.where)).to_list()


def _spelling(array: Array, named: Collection[str]) -> str | None:
    """The first of `named` that means this array, or a part of it."""
    own = bare(dotted(array.name))
    return next((path for path in named if f"{bare(dotted(path))}.".startswith(f"{own}.")), None)


def _title(array: Array, named: Collection[str]) -> str:
    return array.name if "/" in (_spelling(array, named) or "") else dotted(array.name)


def _step_count(arrays: Collection[Array], of_steps: Collection[str], pictures: int | None, file: str) -> int:
    """The length of the arrays that hold steps. Without any, that of the pictures or of most arrays."""
    lengths = {array.name: array.shape[0] for array in arrays if array.shape and _spelling(array, of_steps)}
    if len(set(lengths.values())) > 1:
        (short, fewest), *_, (long, most) = sorted(lengths.items(), key=lambda entry: entry[1])
        raise CaptureError(
            f"{file} has {counted(fewest, 'row')} of {short}, but {most:,} of {long}. Give each a row for every "
            "step, or correct fields."
        )
    if lengths:
        return next(iter(lengths.values()))
    counts = Counter(array.shape[0] for array in arrays if array.shape)
    if pictures is not None and pictures in counts:
        return pictures
    return max(counts, key=lambda rows: (counts[rows], rows), default=0)


def _check_size(arrays: Collection[Array], rows: int, file: str) -> None:
    if rows > MAX_TICKS:
        raise LimitError(file, f"{MAX_TICKS:,} ticks")
    if sum(rows * array.row_cells for array in arrays) > MAX_SHEET_CELLS:
        raise LimitError(file, f"{MAX_SHEET_CELLS:,} cells")
    if sum(rows * array.row_cells * array.dtype.itemsize for array in arrays) > MAX_ARRAY_BYTES:
        raise LimitError(f"{file}, unpacked,", mebibytes(MAX_ARRAY_BYTES))


def _why_not_kept(array: Array, lengths: Collection[int]) -> str | None:
    if array.fault:
        return array.fault.partition(". ")[0]
    if array.shape and array.shape[0] not in lengths:
        return f"has {counted(array.shape[0], 'row')}"
    if not 0 < array.row_cells <= MOST_EXTRA_CELLS or array.holds_encoded_pictures:
        return "holds pictures, or the like" if array.row_cells else "is empty"
    return None


def left_out_note(file: str, reasons: Mapping[str, str]) -> list[str]:
    """A warning that names each column of `file` that is not kept, with its reason. Empty if there is none."""
    words = [f"{name} ({why})" for name, why in reasons.items()]
    return [f"{file} holds more than a log can keep, so these are left out: {some_of(words, 8)}."] * bool(
        words
    )


def array_table(
    arrays: Collection[Array],
    file: str,
    *,
    named: Collection[str] = (),
    of_steps: Collection[str] = (),
    pictures: int | None = None,
    has_actions: bool = False,
) -> LogTable:
    """Reads the arrays, once their declared sizes are known to be within the limits.

    `named` are the columns that `fields` reads, and `of_steps` those of its actions, rewards and episodes.
    `pictures` is the number of frames, where each has a row. With actions, an array of
    observations may have a row for the picture after the last step. A single value becomes a constant column.
    """
    arrays = [array for array in arrays if array.name not in SETTINGS or _spelling(array, named)]
    for array in arrays:
        if _spelling(array, named):
            array.check()
    steps = _step_count(arrays, of_steps, pictures, file)
    lengths = {steps, steps + 1} if has_actions and pictures == steps + 1 else {steps}
    reasons = {array.name: why for array in arrays if (why := _why_not_kept(array, lengths))}
    for array in arrays:
        if array.name in reasons and _spelling(array, named):
            if array.shape and array.shape[0] not in lengths:
                raise CaptureError(
                    f"{array.where} {reasons[array.name]}, but the log has {steps:,}. Give it a row for every "
                    "step, or correct fields."
                )
            del reasons[array.name]
    kept = [array for array in arrays if array.name not in reasons]
    rows = max([steps, *(array.shape[0] for array in kept if array.shape)])
    _check_size(kept, rows, file)
    columns: dict[str, pl.Series] = {}
    for array in kept if steps else ():
        for column in _series(_title(array, named), array.read(), array.where):
            if column.name in columns:
                raise CaptureError(f"{file} has two arrays named {column.name}. Rename one.")
            if not array.shape:
                column = column.new_from_index(0, rows)
            elif len(array.shape) > 2 and _spelling(array, named) and not array.dtype.names:
                column = column.reshape(array.shape)
            columns[column.name] = column.extend_constant(None, 1) if len(column) < rows else column
    return LogTable(pl.DataFrame(columns), steps if rows > steps else None, left_out_note(file, reasons))
