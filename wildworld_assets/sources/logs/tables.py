"""The rows of a log that is a CSV or a Parquet file."""

from collections.abc import Collection, Iterator
from typing import Any, BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from wildworld_assets.errors import CaptureError
from wildworld_assets.limits import MAX_SHEET_CELLS, LimitError
from wildworld_assets.sources.logs.csv_cells import Sheet, read_sheet
from wildworld_assets.sources.logs.engine_log import MAX_TICKS

Row = dict[str, Any]

SHEET_SUFFIXES, PARQUET_SUFFIXES = (".csv", ".tsv"), (".parquet", ".pq")
_ROWS_AT_ONCE = 4096


def is_table(file: str) -> bool:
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
