"""Reading a log as its description says: JSON lines, CSV, Parquet, NPZ or HDF5."""

import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, BinaryIO

import orjson
import polars as pl
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from wildworld_assets.config.limits import MAX_SHEET_BYTES, MAX_SHEET_CELLS, LimitError, mebibytes
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.arrays import dotted, is_array_file, open_arrays
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.json_text import parse_json
from wildworld_assets.sources.logs.array_log import LogTable, array_table, left_out_note
from wildworld_assets.sources.logs.csv_cells import Sheet, read_sheet
from wildworld_assets.sources.logs.engine_log import MAX_TICKS, EngineLog, text_lines
from wildworld_assets.sources.logs.fields import (
    FieldMap,
    columns_named,
    missing_column,
    states_as_ours,
    value_at,
)
from wildworld_assets.sources.logs.step_log import StepLog
from wildworld_assets.sources.logs.steps import ColumnOf
from wildworld_assets.sources.logs.table_log import TableLog, find_column, flat_columns, table_log
from wildworld_assets.sources.pictures import column_paths, open_pictures, picture_columns
from wildworld_assets.sources.scan import frame_times_us
from wildworld_assets.sources.values import as_text
from wildworld_assets.video.scan import read_header
from wildworld_assets.wording import counted

Row = dict[str, Any]
SHEET_SUFFIXES, PARQUET_SUFFIXES = (".csv", ".tsv"), (".parquet", ".pq")
_ROWS_AT_ONCE = 4096
_MOST_TITLES = 1000
_FIRST_LINES_BYTES = 2**16
_AS_A_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY


def is_table(file: str) -> bool:
    """Whether the log has columns, as all but JSON lines have, by its suffix."""
    return file.lower().endswith((*SHEET_SUFFIXES, *PARQUET_SUFFIXES)) or is_array_file(file)


def _cells(sheet: Sheet, title: str) -> pl.DataFrame:
    """A column of plain numbers is by far the commonest, and the quickest."""
    numbers = sheet.plain_numbers(title)
    return sheet.anything(title) if numbers is None else numbers.to_frame("number")


def _values(cells: pl.DataFrame) -> list[Any]:
    if cells.width == 1:
        return cells.to_series().to_list()
    return [
        text if value is None else value[0] if len(value) == 1 else value for value, text in cells.iter_rows()
    ]


def _sheet_rows(file: BinaryIO, name: str, wanted: Collection[str]) -> Iterator[Row]:
    sheet = read_sheet(file, name, wanted)
    columns = [_cells(sheet, title) for title in sheet.titles]
    for start in range(0, sheet.rows, _ROWS_AT_ONCE):
        values = (_values(cells.slice(start, _ROWS_AT_ONCE)) for cells in columns)
        yield from (dict(zip(sheet.titles, row, strict=True)) for row in zip(*values, strict=True))


def _paths_without(schema: pa.Schema, skipped: Collection[str]) -> list[str]:
    """The dotted paths that give all else, for a skipped column may be a field of another."""
    return [
        path
        for path, kind in column_paths(schema).items()
        if not pa.types.is_struct(kind) and not any(f"{path}.".startswith(f"{other}.") for other in skipped)
    ]


def _parquet_pieces(file: BinaryIO, name: str, skipped: Collection[str] = ()) -> Iterator[pl.DataFrame]:
    try:
        parquet = pq.ParquetFile(file)
        if parquet.metadata.num_rows > MAX_TICKS:
            raise LimitError(name, f"{MAX_TICKS:,} ticks")
        if parquet.metadata.num_rows * parquet.metadata.num_columns > MAX_SHEET_CELLS:
            raise LimitError(name, f"{MAX_SHEET_CELLS:,} cells")
        titles = _paths_without(parquet.schema_arrow, skipped) if skipped else None
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=titles, use_threads=False):
            yield pl.DataFrame(batch).with_columns(
                pl.selectors.decimal().cast(pl.Float64),
                pl.selectors.duration().dt.total_microseconds() / 1000,
            )
    except (pa.ArrowException, OSError, pl.exceptions.PolarsError) as error:
        raise CaptureError(f"{name} is not a whole Parquet file: {error}. Copy or write it again.") from error


def _parquet_rows(file: BinaryIO, name: str) -> Iterator[Row]:
    for piece in _parquet_pieces(file, name):
        yield from piece.iter_rows(named=True)


def read_table(
    file: BinaryIO, name: str, wanted: Collection[str] = (), skipped: Collection[str] = ()
) -> pl.DataFrame:
    """All of a CSV or Parquet log but the columns `skipped`. `wanted` are titles by which to know a header."""
    if not name.lower().endswith(PARQUET_SUFFIXES):
        sheet = read_sheet(file, name, wanted)
        return pl.DataFrame([sheet.column(title) for title in sheet.titles if title not in skipped])
    pieces, size_bytes = [], 0.0
    for piece in _parquet_pieces(file, name, skipped):
        pieces.append(piece)
        if (size_bytes := size_bytes + piece.estimated_size()) > MAX_SHEET_BYTES:
            raise LimitError(f"{name}, unpacked,", mebibytes(MAX_SHEET_BYTES))
    return pl.concat(pieces) if pieces else pl.DataFrame()


def table_rows(file: BinaryIO, name: str, wanted: Collection[str] = ()) -> Iterator[Row]:
    """`wanted` are titles by which to know a sheet's header."""
    return (
        _parquet_rows(file, name)
        if name.lower().endswith(PARQUET_SUFFIXES)
        else _sheet_rows(file, name, wanted)
    )


def is_plain(capture: Capture) -> bool:
    """Whether the log is state.jsonl as our own recorder writes it beside a clock."""
    return not (capture.spec.log_settings or is_table(str(capture.spec.log)))


def picture_size(capture: Capture) -> tuple[int, int]:
    """The RGB picture's height and width, from the video's header or the first picture."""
    rgb = capture.spec.rgb
    if rgb.crop:
        return rgb.crop[3], rgb.crop[2]
    if not rgb.is_video:
        with open_pictures(capture) as pictures:
            height, width, _ = next(iter(pictures)).shape
        return height, width
    with capture.open(rgb.file) as file:
        header = read_header(file, name=rgb.file)
    return header.height, header.width


class DescribedLog(EngineLog):
    def __init__(
        self, file: BinaryIO, capture: Capture, *, is_own_file: bool = True, notes: Sequence[str] = ()
    ) -> None:
        spec, self._is_own_file, self._notes = capture.spec, is_own_file, notes
        self._fields, self._axes = FieldMap(spec, lambda: picture_size(capture)), spec.axes
        super().__init__(file, spec.log or spec.rgb.file, as_ours=None if is_plain(capture) else self._fields)

    @property
    def warnings(self) -> list[str]:
        return [*super().warnings, *self._notes]

    def _torn_warning(self) -> str:
        if self._is_own_file:
            return super()._torn_warning()
        return (
            f"{self._name} gives no time for {counted(self.torn_lines, 'tick')}, from tick "
            f"{self._first_torn_lines[0] - 1:,} on. They match no frame."
        )

    def batches(self) -> Iterator[pa.Table]:
        try:
            yield from (states_as_ours(batch, self._axes) for batch in super().batches())
        except CaptureError:
            # A missing column of times leaves no usable line, and is the better thing to say.
            if self.torn_lines == self.ticks > 0:
                self._fields.check()
            raise
        self._fields.check()


def _as_series(values: list[Any]) -> pl.Series:
    """Values of mixed kinds become text, in which a bad one is then found by its row."""
    try:
        return pl.Series(pa.array(values))
    except (pa.ArrowException, OverflowError, UnicodeError, pl.exceptions.PolarsError):
        texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
        return pl.Series([as_text(text) for text in texts], dtype=pl.String)


def _columns_of_lines(file: BinaryIO, spec: SessionSpec) -> ColumnOf:
    """The steps in a log of JSON lines. A torn line gives nothing."""
    values = {title: list[Any]() for field in spec.step_fields for title in spec.step_columns(field)}
    absent, unseen, titles = object(), set(values), dict[str, None]()
    for count, (number, line) in enumerate(text_lines(file)):
        if count == MAX_TICKS:
            raise LimitError(str(spec.log), f"{MAX_TICKS:,} ticks")
        try:
            row = parse_json(str(as_text(line)), f"line {number} of {spec.log}")
        except ValueError:
            row = None
        if unseen and isinstance(row, dict) and len(titles) < _MOST_TITLES:
            titles |= dict.fromkeys(row)
        for title, column in values.items():
            if (value := value_at(row, title, absent)) is not absent:
                unseen.discard(title)
            column.append(None if value is absent else value)
    if unseen and titles:
        raise missing_column(spec, min(unseen), list(titles))
    return {title: _as_series(column) for title, column in values.items()}.__getitem__


def _regular_steps(file: BinaryIO, spec: SessionSpec) -> pl.DataFrame | None:
    """A long log of steps as a table, if every line is whole and has the first lines' fields and types.

    That is several times as fast as line by line, which reads all others and says what is wrong with them.
    """
    if not (spec.step_fields and _FIRST_LINES_BYTES < file.seek(0, os.SEEK_END) <= MAX_SHEET_BYTES):
        return None
    file.seek(0)
    first_lines = (content := file.read())[: content.rfind(b"\n", 0, _FIRST_LINES_BYTES) + 1]
    rows = content.count(b"\n") + (not content.endswith(b"\n"))
    try:
        # For its limit on nesting.
        parse_json(f"[{b','.join(first_lines.splitlines()).decode()}]", str(spec.log))
        schema = pyarrow.json.read_json(pa.BufferReader(first_lines)).schema
        if rows * len(schema.empty_table().flatten().columns) > MAX_SHEET_CELLS:
            return None
        options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
        table = pl.DataFrame(pyarrow.json.read_json(pa.BufferReader(content), parse_options=options))
    except (ValueError, pa.ArrowException, LimitError):
        return None
    return table if table.height == rows and table_log(flat_columns(table), spec) else None


def _frame_count(capture: Capture) -> int:
    return len(frame_times_us(capture))


def _log_of_lines(file: BinaryIO, capture: Capture, *, is_own_file: bool) -> DescribedLog | StepLog:
    log, spec = DescribedLog(file, capture, is_own_file=is_own_file), capture.spec
    if not spec.step_fields:
        return log
    return StepLog(log, _columns_of_lines(file, spec), spec, partial(_frame_count, capture))


@contextmanager
def _as_lines(rows: Iterable[Row | None], capture: Capture) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as lines:
        for count, row in enumerate(rows):
            if count == MAX_TICKS:
                raise LimitError(str(capture.spec.log), f"{MAX_TICKS:,} ticks")
            if not isinstance(row, dict | None):
                raise capture.kind.fault(f"gave a {type(row).__name__} for a tick, but must give a dict.")
            lines.write(orjson.dumps(row, str, _AS_A_LINE))
        yield lines


@contextmanager
def log_of_rows(rows: Iterable[Row | None], capture: Capture) -> Iterator[DescribedLog | StepLog]:
    """None is a tick of which nothing is known."""
    with _as_lines(rows, capture) as lines:
        yield _log_of_lines(lines, capture, is_own_file=False)


@contextmanager
def log_of_table(
    table: pl.DataFrame,
    capture: Capture,
    *,
    frames: int | None = None,
    steps: int | None = None,
    notes: Sequence[str] = (),
) -> Iterator[DescribedLog | TableLog | StepLog]:
    """A row for each tick, read as the capture's description says. `frames` saves counting those of the video.

    `steps` is given if the last row is no step, but goes with the last picture. `notes` become warnings.
    """
    spec, columns = capture.spec, flat_columns(table)
    if table.height > MAX_TICKS:
        raise LimitError(str(spec.log), f"{MAX_TICKS:,} ticks")
    if table.is_empty() or steps == 0:
        raise CaptureError(f"{spec.log} has no rows. Check that the logger ran.")

    def column_of(path: str) -> pl.Series:
        if (column := find_column(columns, path)) is None:
            raise missing_column(spec, path, list(columns))
        return column[: steps if "action" in spec.step_fields else None]

    with ExitStack() as stack:
        log: DescribedLog | TableLog | None = table_log(columns, spec)
        if log is None:
            lines = stack.enter_context(_as_lines(table.iter_rows(named=True), capture))
            log = DescribedLog(lines, capture, is_own_file=False, notes=notes)
        else:
            log.warnings.extend(notes)
        # Counts that differ are refused by the alignment.
        frames = frames if steps is None else table.height
        count_frames = partial(_frame_count, capture) if frames is None else lambda: frames
        yield StepLog(log, column_of, spec, count_frames) if spec.step_fields else log


def _array_log(file: BinaryIO, name: str, spec: SessionSpec, frames: int | None) -> LogTable:
    shown = dotted(spec.rgb.column or "") if spec.rgb.file == name else None
    with open_arrays(file, name) as arrays:
        return array_table(
            [array for array in arrays.values() if dotted(array.name) != shown],
            name,
            named=list(columns_named(spec)),
            of_steps=[title for field in spec.step_fields for title in spec.step_columns(field)],
            pictures=frames,
            has_actions="action" in spec.step_fields,
        )


def _pictured_log(file: BinaryIO, name: str, spec: SessionSpec) -> LogTable | None:
    """None unless it is Parquet with pictures."""
    shown = [spec.rgb.column] if spec.rgb.column and spec.rgb.file == name else []
    others = [c for c in picture_columns(file, name) if c not in (*shown, *columns_named(spec))]
    if not (shown or others):
        return None
    rows = read_table(file, name, skipped=[*shown, *others])
    return LogTable(rows, notes=left_out_note(name, dict.fromkeys(others, "holds pictures")))


@contextmanager
def log_of_file(capture: Capture, name: str) -> Iterator[DescribedLog | TableLog | StepLog]:
    """Opens the capture's log `name`, in whichever form it is."""
    spec, wanted = capture.spec, list(columns_named(capture.spec))
    frames = _frame_count(capture) if is_array_file(name) and spec.sync == "index" else None
    with capture.open(name) as file, ExitStack() as stack:
        if not is_table(name) and (steps := _regular_steps(file, spec)) is not None:
            yield stack.enter_context(log_of_table(steps, capture))
        elif not is_table(name):
            file.seek(0)
            yield _log_of_lines(file, capture, is_own_file=True)
        elif table := (
            _array_log(file, name, spec, frames) if is_array_file(name) else _pictured_log(file, name, spec)
        ):
            yield stack.enter_context(
                log_of_table(table.rows, capture, frames=frames, steps=table.steps, notes=table.notes)
            )
        elif capture.spec.step_fields:
            yield stack.enter_context(log_of_table(read_table(file, name, wanted), capture))
        else:
            yield stack.enter_context(log_of_rows(table_rows(file, name, wanted), capture))
