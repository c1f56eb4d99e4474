"""What a kind of recording must tell us, so that it becomes the same four tables as any other."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

import pyarrow as pa

from wildworld_assets.config.thresholds import ReleasedSettings
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.logs.events import read_events
from wildworld_assets.sources.logs.reading import is_plain, log_of_file, log_of_rows
from wildworld_assets.sources.pictures import Pictures, described_pictures
from wildworld_assets.sources.scan import FrameProgress, StreamScan, frame_times_us, scan_streams

FIRST_FRAME_KEY = "spec.first_frame"


class LogReading(Protocol):
    """The metadata and warnings are complete once the batches have been read."""

    def batches(self) -> Iterator[pa.Table]: ...

    @property
    def metadata(self) -> dict[str, Any]: ...

    @property
    def warnings(self) -> list[str]: ...

    @property
    def inputs(self) -> InputLog:
        """Those that its ticks hold."""


def only_stem(capture: Capture, suffix: str) -> str | None:
    """The name, without this suffix, of the folder's one file that has it."""
    stems = [
        file.removesuffix(suffix) for file in capture.listing if file.endswith(suffix) and "/" not in file
    ]
    return stems[0] if len(stems) == 1 else None


class Source(ABC):
    """Most kinds need only `recognises`, `describe` and `states`."""

    @abstractmethod
    def recognises(self, capture: Capture) -> bool:
        """Whether the folder is a whole recording of this kind. Look at the names of its files, and open none."""

    @abstractmethod
    def describe(self, capture: Capture) -> SessionSpec | dict[str, Any]:
        """What its session.json would say."""

    def missing_files(self, capture: Capture) -> list[str]:
        """What the folder still lacks, if it looks like the start of a recording of this kind."""
        return []

    def events(self, capture: Capture) -> InputLog | None:
        """The player's inputs, where they are not part of the ticks."""
        if (name := capture.spec.inputs) is None:
            return None
        with capture.open(name) as file:
            return read_events(file, name, capture.spec.time_unit, is_exact=capture.spec.is_released)

    def states(self, capture: Capture) -> Iterable[dict[str, Any] | None] | None:
        """Each tick as a line of state.jsonl would have it. None means that the log is in a form that we read."""
        return None

    def pictures(self, capture: Capture) -> AbstractContextManager[Pictures]:
        """Those of a recording whose `rgb` is a folder or a column."""
        return described_pictures(capture)

    def shared_version(self, capture: Capture) -> str:
        """Of whatever `describe` reads outside the session's folder."""
        return ""

    def log_inputs(self, capture: Capture, settings: ReleasedSettings) -> dict[str, object]:
        """The files and settings that its log is read from, under the keys of a fingerprint."""
        spec = capture.spec
        files = {
            file: capture.info(file).version for file in (spec.log or spec.rgb.file, spec.inputs) if file
        }
        if is_plain(capture):
            return {**files}
        # A field of view needs the picture's size, and a log may take its times from the video.
        video = [spec.fps, spec.rgb.crop, capture.info(spec.rgb.file).version, *spec.rgb.part_of_file]
        return {**files, "spec.log": [spec.log_settings, video]}

    def open_log(self, capture: Capture, settings: ReleasedSettings) -> AbstractContextManager[LogReading]:
        """Its ticks, as batches of `engine_states`."""
        if (states := self.states(capture)) is not None:
            return log_of_rows(states, capture)
        if capture.spec.log:
            return log_of_file(capture, capture.spec.log)
        return log_of_rows(({"timestamp_ms": us / 1000} for us in frame_times_us(capture).tolist()), capture)

    def scan_inputs(self, capture: Capture, settings: ReleasedSettings) -> dict[str, object]:
        """What its scan depends on, beyond the video files and their panes."""
        return {FIRST_FRAME_KEY: capture.spec.rgb.first_frame_ms} if capture.spec.sync == "time" else {}

    def scan(
        self, capture: Capture, settings: ReleasedSettings, *, threads: int, progress: FrameProgress
    ) -> StreamScan:
        """Measures every frame of its videos, with `threads` to decode on."""
        return scan_streams(capture, threads=threads, progress=progress)


def source_of(capture: Capture) -> Source:
    """What reads this capture. Raises MissingFileError if no source recognises it."""
    source: Source = capture.kind.reader
    return source
