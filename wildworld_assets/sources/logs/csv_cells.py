"""The cells of a CSV log, as Python wrote them or a spreadsheet saved them again."""

import io
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.config.limits import (
    MAX_DOCUMENT_BYTES,
    MAX_SHEET_BYTES,
    MAX_SHEET_CELLS,
    MAX_SHEET_COLUMNS,
    LimitError,
    mebibytes,
)
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.json_text import decode_text
from wildworld_assets.sources.values import UNKNOWN_WORDS
from wildworld_assets.tables.curation import ENTITY
from wildworld_assets.wording import bare, counted

_HEADER = re.compile(r"^.*?\b(?:camera|npc|monster)\.\w.*$", re.MULTILINE | re.IGNORECASE)
_HEADER_WITHIN_CHARACTERS = 2**22
_HEADER_WITHIN_LINES = 50
_LETTER = re.compile(r"[^\W\d]")
_PARTS = ("camera.", "npc.", "monster.")
_SEPARATORS = ",;\t|"
_UNKNOWN = sorted(UNKNOWN_WORDS)
_EDGE_ROWS = 3
_CELLS_AT_ONCE = 2**20
_NO_VECTOR = re.compile(r"\s*[(\[]\s*(np\.\w+\()?(-?nan|None|[)\]])", re.IGNORECASE)
_NUMBER = re.compile(r"^\s*[(\[]?\s*(np\.\w+\()?[-+]?[.,]?\d[\d.,eE+-]*\s*($|[,)\]])")
_TOTAL = re.compile(r"(?i)^\s*((grand |sub)?totals?|sum|average|mean)\s*:?\s*$")
TICK_TITLES = (
    *("camera.K", "camera.pos", "camera.rot"),
    *("npc.count", "npc.tracking", "monster.count", "timestamp_ms", "stage", "mode"),
)
_TICK_SPELLINGS = {bare(title): title for title in TICK_TITLES}
_ENTITY_SPELLINGS = {bare(field.name): field.name for field in ENTITY.fields}
_TEXT_MARK = "'"
_WORDS_THAT_ARE_VALUES = [*_UNKNOWN, "inf", "infinity"]


def as_cells(texts: pl.Expr) -> pl.Expr:
    """Text that no spreadsheet runs as a formula, whichever separator it splits the line at.

    An apostrophe, the spreadsheets' own mark of text, goes before anything that does not start as a word.
    """
    marked = texts.str.replace_all(r"([,;|\t\r\n])( *['\"=+\-@])", f"${{1}}{_TEXT_MARK}${{2}}")
    is_word = texts.str.contains(r"^\p{L}") & ~texts.str.to_lowercase().is_in(
        [w.lower() for w in _WORDS_THAT_ARE_VALUES]
    )
    return pl.when(is_word).then(marked).otherwise(_TEXT_MARK + marked)


def as_texts(cells: pl.Series) -> pl.Series:
    """Cells without the marks that keep a spreadsheet from running them as formulas."""
    return cells.str.strip_prefix(_TEXT_MARK).str.replace_all(r"([,;|\t\r\n])'( *['\"=+\-@])", "${1}${2}")


def read_sheet(file: BinaryIO, name: str, wanted: Collection[str] | None = None) -> "Sheet":
    """Refuses a file or a line that is over the limits before it holds either in memory."""
    if file.seek(0, io.SEEK_END) > MAX_SHEET_BYTES:
        raise LimitError(name, mebibytes(MAX_SHEET_BYTES))
    file.seek(0)
    blocks = []
    while block := file.read(MAX_DOCUMENT_BYTES):
        if len(block) == MAX_DOCUMENT_BYTES and b"\n" not in block and b"\r" not in block:
            raise LimitError(f"a line or cell of {name}", mebibytes(MAX_DOCUMENT_BYTES))
        blocks.append(block)
    return Sheet(b"".join(blocks), name, wanted)


def _any_header(text: str, wanted: Collection[str]) -> re.Match[str] | None:
    """Among the first lines: the one with most of the wanted titles, or else the first that is as wide as the rows."""
    lines = list(
        islice(re.finditer(r"^.*\w.*$", text[:_HEADER_WITHIN_CHARACTERS], re.MULTILINE), _HEADER_WITHIN_LINES)
    )
    wanted, titles = set(wanted), {bare(title) for title in wanted}

    def rank(line: re.Match[str]) -> tuple[int, int]:
        given = {cell.strip('"\r ') for cell in line[0].split(max(_SEPARATORS, key=line[0].count))}
        cells = {bare(cell) for cell in given if cell in wanted or _LETTER.search(cell)}
        return len(titles & cells), sum(bool(_LETTER.match(cell)) for cell in cells)

    best = max(lines, key=rank, default=None)
    return best if best and any(rank(best)) else None


class Sheet:
    """Columns of text by name. An unknown cell is null; a malformed one is refused, never guessed."""

    def __init__(
        self, content: bytes, name: str, wanted: Collection[str] | None = None, *, is_a_log: bool = True
    ) -> None:
        """Without `wanted`, the header must have the released dataset's titles.

        Every row of a log must be a whole frame. Another file's rows may end early, as typed ones do.
        """
        self.name = name
        text = decode_text(content, name)
        if "\n" not in text:
            text = text.replace("\r", "\n")
        header = (
            _HEADER.search(text, endpos=_HEADER_WITHIN_CHARACTERS)
            if wanted is None
            else _any_header(text, wanted)
        )
        if header is None:
            fault = (
                "with columns such as camera.pos. Download or copy it again"
                if wanted is None
                else "row. Add one"
            )
            raise CaptureError(f"{name} has no header {fault}.")
        self._separator = max(_SEPARATORS, key=header[0].count)
        if (columns := header[0].count(self._separator) + 1) > MAX_SHEET_COLUMNS:
            raise LimitError(name, f"{MAX_SHEET_COLUMNS:,} columns")
        if columns * text.count("\n") > MAX_SHEET_CELLS:
            raise LimitError(name, f"{MAX_SHEET_CELLS:,} cells")
        table, header_line = text[header.start() :], text.count("\n", 0, header.start()) + 1
        cells, has_long_rows = self._parse(table)
        if (pl.concat(cells.get_columns()).str.len_bytes() > MAX_DOCUMENT_BYTES).any():
            raise LimitError(f"a cell of {name}", mebibytes(MAX_DOCUMENT_BYTES))
        # A column with no title is pandas' row numbers, or a spreadsheet's empty margin.
        named = [
            (place, title)
            for place, title in enumerate(_titles(cells.row(0)))
            if not re.fullmatch(r"(Unnamed: \d+)?", title)
        ]
        if twice := [title for title, count in Counter(title for _, title in named).items() if count > 1]:
            raise CaptureError(f"{name} has two columns named {twice[0]}. Remove one.")
        given = cells.slice(1).get_columns()
        filled, cleaned = _cleaned([given[place] for place, _ in named], cells.height - 1)
        self.lines = filled.arg_true() + header_line + 1
        self._cells = dict(zip((title for _, title in named), cleaned, strict=True))
        self.titles, self.rows = list(self._cells), len(self.lines)
        if not is_a_log:
            return
        self._refuse_stray_rows(cells.slice(1).filter(filled))
        # The parser fills a short row up with empty cells, at its end.
        if named and (has_long_rows or given[named[-1][0]].filter(filled).has_nulls()):
            self._refuse_uneven_rows(table, header_line, titled=named[-1][0] + 1)

    def _refuse_stray_rows(self, rows: pl.DataFrame) -> None:
        """Rows that people add at the top or the bottom in a spreadsheet, and that are no frame's."""
        ends = sorted({*range(rows.height)[:_EDGE_ROWS], *range(rows.height)[-_EDGE_ROWS:]})
        cells = [[cell or "" for cell in rows.row(place)] for place in ends]
        is_number = np.array([[bool(_NUMBER.match(cell)) for cell in row] for row in cells])
        rows_with = Counter(cell for row in cells for cell in set(row))
        has_numbers = np.atleast_1d(is_number.any(axis=0))
        for place, row, numbers in zip(ends, cells, is_number, strict=True):
            in_number_columns = [cell for cell, is_so in zip(row, has_numbers, strict=True) if is_so]
            has_words = any(
                cell.strip() not in _UNKNOWN and not _NO_VECTOR.match(cell) for cell in in_number_columns
            )
            is_total = any(_TOTAL.match(cell) and rows_with[cell] == 1 for cell in row)
            if len(ends) > 1 and (is_total or (has_words and not numbers.any())):
                kind = "a row of totals" if is_total else "a row of units, or a second header"
                raise CaptureError(
                    f"{self.name}, line {self.lines[place]}: this looks like {kind}, but every row "
                    "must be a frame. Delete that row."
                )

    def _parse(self, text: str) -> tuple[pl.DataFrame, bool]:
        """The cells, and whether any row had more of them than the header."""
        read = partial(
            pl.read_csv, text.encode(), separator=self._separator, has_header=False, infer_schema=False
        )
        with suppress(pl.exceptions.PolarsError):
            return read(), False
        try:
            return read(truncate_ragged_lines=True), True
        except pl.exceptions.PolarsError as error:
            raise CaptureError(
                f"{self.name} has a quote that is not closed, as when a file is cut off. Correct it, or download "
                "it again."
            ) from error

    def _refuse_uneven_rows(self, text: str, header_line: int, *, titled: int) -> None:
        """A separator may end each row. But nobody can tell which cell a short row has lost."""
        separator = self._separator
        quoted = re.compile(rf'(?:^|(?<={re.escape(separator)}))"[^"]*+(?:""[^"]*+)*+"', re.MULTILINE)
        header, *lines = quoted.sub(lambda cell: "" if cell[0] == '""' else "q", text).split("\n")
        columns, are_ended = header.count(separator) + 1, None
        for number in self.lines:
            line = lines[number - header_line - 1].rstrip("\r ")
            count, surplus = line.count(separator) + 1, len(line) - len(line.rstrip(separator + " "))
            if count - line.count(separator, len(line) - surplus) > columns:
                raise CaptureError(
                    f"{self.name} has more cells than titles in line {number}. Correct it, or download it again."
                )
            are_ended = count > titled if are_ended is None else are_ended
            if (found := count - bool(are_ended and surplus)) < titled:
                raise CaptureError(
                    f"{self.name}, line {number} has {counted(found, 'cell')} for {titled:,} titles, so its values "
                    "may be in the wrong columns. Give every row all its cells, empty where unknown."
                )

    def _column(self, title: str) -> pl.Series:
        return (
            self._cells[title]
            if title in self._cells
            else pl.repeat(None, self.rows, dtype=pl.String, eager=True)
        )

    def _refuse(self, title: str, malformed: pl.Series, expected: str) -> None:
        if malformed.any():
            row = malformed.arg_true()[0]
            value = self._cells[title][row][:60]
            raise CaptureError(
                f"{self.name}, line {self.lines[row]}: {title} is {value!r}, not {expected}. Correct it."
            )

    def _floats(self, cells: pl.Series) -> pl.Series:
        if self._separator != ",":
            cells = cells.str.replace(",", ".", literal=True)
        return cells.cast(pl.Float64, strict=False)

    def texts(self, title: str) -> pl.Series:
        return as_texts(self._column(title))

    def numbers(self, title: str) -> pl.Series:
        numbers = self._floats(cells := self._column(title))
        self._refuse(title, numbers.is_null() & cells.is_not_null(), "a plain number")
        return _finite(numbers)

    def plain_numbers(self, title: str) -> pl.Series | None:
        """None unless every cell that is known is a number."""
        cells = self._column(title)
        numbers = cells.cast(pl.Int64, strict=False)
        if numbers.null_count() > cells.null_count():
            numbers = self._floats(cells)
        return numbers if numbers.null_count() == cells.null_count() else None

    def column(self, title: str) -> pl.Series:
        """Numbers if all its known cells are, lists if they are all tuples, and otherwise text."""
        if (numbers := self.plain_numbers(title)) is not None:
            return numbers.alias(title)
        cells = self._column(title)
        if cells.str.contains(r"^\[|^\(.*,").all():
            lists = pl.concat(number_lists(cells[at : at + 2**16]) for at in range(0, self.rows, 2**16))
            if lists.null_count() == cells.null_count():
                is_whole = not cells.str.contains(r"[.eEnN]").any()
                return lists.cast(pl.List(pl.Int64 if is_whole else pl.Float64), strict=False).alias(title)
        return self.texts(title).alias(title)

    def ids(self, title: str) -> pl.Series:
        whole = (cells := self._column(title)).cast(pl.Int64, strict=False)
        if whole.null_count() == cells.null_count():
            return whole
        numbers = self.numbers(title)
        self._refuse(title, numbers != numbers.floor(), "a whole number")
        return whole.fill_null(numbers.cast(pl.Int64, strict=False))

    def vectors(self, title: str, size: int) -> NDArray[np.float64]:
        """`(rows, size)`, with NaN for unknown."""
        tuples = number_lists(cells := self._column(title))
        is_tuple = (tuples.list.len() == size).fill_null(False)
        self._refuse(title, ~is_tuple & cells.is_not_null(), f"a tuple of {size} numbers")
        vectors = np.full((self.rows, size), np.nan)
        vectors[is_tuple.to_numpy()] = tuples.filter(is_tuple).list.to_array(size).to_numpy()
        return np.where(np.isinf(vectors), np.nan, vectors)

    def anything(self, title: str) -> pl.DataFrame:
        """An undeclared column: a `value` list where a cell is a number or a tuple, else its `text`."""
        numbers = self._floats(cells := self._column(title))
        values = pl.select(pl.when(numbers.is_finite()).then(pl.concat_list(numbers))).to_series()
        others = pl.select(pl.when(numbers.is_null()).then(cells)).to_series()
        if others.count():
            self._refuse(title, others.str.contains(r"^-?\d[\d., ]*$"), "a plain number")
            # A spreadsheet may write -1.5 as (1.5), which must not pass for a tuple that holds 1.5.
            is_tuple = others.str.contains(r"^[(\[]") & ~others.str.contains(r"^\([\d. ]+\)$")
            tuples = number_lists(pl.select(pl.when(is_tuple).then(others)).to_series())
            values = values.zip_with(values.is_not_null(), tuples)
        texts = pl.select(pl.when(values.is_null()).then(as_texts(others))).to_series()
        return pl.DataFrame({"value": values, "text": texts})


def _titles(header: tuple[str | None, ...]) -> list[str]:
    """A title that was retyped as words, such as `Npc.List.1.Type Id`, gets its spelling back."""

    def respelled(title: str) -> str:
        plain = title.lower().replace(" ", "_")
        is_retyped = plain.startswith(_PARTS) and not title.startswith(_PARTS)
        title = plain if is_retyped else title
        entity = re.fullmatch(r"(\w+\.list\.\d+\.)(.+)", title)
        prefix, field = entity.groups() if entity else ("", title)
        return prefix + (_ENTITY_SPELLINGS if entity else _TICK_SPELLINGS).get(bare(field), field)

    titles = list(as_texts(pl.Series([title or "" for title in header]).str.strip_chars()))
    # Beside a column with the right spelling, another spelling is a field of its own.
    given = set(titles)
    return [title if respelled(title) in given else respelled(title) for title in titles]


def _cleaned(columns: list[pl.Series], rows: int) -> tuple[pl.Series, list[pl.Series]]:
    """Which rows hold anything, and the columns of those, without spaces at their ends and with null for unknown.

    Many columns go end to end through each call, since a call costs more than a short column does.
    """
    cleaned: list[pl.Series] = []
    filled, at_once = np.zeros(rows, bool), max(1, _CELLS_AT_ONCE // max(rows, 1))
    for first in range(0, len(columns), at_once):
        some = columns[first : first + at_once]
        cells = pl.concat(some, rechunk=True).str.strip_chars()
        filled |= (cells != "").fill_null(False).to_numpy().reshape(len(some), rows).any(axis=0)
        cells = cells.set(cells.is_in(_UNKNOWN).fill_null(False), None)
        cleaned += [cells.slice(place * rows, rows) for place in range(len(some))]
    is_filled = pl.Series(filled)
    return is_filled, cleaned if filled.all() else [column.filter(is_filled) for column in cleaned]


def _finite(numbers: pl.Series) -> pl.Series:
    return pl.select(pl.when(numbers.is_finite()).then(numbers)).to_series()


def number_lists(cells: pl.Series) -> pl.Series:
    """Lists of numbers; null for a cell that is none.

    NumPy 2 prints a number as `np.float32(1.5)`, and an array with spaces between its numbers.
    """
    spaced = cells.str.replace_all("None", "nan", literal=True).str.replace_all(
        r"np\.\w+|,\s*[)\]]$|[()\[\]]", " "
    )
    spaced = spaced.str.strip_chars()
    has_commas = spaced.str.contains(",", literal=True)
    bare = spaced.str.replace_all(r"\s*,\s*", ",").zip_with(has_commas, spaced.str.replace_all(r"\s+", ","))
    lists = bare.str.split(",").cast(pl.List(pl.Float64), strict=False)
    is_sound = (lists.list.drop_nulls().list.len() == lists.list.len()) & cells.str.contains(r"[)\]]$")
    empty = pl.when(bare == "").then(pl.lit([], pl.List(pl.Float64)))
    return pl.select(pl.when(is_sound).then(lists).otherwise(empty)).to_series()
