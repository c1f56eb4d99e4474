"""Reading a log as its description says: JSON lines, CSV or Parquet."""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import orjson
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from wildworld_assets.config.limits import MAX_SHEET_CELLS, LimitError
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.logs.csv_cells import Sheet, read_sheet
from wildworld_assets.sources.logs.engine_log import MAX_TICKS, EngineLog
from wildworld_assets.sources.logs.fields import FieldMap, columns_named, states_as_ours
from wildworld_assets.sources.pictures import open_pictures
from wildworld_assets.video.scan import read_header
from wildworld_assets.wording import counted

Row = dict[str, Any]
SHEET_SUFFIXES, PARQUET_SUFFIXES = (".csv", ".tsv"), (".parquet", ".pq")
_ROWS_AT_ONCE = 4096
_AS_A_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY


def is_table(file: str) -> bool:
    """Whether the log has columns, as CSV and Parquet do, by its suffix."""
    return file.lower().endswith((*SHEET_SUFFIXES, *PARQUET_SUFFIXES))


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


def _parquet_rows(file: BinaryIO, name: str) -> Iterator[Row]:
    try:
        parquet = pq.ParquetFile(file)
        if parquet.metadata.num_rows > MAX_TICKS:
            raise LimitError(name, f"{MAX_TICKS:,} ticks")
        if parquet.metadata.num_rows * parquet.metadata.num_columns > MAX_SHEET_CELLS:
            raise LimitError(name, f"{MAX_SHEET_CELLS:,} cells")
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, use_threads=False):
            rows = pl.DataFrame(batch).with_columns(
                pl.selectors.decimal().cast(pl.Float64),
                pl.selectors.duration().dt.total_microseconds() / 1000,
            )
            yield from rows.iter_rows(named=True)
    except (pa.ArrowException, OSError, pl.exceptions.PolarsError) as error:
        raise CaptureError(f"{name} is not a whole Parquet file: {error}. Copy or write it again.") from error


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
    def __init__(self, file: BinaryIO, capture: Capture, *, is_own_file: bool = True) -> None:
        spec, self._is_own_file = capture.spec, is_own_file
        self._fields, self._axes = FieldMap(spec, lambda: picture_size(capture)), spec.axes
        super().__init__(file, spec.log or spec.rgb.file, as_ours=None if is_plain(capture) else self._fields)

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


@contextmanager
def log_of_rows(rows: Iterable[dict[str, Any] | None], capture: Capture) -> Iterator[DescribedLog]:
    """None is a tick of which nothing is known."""
    with tempfile.TemporaryFile() as lines:
        for count, row in enumerate(rows):
            if count == MAX_TICKS:
                raise LimitError(str(capture.spec.log), f"{MAX_TICKS:,} ticks")
            if not isinstance(row, dict | None):
                raise capture.kind.fault(f"gave a {type(row).__name__} for a tick, but must give a dict.")
            lines.write(orjson.dumps(row, str, _AS_A_LINE))
        yield DescribedLog(lines, capture, is_own_file=False)


@contextmanager
def log_of_file(capture: Capture, name: str) -> Iterator[DescribedLog]:
    """Opens the capture's log `name`, in whichever form it is."""
    with capture.open(name) as file:
        if not is_table(name):
            yield DescribedLog(file, capture)
            return
        with log_of_rows(table_rows(file, name, list(columns_named(capture.spec))), capture) as log:
            yield log
