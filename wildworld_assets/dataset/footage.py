"""One session's pictures and states by tick: what the loader, the exports and the benchmark all read.

This runs in a DataLoader's workers, so it uses no polars and keeps no file open.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.spec import StreamSpec
from wildworld_assets.curation.windows import Timeline
from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.dataset.framing import Framing
from wildworld_assets.dataset.states import WITHOUT_EXTRAS, Room, States, as_numpy, places_of, read_ticks
from wildworld_assets.errors import CaptureError, StorageError, UsageError
from wildworld_assets.geometry import lenses_as_shown
from wildworld_assets.output.folder import Output
from wildworld_assets.output.schema import Table
from wildworld_assets.output.tables import (
    ALIGNED_SAMPLES,
    DEPTH_SCALES,
    ENGINE_STATES,
    QR_TIMESTAMPS,
    RAW_STREAMS,
)
from wildworld_assets.video.encoding import Size
from wildworld_assets.video.pictures import Selection
from wildworld_assets.video.reader import FrameAddress

Ticks = Sequence[int] | NDArray[np.int64]

_ADDRESS_COLUMNS = {"rgb": FrameAddress._fields, "depth": [f"depth_{name}" for name in FrameAddress._fields]}


class SessionFootage:
    """Methods take aligned ticks in any order, and a size that defaults to the capture's own."""

    def __init__(self, out: Output, capture: Capture, *, threads: int = 1) -> None:
        self.capture, self.threads, self._out = capture, threads, out

    def _read(self, table: Table, columns: Sequence[str]) -> pa.Table:
        with self._out.parquet(table, self.capture.name) as parquet:
            return parquet.read(columns, use_threads=False)

    @cached_property
    def _aligned(self) -> pa.Table:
        return self._read(ALIGNED_SAMPLES, ["tick", "tick_us", "frame"]).combine_chunks()

    @cached_property
    def _addresses(self) -> pa.Table:
        return self._read(QR_TIMESTAMPS, [*_ADDRESS_COLUMNS["rgb"], *_ADDRESS_COLUMNS["depth"]])

    @cached_property
    def _measured_bytes(self) -> dict[str, int]:
        return {
            row["stream"]: row["bytes"] for row in self._read(RAW_STREAMS, ["stream", "bytes"]).to_pylist()
        }

    @cached_property
    def _picture(self) -> dict[str, Any]:
        if (receipt := self._out.receipt(QR_TIMESTAMPS, self.capture.name)) is None:
            raise StorageError(
                f"{self._out.store.uri(QR_TIMESTAMPS.key(self.capture.name))} has gone. Run again."
            )
        return receipt.facts

    @property
    def source_size(self) -> Size:
        return self._picture["height"], self._picture["width"]

    @cached_property
    def depth_scale(self) -> float | None:
        """World units per code: the session's own, or else what `wildworld fit-depth` found for these files."""
        if (stream := self.capture.spec.depth) is None or stream.scale:
            return stream.scale if stream else None
        fit = self._out.receipt(DEPTH_SCALES, self.capture.name)
        inputs = {
            table.name: self._out.receipt(table, self.capture.name)
            for table in (QR_TIMESTAMPS, ENGINE_STATES)
        }
        if fit is None or fit.facts["depth_bytes"] != self._measured_bytes["depth"]:
            return None
        is_current = all(made and made.data_version == fit.fingerprint[name] for name, made in inputs.items())
        return fit.facts["scale"] if is_current else None

    def framing(self, size: Size | None = None) -> Framing:
        return Framing(self.source_size, size or self.source_size)

    def ticks_between(self, first_tick: int, last_tick: int) -> NDArray[np.int64]:
        """Inclusive. They need not be consecutive numbers, if the log is faster than the video."""
        ticks: NDArray[np.int64] = self._aligned["tick"].to_numpy()
        first, last = places_of(np.array([first_tick, last_tick]), ticks)
        return ticks[first : last + 1]

    def frames(self, ticks: Ticks) -> NDArray[np.int64]:
        """The RGB frame of each tick."""
        frames: NDArray[np.int64] = self._aligned["frame"].to_numpy()
        return frames[places_of(np.asarray(ticks), self._aligned["tick"].to_numpy())]

    def times_us(self, ticks: Ticks) -> NDArray[np.int64]:
        times_us: NDArray[np.int64] = self._aligned["tick_us"].to_numpy()
        return times_us[places_of(np.asarray(ticks), self._aligned["tick"].to_numpy())]

    def timeline(self, ticks: Ticks) -> Timeline:
        """Of a run of aligned ticks, such as a sample."""
        return Timeline(self.times_us(ticks), self.capture.spec.fps)

    def _stream(self, name: str) -> StreamSpec:
        capture = self.capture
        if (stream := capture.spec.videos.get(name)) is None:
            raise UsageError(f"{capture.name} has no {name} stream.")
        # The size alone, since a copy of the captures on a training machine has other times.
        if capture.info(stream.file).size_bytes != self._measured_bytes.get(name):
            raise CaptureError(
                f"{capture.uri(stream.file)} has changed since it was scanned. Run `wildworld run`."
            )
        return stream

    def selection(self, stream_name: str, ticks: Ticks) -> Selection:
        """The frames of `rgb` or `depth`, not yet decoded."""
        stream = self._stream(stream_name)
        rows = self._addresses.select(_ADDRESS_COLUMNS[stream_name]).take(self.frames(ticks))
        addresses = list(map(FrameAddress, *(column.to_pylist() for column in rows.columns)))
        return Selection(
            partial(self.capture.open, stream.file),
            stream.file,
            addresses,
            stream.crop,
            self.threads,
            self._picture.get("traits", {}).get(stream_name, ()),
        )

    def pictures(self, ticks: Ticks, size: Size | None = None) -> Iterator[NDArray[np.uint8]]:
        """RGB, one at a time."""
        return map(self.framing(size).picture, self.selection("rgb", ticks).rgb())

    def rgb(self, ticks: Ticks, size: Size | None = None) -> NDArray[np.uint8]:
        """`(frames, height, width, 3)`."""
        framing = self.framing(size)
        pictures = np.empty((len(ticks), *framing.size, 3), np.uint8)
        for picture, place in zip(self.selection("rgb", ticks).rgb(), pictures, strict=True):
            framing.picture(picture, place)
        return pictures

    def depth(self, ticks: Ticks, size: Size | None = None) -> NDArray[Any]:
        """`(frames, height, width)` codes as stored, uint8 or uint16."""
        return np.stack(list(map(self.framing(size).codes, self.selection("depth", ticks).codes())))

    def rows(self, ticks: Ticks, columns: Sequence[str] | None = None) -> pa.Table:
        """From `engine_states`."""
        with self._out.parquet(ENGINE_STATES, self.capture.name) as parquet:
            rows = read_ticks(parquet, list(ticks), columns)
        if self._picture.get("resized") and "camera_K" in rows.column_names:
            lenses = lenses_as_shown(
                as_numpy(rows["camera_K"].combine_chunks()), self.frames(ticks), self._picture
            )
            place, column = (
                rows.column_names.index("camera_K"),
                pa.FixedSizeListArray.from_arrays(lenses.ravel(), 4),
            )
            rows = rows.set_column(place, "camera_K", column)
        return rows

    def states(self, ticks: Ticks, room: Room | None = None, *, extras: bool = False) -> States:
        return States(self.rows(ticks, None if extras else WITHOUT_EXTRAS), room)

    def camera(self, states: States, size: Size | None = None) -> CameraTrack:
        framing = self.framing(size)
        intrinsics, positions, rotations = (
            states.of_frames(f"camera_{part}") for part in ("K", "pos", "rot")
        )
        return CameraTrack.from_log(framing.intrinsics(intrinsics), positions, rotations, framing.size)
