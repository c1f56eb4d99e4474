"""A table that holds only steps, times and extras, as `engine_states` with no Python for each row."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.sources.description import STEP_FIELDS, SessionSpec
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.logs.engine_log import MAX_TIME_US
from wildworld_assets.sources.logs.fields import MS_PER_UNIT, is_our_name
from wildworld_assets.sources.logs.state_columns import blank_states
from wildworld_assets.wording import bare

# A window reads the row groups that it reaches into, and each group lengthens the footer that it reads first.
_BATCH_TICKS = 8192
_LARGEST_EXACT_FLOAT = 2**53
_TIME_NAMES = ("timestamp", "timestampms")


def flat_columns(table: pl.DataFrame, prefix: str = "") -> dict[str, pl.Series]:
    """Its columns, with each field of a struct under its dotted path."""
    columns: dict[str, pl.Series] = {}
    for column in table.get_columns():
        if isinstance(column.dtype, pl.Struct):
            columns |= flat_columns(column.struct.unnest(), f"{prefix}{column.name}.")
        else:
            columns[prefix + column.name] = column
    return columns


def title_of(columns: Mapping[str, Any], path: str) -> str | None:
    """The column that a name in `fields` means, in any letter case."""
    return path if path in columns else next((title for title in columns if bare(title) == bare(path)), None)


def find_column(columns: Mapping[str, pl.Series], path: str) -> pl.Series | None:
    """A column, or one place of a column of lists, as `buttons.2` is."""
    if (title := title_of(columns, path)) is not None:
        return columns[title]
    above, _, place = path.rpartition(".")
    lists = find_column(columns, above) if above and place.isdecimal() and len(place) < 10 else None
    if lists is None or not isinstance(lists.dtype, pl.List | pl.Array):
        return None
    lists = lists.arr.to_list() if isinstance(lists.dtype, pl.Array) else lists
    found = lists.list.get(int(place), null_on_oob=True)
    return found if found.count() else None


def _is_plain_number(dtype: Any) -> bool:
    return bool(dtype.is_integer() or dtype.is_float() or dtype in (pl.Boolean, pl.Null))


def _fits_an_extra(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.List | pl.Array):
        return _is_plain_number(column.dtype.inner)
    return _is_plain_number(column.dtype) or column.dtype in (pl.String, pl.Categorical, pl.Enum)


def _entries(name: str, column: pl.Series) -> pl.DataFrame:
    """A column's entries of `extra`, with their rows. As in a line of JSON, text that is a number counts as one."""
    cell, no_text = pl.col("cell"), pl.lit(None, pl.String)
    if isinstance(column.dtype, pl.List | pl.Array):
        finite = pl.when(pl.element().is_finite()).then(pl.element()).otherwise(np.nan)
        value, text = cell.cast(pl.List(pl.Float64)).list.eval(finite), no_text
    else:
        cell = cell if _is_plain_number(column.dtype) else cell.cast(pl.String)
        number = cell.cast(pl.Float64, strict=False)
        is_exact = number.is_finite() & ((number.abs() < _LARGEST_EXACT_FLOAT) | column.dtype.is_float())
        value = pl.when(is_exact).then(pl.concat_list(number))
        text = pl.when(number.is_null() | (number.is_finite() & ~is_exact)).then(cell.cast(pl.String))
    entries = (
        column.to_frame("cell").with_row_index("row").select("row", name=pl.lit(name), value=value, text=text)
    )
    return entries.filter(pl.col("value").is_not_null() | pl.col("text").is_not_null())


def _extras(columns: Mapping[str, pl.Series], rows: slice) -> pa.Array:
    entries = pl.concat(_entries(name, column[rows]) for name, column in columns.items())
    entries = entries.sort("row", maintain_order=True)
    offsets = np.searchsorted(entries["row"].to_numpy(), np.arange(rows.stop - rows.start + 1))
    fields = entries.drop("row").to_struct().rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    return pa.LargeListArray.from_arrays(offsets, fields)


class TableLog:
    """Make one with `table_log`."""

    def __init__(self, name: str, times_us: NDArray[np.int64], extras: Mapping[str, pl.Series]) -> None:
        self._times_us, self._extras = times_us, extras
        self.inputs, self.warnings = InputLog(name), list[str]()
        self.metadata: dict[str, Any] = {"ticks": len(times_us), "torn_lines": 0}

    def batches(self) -> Iterator[pa.Table]:
        for start in range(0, len(self._times_us), _BATCH_TICKS):
            times_us = self._times_us[start : start + _BATCH_TICKS]
            rows = slice(start, start + len(times_us))
            extras = _extras(self._extras, rows) if self._extras else None
            yield blank_states(np.arange(rows.start, rows.stop), times_us, extras)


def _times_us(times: pl.Series, spec: SessionSpec) -> NDArray[np.int64] | None:
    """None unless every row has a time that is a number or a date."""
    if isinstance(times.dtype, pl.Datetime):
        times_us = times.dt.epoch("us").cast(pl.Float64).to_numpy()
    elif times.dtype.is_integer() or times.dtype.is_float():
        times_us = times.cast(pl.Float64).to_numpy() * MS_PER_UNIT[spec.time_unit] * 1000
    else:
        return None
    return np.rint(times_us).astype(np.int64) if (np.abs(times_us) < MAX_TIME_US).all() else None


def table_log(columns: Mapping[str, pl.Series], spec: SessionSpec) -> TableLog | None:
    """None for a table that must be read row by row: it has a camera, entities or inputs, or an odd time or extra."""
    if any(bare(name) not in (*STEP_FIELDS, *_TIME_NAMES) for name in spec.fields):
        return None
    timed = [given for name, given in spec.fields.items() if bare(name) in _TIME_NAMES]
    timed = timed or [title for title in columns if bare(title) in _TIME_NAMES]
    if timed:
        times = find_column(columns, timed[0]) if len(timed) == 1 and isinstance(timed[0], str) else None
        times_us = None if times is None else _times_us(times, spec)
    else:
        ticks = np.arange(len(next(iter(columns.values()))))
        times_us = np.rint(ticks * 1000 / spec.fps * 1000).astype(np.int64) if spec.sync == "index" else None
    if times_us is None:
        return None
    named = [*timed, *(title for field in spec.step_fields for title in spec.step_columns(field))]
    used = {title_of(columns, path) for path in named}
    extras = {title: column for title, column in columns.items() if title not in used}
    if any(is_our_name(title) or not _fits_an_extra(column) for title, column in extras.items()):
        return None
    return TableLog(str(spec.log), times_us, extras)
