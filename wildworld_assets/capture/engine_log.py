"""state.jsonl, read in batches so that memory does not grow with its length."""

import io
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from wildworld_assets.capture.json_text import MAX_DOCUMENT_BYTES, LimitError, parse_json, text_encoding
from wildworld_assets.capture.log_values import as_number
from wildworld_assets.capture.state_columns import Tick, pack_skeletons, state_columns
from wildworld_assets.errors import CaptureError
from wildworld_assets.wording import counted

MAX_TICKS = 2_000_000
# Differences between two such times still fit 64 bits.
MAX_TIME_US = 2**61

_BATCH_TICKS = 1024
_BATCH_BYTES = 8 * 2**20
# Few enough that their Python objects stay in the CPU's cache, and that no one call keeps a decoder waiting.
_PIECE_TICKS = 128
_PIECE_CHARACTERS = 2**20
_LINE_NUMBERS_SHOWN = 5


class EngineLog:
    """The counts and warnings are complete once `batches` has been read to its end."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self.ticks = 0
        self.torn_lines = 0
        self._first_torn_lines: list[int] = []

    @property
    def warnings(self) -> list[str]:
        if not self.torn_lines:
            return []
        numbers = ", ".join(map(str, self._first_torn_lines))
        more = ", ..." if self.torn_lines > len(self._first_torn_lines) else ""
        return [
            f"{self._name} has {counted(self.torn_lines, 'line')} that cannot be read (line {numbers}{more}). "
            "Each keeps its tick number and matches no frame."
        ]

    def batches(self) -> Iterator[pa.Table]:
        self._check_length()
        pieces: list[pa.Table] = []
        size_bytes = 0
        for piece in self._pieces():
            pieces.append(piece)
            size_bytes += piece.get_total_buffer_size()
            if sum(map(len, pieces)) >= _BATCH_TICKS or size_bytes > _BATCH_BYTES:
                yield pa.concat_tables(pieces).combine_chunks()
                pieces, size_bytes = [], 0
        if pieces:
            yield pa.concat_tables(pieces).combine_chunks()
        if self.torn_lines == self.ticks:
            cause = f"none of its {self.ticks:,} lines is a JSON object with a timestamp_ms"
            raise CaptureError(
                f"{self._name} has no usable line: {cause if self.ticks else 'it is empty'}. "
                "Check that the engine's logger ran, and writes one object per line."
            )

    def _pieces(self) -> Iterator[pa.Table]:
        ticks: list[Tick] = []
        characters = 0
        for line_number, line in self._lines():
            if tick := self._parse(line, line_number):
                ticks.append(tick)
                characters += len(line)
            self.ticks += 1
            if len(ticks) == _PIECE_TICKS or characters > _PIECE_CHARACTERS:
                yield state_columns(ticks, self._name)
                ticks, characters = [], 0
        if ticks:
            yield state_columns(ticks, self._name)

    def _check_length(self) -> None:
        """If the log looks near the limit, count its lines: that takes seconds, and parsing them minutes."""
        size_bytes = self._file.seek(0, io.SEEK_END)
        self._file.seek(0)
        sample = self._file.read(2**20)
        if sample.count(b"\n") * size_bytes > len(sample) * MAX_TICKS // 2:
            for count, _ in enumerate(self._lines(), start=1):
                if count > MAX_TICKS:
                    raise LimitError(self._name, f"{MAX_TICKS:,} ticks")

    def _lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with the numbers that an editor shows."""
        self._file.seek(0)
        encoding = text_encoding(self._file.read(4))
        self._file.seek(0)
        text = io.TextIOWrapper(self._file, encoding=encoding, errors="replace")
        try:
            lines = iter(lambda: text.readline(MAX_DOCUMENT_BYTES + 1), "")
            for number, line in enumerate(lines, start=1):
                # A crash can leave any amount of NUL padding. That is one torn line, not a long one.
                while len(line) > MAX_DOCUMENT_BYTES and line.endswith("\0"):
                    line = "\0" + next(lines, "")
                if not line.isspace():
                    yield number, line
        finally:
            if not self._file.closed:
                text.detach()

    def _parse(self, line: str, line_number: int) -> Tick | None:
        if self.ticks == MAX_TICKS:
            raise LimitError(self._name, f"{MAX_TICKS:,} ticks")
        try:
            state = parse_json(line, f"line {line_number} of {self._name}")
        except ValueError:
            state = None
        if (
            isinstance(state, dict)
            and abs(time_us := as_number(state.get("timestamp_ms")) * 1000) < MAX_TIME_US
        ):
            pack_skeletons(state)
            return Tick(self.ticks, round(time_us), state)
        self.torn_lines += 1
        if len(self._first_torn_lines) < _LINE_NUMBERS_SHOWN:
            self._first_torn_lines.append(line_number)
        return None
