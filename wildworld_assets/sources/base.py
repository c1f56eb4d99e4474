"""What a kind of recording must tell us, so that it becomes the same four tables as any other."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import orjson
import pyarrow as pa

from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.spec import SessionSpec
from wildworld_assets.engine.session import Session
from wildworld_assets.sources.logs.engine_log import EngineLog
from wildworld_assets.sources.streams import StreamScan, scan_streams


def _as_a_line(capture: Capture, state: object) -> bytes:
    if not isinstance(state, dict):
        raise capture.kind.fault(f"gave a {type(state).__name__} for a tick, but must give a dict.")
    return orjson.dumps(state, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


class LogReading(Protocol):
    """The facts and warnings are complete once the batches have been read."""

    def batches(self) -> Iterator[pa.Table]: ...

    @property
    def facts(self) -> dict[str, Any]: ...

    @property
    def warnings(self) -> list[str]: ...


class Source(ABC):
    """Most kinds need only `recognises`, `describe` and `states`."""

    @abstractmethod
    def recognises(self, capture: Capture) -> bool:
        """Whether the folder is a whole recording of this kind. Look at the names of its files, and open none."""

    @abstractmethod
    def describe(self, capture: Capture) -> SessionSpec | dict[str, Any]:
        """What its session.json would say."""

    def states(self, capture: Capture) -> Iterable[dict[str, Any]] | None:
        """Each tick as a line of state.jsonl would have it. None means that the log is in a form that we read."""
        return None

    def shared_version(self, capture: Capture) -> str:
        """Of whatever `describe` reads outside the session's folder."""
        return ""

    def log_ingredients(self, session: Session) -> dict[str, object]:
        return {session.spec.log: session.capture.info(session.spec.log).version}

    @contextmanager
    def open_log(self, session: Session) -> Iterator[LogReading]:
        capture = session.capture
        if (states := self.states(capture)) is not None:
            lines = b"".join(_as_a_line(capture, state) for state in states)
            yield EngineLog(io.BytesIO(lines), capture.spec.log)
            return
        with capture.open(capture.spec.log) as file:
            yield EngineLog(file, capture.spec.log)

    def scan_ingredients(self, session: Session) -> dict[str, object]:
        """Beyond the video files and their panes."""
        return {}

    def scan(self, session: Session) -> StreamScan:
        return scan_streams(session.capture, threads=session.threads, progress=session)
