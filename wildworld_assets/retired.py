"""Released names that the product no longer uses. Each still does what its callers need."""

import os
from collections.abc import Callable
from contextlib import nullcontext

from pydantic import TypeAdapter

from wildworld_assets.capture.root import Capture
from wildworld_assets.curation.stages import alignment_of
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.session import Session
from wildworld_assets.sources.meters import FrameProgress
from wildworld_assets.sources.streams import StreamScan, scan_streams


def head_start(project: Project, captures: dict[str, Capture]) -> nullcontext[None]:
    return nullcontext()


class EarlyScan:
    def __init__(self, capture: Capture, *, threads: int, progress: FrameProgress) -> None:
        self._threads, self._progress = threads, progress

    def result_for(self, capture: Capture, check_not_stopped: Callable[[], None]) -> StreamScan:
        return scan_streams(capture, threads=self._threads, progress=self._progress)

    def abandon(self) -> None:
        """Nothing runs until the result is asked for."""


def is_kept_whole(session: Session) -> bool:
    return session.is_kept_whole


def number_setting(name: str, default: int) -> int:
    return int(os.environ.get(name, "").strip() or default)


def switch_setting(name: str, *, default: bool) -> bool:
    return TypeAdapter(bool).validate_python(os.environ.get(name, "").strip() or default)


pair_in_order = alignment_of
