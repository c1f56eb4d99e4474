"""A few lines of a log, from near any time, without reading the rest."""

import io
from typing import BinaryIO

import polars as pl
import pyarrow as pa

from wildworld_assets.capture.json_text import EncodingError, text_encoding
from wildworld_assets.errors import CaptureError
from wildworld_assets.limits import LimitError
from wildworld_assets.sources.logs.engine_log import EngineLog

_PROBE_BYTES = 32 * 2**10
_LARGEST_PIECE_BYTES = 16 * 2**20


class LogProbe:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        start = file.read(4)
        marked = {"utf-16": "utf-16-le" if start.startswith(b"\xff") else "utf-16-be"}
        self._encoding = marked.get(text_encoding(start), text_encoding(start))
        self.slips: list[str] = []
        self.size_bytes = file.seek(0, io.SEEK_END)

    def _piece(self, start: int, length: int) -> pl.DataFrame:
        """A line that the piece cuts counts as torn, and is left out."""
        self._file.seek(start - start % 4)
        log = EngineLog(io.BytesIO(self._file.read(length)), self._name, encoding=self._encoding)
        ticks = pl.DataFrame(pa.concat_tables(log.batches()))
        self.slips = self.slips or log.slips
        return ticks

    def ticks_at(self, start: int, *, until_us: int = -(2**62)) -> pl.DataFrame | None:
        """At least two ticks from a byte offset, and up to a time. None if no line there is usable."""
        length = _PROBE_BYTES
        while True:
            is_all = start + length >= self.size_bytes or length >= _LARGEST_PIECE_BYTES
            try:
                ticks = self._piece(start, length)
            except (LimitError, EncodingError):
                raise
            except CaptureError:
                if is_all and not start:
                    raise
                ticks = None
            if is_all or (ticks is not None and ticks.height > 1 and ticks["tick_us"][-1] >= until_us):
                return ticks
            length *= 2

    def between(self, first_us: int, last_us: int) -> pl.DataFrame | None:
        """The ticks around a span of time, found by bisection."""
        low, high = 0, self.size_bytes
        while high - low > _PROBE_BYTES:
            ticks = self.ticks_at(middle := (low + high) // 2)
            low, high = (
                (middle, high) if ticks is not None and ticks["tick_us"][0] < first_us else (low, middle)
            )
        return self.ticks_at(low, until_us=last_us)
