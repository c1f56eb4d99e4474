"""Reading a log as its description says, in whichever form it comes."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import orjson
import pyarrow as pa

from wildworld_assets.capture.root import Capture
from wildworld_assets.errors import CaptureError
from wildworld_assets.limits import LimitError
from wildworld_assets.sources.logs.axes import states_as_ours
from wildworld_assets.sources.logs.engine_log import MAX_TICKS, EngineLog
from wildworld_assets.sources.logs.fields import FieldMap, columns_named
from wildworld_assets.sources.logs.tables import is_table, table_rows
from wildworld_assets.video.stretches import read_header
from wildworld_assets.wording import counted

_AS_A_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY


def is_plain(capture: Capture) -> bool:
    """Whether the log is state.jsonl as our own recorder writes it beside a clock."""
    return not (capture.spec.log_settings or is_table(str(capture.spec.log)))


def picture_size(capture: Capture) -> tuple[int, int]:
    rgb = capture.spec.rgb
    with capture.open(rgb.file) as file:
        header = read_header(file, name=rgb.file)
    return (rgb.crop[3], rgb.crop[2]) if rgb.crop else (header.height, header.width)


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
    with capture.open(name) as file:
        if not is_table(name):
            yield DescribedLog(file, capture)
            return
        with log_of_rows(table_rows(file, name, list(columns_named(capture.spec))), capture) as log:
            yield log
