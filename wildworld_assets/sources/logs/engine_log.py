"""state.jsonl, read in batches so that memory does not grow with its length."""

import codecs
import io
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES, LimitError
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.inputs.collecting import DECLARED, InputLog
from wildworld_assets.sources.json_text import EncodingError, not_text, parse_json, text_encoding
from wildworld_assets.sources.logs.state_columns import (
    Tick,
    blank_booleans,
    key_typos,
    pack_skeletons,
    state_columns,
)
from wildworld_assets.sources.values import as_number
from wildworld_assets.wording import bare, counted, listed

MAX_TICKS = 2_000_000
# Differences between two such times still fit 64 bits.
MAX_TIME_US = 2**61

SPARE_FRAME: dict[str, Any] = {"wildworld.spare_frame": True}
"""A source's tick for a frame that its recorder always leaves without one. It is left out with no warning."""

BATCH_TICKS = 1024
_BATCH_BYTES = 8 * 2**20
# Few enough that their Python objects stay in the CPU's cache, and that no one call keeps a decoder waiting.
_PIECE_TICKS = 128
_PIECE_CHARACTERS = 2**20
_LINE_NUMBERS_SHOWN = 5


_SAMPLED_EVERY_TICKS, _MOST_SAMPLED = 256, 64
_UNDECODABLE, _MARK_UNDECODABLE = "\udcff", "wildworld-mark"
codecs.register_error(_MARK_UNDECODABLE, lambda error: (_UNDECODABLE, error.end))


def _why_no_time(state: dict[str, Any]) -> str | None:
    if (time := state.get("timestamp_ms")) is None:
        found = next((key for key in state if "time" in key.lower() or key.lower() in ("t", "ts")), None)
        return (
            found
            and f"its lines have {found[:40]}, but no timestamp_ms. Write the time under that name, in milliseconds, "
            "or name it in `fields` as timestamp."
        )
    if as_number(time) > 0:
        return (
            f"timestamp_ms is {time}, which looks like nanoseconds. Write milliseconds: divide by 1,000,000, "
            'or set "time_unit": "ns".'
        )
    return f"timestamp_ms is {str(time)[:40]!r}, which is no number. Write milliseconds since 1970."


def text_lines(
    file: BinaryIO, encoding: str | None = None, *, strict_as: str = ""
) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with the numbers that an editor shows.

    Bytes that are no text are marked, or refused under the file name `strict_as`.
    """
    file.seek(0)
    encoding = encoding or text_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding=encoding, errors=_MARK_UNDECODABLE)
    try:
        lines = iter(lambda: text.readline(MAX_DOCUMENT_BYTES + 1), "")
        for number, line in enumerate(lines, start=1):
            # A crash can leave any amount of NUL padding. That is one torn line, not a long one.
            while len(line) > MAX_DOCUMENT_BYTES and line.endswith("\0"):
                line = "\0" + next(lines, "")
            if strict_as and _UNDECODABLE in line:
                raise EncodingError(not_text(f"line {number:,} of {strict_as}"))
            if not line.isspace():
                yield number, line
    finally:
        if not file.closed:
            text.detach()


class EngineLog:
    """The counts and warnings are complete once `batches` has been read to its end."""

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        *,
        encoding: str | None = None,
        as_ours: Callable[[dict[str, Any], int], dict[str, Any]] | None = None,
    ) -> None:
        """`as_ours` turns a line of another form, with its tick number, into ours."""
        self._as_ours, self.inputs = as_ours, InputLog(name)
        self._file, self._name, self._encoding = file, name, encoding
        self.ticks = 0
        self.torn_lines = self.spare_frames = 0
        self._first_torn_lines: list[int] = []
        self._why_torn: str | None = None
        self._booleans: Counter[str] = Counter()
        self._first_boolean_line = 0
        self._sampled: list[dict[str, Any]] = []

    @property
    def metadata(self) -> dict[str, Any]:
        return {"ticks": self.ticks - self._unused, "torn_lines": self._unused}

    @property
    def _unused(self) -> int:
        return self.torn_lines + self.spare_frames

    @property
    def typos(self) -> list[str]:
        return [
            f"The key {key} in {self._name} is kept only as an extra. Did you mean {meant}?"
            for key, meant in key_typos(self._sampled).items()
        ]

    @property
    def warnings(self) -> list[str]:
        warnings = self.typos
        if self._booleans:
            warnings.append(
                f"{self._name} has true or false where a number belongs, {counted(self._booleans.total(), 'time')} "
                f"from line {self._first_boolean_line:,} on, in {listed(sorted(self._booleans))}. "
                "Those values are unknown."
            )
        if self.torn_lines:
            warnings.append(self._torn_warning())
        return warnings

    def _torn_warning(self) -> str:
        numbers = ", ".join(map(str, self._first_torn_lines))
        more = ", ..." if self.torn_lines > len(self._first_torn_lines) else ""
        return (
            f"{self._name} has {counted(self.torn_lines, 'line')} that cannot be read (line {numbers}{more}). "
            "Each keeps its tick number and matches no frame."
        )

    def batches(self) -> Iterator[pa.Table]:
        self._check_length()
        pieces: list[pa.Table] = []
        size_bytes = 0
        for piece in self._pieces():
            pieces.append(piece)
            size_bytes += piece.get_total_buffer_size()
            if sum(map(len, pieces)) >= BATCH_TICKS or size_bytes > _BATCH_BYTES:
                yield pa.concat_tables(pieces).combine_chunks()
                pieces, size_bytes = [], 0
        if pieces:
            yield pa.concat_tables(pieces).combine_chunks()
        if self._unused == self.ticks and self._why_torn:
            raise CaptureError(f"{self._name} has no usable line: {self._why_torn}")
        if self._unused == self.ticks:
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
        return text_lines(self._file, self._encoding)

    def _take_inputs(self, state: dict[str, Any], time_us: int, where: str) -> None:
        """They leave the line, or they would count as extras, and so as measurements."""
        given = state.get("input")
        declared = (
            {key: given.pop(key) for key in DECLARED if key in given} if isinstance(given, dict) else {}
        )
        is_known = bool(declared) or given == {}
        if is_known or self.inputs:
            try:
                self.inputs.tick(time_us, declared if is_known else None)
            except ValueError as error:
                raise CaptureError(f"{where}: in input, {error}. Correct it.") from error

    def _check_values(self, state: dict[str, Any], line: str, line_number: int) -> None:
        # Searching the text costs far less than looking at every joint.
        if ("true" in line or "false" in line) and (names := blank_booleans(state)):
            self._booleans.update(names)
            self._first_boolean_line = self._first_boolean_line or line_number
        if self.ticks % _SAMPLED_EVERY_TICKS == 0 and len(self._sampled) < _MOST_SAMPLED:
            self._sampled.append(state)

    def _parse(self, line: str, line_number: int) -> Tick | None:
        if self.ticks == MAX_TICKS:
            raise LimitError(self._name, f"{MAX_TICKS:,} ticks")
        where = f"line {line_number} of {self._name}"
        try:
            state = parse_json(line.replace(_UNDECODABLE, "?"), where)
        except ValueError:
            state = None
        if state == SPARE_FRAME:
            self.spare_frames += 1
            return None
        if isinstance(state, dict):
            # Noise from a crash is no JSON. A line that is, but for such bytes, was saved in another encoding.
            if _UNDECODABLE in line:
                raise EncodingError(not_text(where if self._encoding is None else f"a line of {self._name}"))
            if self._as_ours:
                state = self._as_ours(state, self.ticks)
            if "timestamp_ms" not in state:
                state = {"timestamp_ms" if bare(key) == "timestampms" else key: v for key, v in state.items()}
            if abs(time_us := as_number(state.get("timestamp_ms")) * 1000) < MAX_TIME_US:
                self._check_values(state, line, line_number)
                self._take_inputs(state, round(time_us), where)
                pack_skeletons(state)
                return Tick(self.ticks, round(time_us), state)
            self._why_torn = self._why_torn or _why_no_time(state)
        self.torn_lines += 1
        if len(self._first_torn_lines) < _LINE_NUMBERS_SHOWN:
            self._first_torn_lines.append(line_number)
        return None
