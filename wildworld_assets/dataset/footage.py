"""One session's pictures and states by tick: what the loader, the exports and the benchmark read.

This runs in a DataLoader's workers, so it uses no polars and keeps no file open.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.curation.encoded_videos import VIDEO_KEY, video_opener
from wildworld_assets.curation.inputs import Inputs, read_inputs, session_inputs
from wildworld_assets.curation.steps import (
    ACTION_SOURCE_COLUMNS,
    SessionSteps,
    logged_actions,
    unknown_actions,
)
from wildworld_assets.curation.timeline import JITTER_PERIODS, Timeline
from wildworld_assets.dataset.camera import CameraTrack, Framing
from wildworld_assets.dataset.states import WITHOUT_EXTRAS, Slots, States, as_numpy, places_of, read_ticks
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.receipts import Receipt
from wildworld_assets.errors import CaptureError, StorageError, UsageError
from wildworld_assets.geometry import intrinsics_as_shown
from wildworld_assets.hashing import digest
from wildworld_assets.sources.capture import Capture, Contents, is_untouched, true_version
from wildworld_assets.sources.description import StreamSpec, depth_of_each_code
from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.sources.scan import changes_size, has_pictures, stored_hash
from wildworld_assets.storage.documents import FORMAT
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    DEPTH_SCALES,
    ENGINE_STATES,
    PLAYER_INPUTS,
    QR_TIMESTAMPS,
    RAW_STREAMS,
)
from wildworld_assets.tables.schema import Table
from wildworld_assets.versions.frozen import FrozenCapture
from wildworld_assets.video.encoding import Size
from wildworld_assets.video.reader import FrameAddress, Selection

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

    def _receipt(self, table: Table) -> Receipt:
        if (receipt := self._out.receipt(table, self.capture.name)) is None:
            raise StorageError(f"{self._out.store.uri(table.key(self.capture.name))} has gone. Run again.")
        return receipt

    @cached_property
    def _scan(self) -> Receipt:
        return self._receipt(QR_TIMESTAMPS)

    @cached_property
    def _contents(self) -> Contents:
        return dict(self._receipt(RAW_STREAMS).metadata.get("contents", {}))

    @property
    def _picture(self) -> dict[str, Any]:
        return self._scan.metadata

    @property
    def source_size(self) -> Size:
        return self._picture["height"], self._picture["width"]

    @cached_property
    def depth_scale(self) -> float | None:
        """World units per code: the session's own, or else what `wildworld fit-depth` found for these files."""
        if (stream := self.capture.spec.depth) is None or stream.scale or stream.curve:
            return stream.scale if stream and not stream.curve else None
        fit = self._out.receipt(DEPTH_SCALES, self.capture.name)
        inputs = {
            table.name: self._out.receipt(table, self.capture.name)
            for table in (QR_TIMESTAMPS, ENGINE_STATES)
        }
        if fit is None or fit.metadata["depth_bytes"] != self._measured_bytes["depth"]:
            return None
        is_current = all(made and made.data_version == fit.fingerprint[name] for name, made in inputs.items())
        return fit.metadata["scale"] if is_current else None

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
        return Timeline(
            self.times_us(ticks), self.capture.spec.fps, frames_stand=self.capture.spec.frames_stand
        )

    def _is_as_scanned(self, stream_name: str, stream: StreamSpec) -> bool:
        file = stream.file
        capture, known = self.capture, self._contents.get(file)
        if (info := capture.fresh_info(file)) is None or info.size_bytes != self._measured_bytes.get(
            stream_name
        ):
            return False
        has_its_version = self._scan.fingerprint.get(file) == digest(true_version(info, known))
        if has_its_version and (not info.touched_ns or is_untouched(info, known)):
            return True
        # A copy on a training machine has other times. The first release stored no hash of depth.
        wanted_hash = stored_hash(self._picture, stream_name)
        return wanted_hash is None or has_pictures(
            capture.uri(file),
            info,
            partial(capture.whole_video, stream),
            wanted_hash=wanted_hash,
            changes_size=changes_size(self._picture, stream_name),
            span=stream.span,
        )

    def _stream(self, name: str) -> StreamSpec:
        capture = self.capture
        if (stream := capture.spec.videos.get(name)) is None:
            raise UsageError(f"{capture.name} has no {name} stream.")
        if name == "rgb" and VIDEO_KEY in self._picture:
            return stream
        if isinstance(capture, FrozenCapture):
            # It checks the file against its version's record.
            capture.info(stream.file)
        elif not self._is_as_scanned(name, stream):
            raise CaptureError(
                f"{capture.uri(stream.file)} has changed since it was scanned. Run `wildworld run`."
            )
        return stream

    def selection(self, stream_name: str, ticks: Ticks) -> Selection:
        """The frames of `rgb` or `depth`, not yet decoded."""
        return self.frame_selection(stream_name, self.frames(ticks))

    def frame_selection(self, stream_name: str, frames: NDArray[np.int64]) -> Selection:
        """The same by the numbers of RGB frames, which need not have a tick."""
        stream = self._stream(stream_name)
        rows = self._addresses.select(_ADDRESS_COLUMNS[stream_name]).take(frames)
        addresses = list(map(FrameAddress, *(column.to_pylist() for column in rows.columns)))
        stream_properties = self._picture.get("traits", {}).get(stream_name, ())
        return Selection(
            video_opener(self._out, self.capture, stream.file, self._picture),
            stream.file,
            addresses,
            stream.crop,
            self.threads,
            stream_properties,
            stretches="stretched" in stream_properties,
        )

    def identity(self, stream_name: str, ticks: Ticks, size: Size | None) -> list[Any]:
        """All that `rgb` or `depth` of these ticks depends on."""
        stream = self._stream(stream_name)
        content = stored_hash(self._picture, stream_name)
        frames = [address.frame for address in self.selection(stream_name, ticks).addresses]
        return [
            stream_name,
            content or self.capture.info(stream.file).version,
            stream.crop,
            self.source_size,
            size,
            frames,
        ]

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

    def _depth_codes(self, ticks: Ticks, size: Size | None) -> Iterator[NDArray[Any]]:
        return map(self.framing(size).codes, self.selection("depth", ticks).codes())

    def depth(self, ticks: Ticks, size: Size | None = None) -> NDArray[Any]:
        """`(frames, height, width)` codes as stored, uint8 or uint16."""
        return np.stack(list(self._depth_codes(ticks, size)))

    def rows(self, ticks: Ticks, columns: Sequence[str] | None = None) -> pa.Table:
        """From `engine_states`."""
        with self._out.parquet(ENGINE_STATES, self.capture.name) as parquet:
            rows = read_ticks(parquet, list(ticks), columns)
        if self._picture.get("resized") and "camera_K" in rows.column_names:
            lenses = intrinsics_as_shown(
                as_numpy(rows["camera_K"].combine_chunks()), self.frames(ticks), self._picture
            )
            place, column = (
                rows.column_names.index("camera_K"),
                pa.FixedSizeListArray.from_arrays(lenses.ravel(), 4),
            )
            rows = rows.set_column(place, "camera_K", column)
        return rows

    def states(self, ticks: Ticks, room: Slots | None = None, *, extras: bool = False) -> States:
        """`extras` reads the undeclared fields at once, and not when they are first asked for."""
        if extras:
            return States(self.rows(ticks), room)
        return States(self.rows(ticks, WITHOUT_EXTRAS), room, partial(self.rows, ticks))

    @cached_property
    def input_names(self) -> dict[str, list[str]] | None:
        """The session's own `keys` and `axes`. None if it has no inputs."""
        receipt = self._out.receipt(PLAYER_INPUTS, self.capture.name)
        return receipt.metadata if receipt and receipt.metadata else None

    @cached_property
    def steps(self) -> SessionSteps | None:
        """None unless the log's rows are an agent's steps."""
        return SessionSteps.of(self._out, self.capture.name, self._receipt(ENGINE_STATES).metadata)

    @property
    def action_space(self) -> ActionSpace | None:
        return self.steps.space if self.steps else None

    def _end_us(self, last_tick: int, fps: float) -> int:
        all_us, source_fps = self._aligned["tick_us"].to_numpy(), self.capture.spec.fps
        last = int(places_of(np.array([last_tick]), self._aligned["tick"].to_numpy())[0])
        if self.steps:
            return self.steps.end_us(all_us, last, source_fps, fps)
        end_us = all_us[last] + round(1e6 / fps)
        # Jitter must not decide whether the tick that starts the next window counts in this one too.
        nearest_us = all_us[np.abs(all_us - end_us).argmin()]
        return int(nearest_us if abs(nearest_us - end_us) < JITTER_PERIODS * 1e6 / source_fps else end_us)

    def edges_us(self, ticks: Ticks, fps: float | None = None) -> NDArray[np.int64]:
        """The times of a window's frames at this rate, and of its end: one period later, or with its episode."""
        times_us, spec = self.times_us(ticks), self.capture.spec
        if fps and spec.frames_stand and not self.steps:
            evenly_us = times_us[0] + np.rint(np.arange(len(ticks) + 1) * 1e6 / fps).astype(np.int64)
            # A frame that stands fills several places, and each has a time of its own.
            if len(set(ticks)) < len(ticks) or np.abs(evenly_us[:-1] - times_us).max() > 1e6 / spec.fps:
                return np.asarray(evenly_us)
        edges_us = np.append(times_us, self._end_us(int(ticks[-1]), fps or spec.fps))
        # At a higher rate than the capture's, a frame's repeats share its time.
        firsts = np.flatnonzero(np.append(np.diff(ticks, prepend=-1) != 0, True))
        since_us = np.interp(np.arange(len(edges_us)), firsts, edges_us[firsts] - edges_us[0])
        return np.asarray(edges_us[0] + np.rint(since_us).astype(np.int64))

    def rows_end(self, ticks: Ticks, fps: float | None = None) -> list[int]:
        """For a file's cache key: with steps, where the last row ends depends on the sample that follows."""
        return [int(self.edges_us(ticks, fps)[-1])] if self.steps else []

    def input_rows(self, first_us: int, end_us: int) -> pa.Table:
        return read_inputs(self._out, self.capture.name, first_us, end_us)

    def inputs(
        self, ticks: Ticks, fps: float | None = None, names: Mapping[str, Sequence[str]] | None = None
    ) -> Inputs:
        """Row i covers the time from frame i to the next, of rising ticks. The columns default to the session's own."""
        return self.inputs_between(self.edges_us(ticks, fps), names)

    def inputs_between(
        self, edges_us: NDArray[np.int64], names: Mapping[str, Sequence[str]] | None = None
    ) -> Inputs:
        """The same for rows with these edges."""
        names = names or self.input_names or {"keys": [], "axes": []}
        return session_inputs(self._out, self.capture.name, edges_us, names["keys"], names["axes"])

    def actions(self, ticks: Ticks, space: ActionSpace | None = None) -> Inputs:
        """Each tick's own `action` as logged, and `action_known`. `space` defaults to the session's own."""
        if (space := space or self.action_space) is None:
            return {}
        if self.action_space is None:
            return unknown_actions(len(ticks), space)
        return logged_actions(self.rows(ticks, ACTION_SOURCE_COLUMNS), space)

    def outcomes(self, ticks: Ticks, fps: float | None = None) -> Inputs:
        """`reward` and `done` over the same rows as `inputs`, as far as the log has them."""
        return self.steps.outcomes(self.edges_us(ticks, fps)) if self.steps else {}

    def done_frame(self, ticks: Ticks) -> int | None:
        """The place, among a sample's ticks, of the frame in whose time its episode ends."""
        places = np.flatnonzero(self.outcomes(ticks).get("done", ()))
        return int(places[-1]) if len(places) else None

    def inputs_file(self, ticks: Ticks, fps: float) -> dict[str, Any]:
        """The arrays of an export's inputs.npz."""
        names = self.input_names or {"keys": [], "axes": []}
        columns = {"key_names": np.array(names["keys"], str), "axis_names": np.array(names["axes"], str)}
        if space := self.action_space:
            columns["action_names"] = np.array(space.names, str)
            columns |= {"action_ids": np.array(space.ids)} if space.ids else {}
        arrays = self.inputs(ticks, fps) | self.actions(ticks) | self.outcomes(ticks, fps)
        if space and space.is_choice and not space.ids:
            # Its place among this session's names would mean another action in the next file.
            arrays["action"] = np.array([*space.names, ""], str)[arrays["action"]]
        return {"format": np.array(FORMAT), **columns, **arrays}

    def depth_units(self, codes: NDArray[Any]) -> NDArray[np.float32]:
        """World depth along the view axis, NaN where unknown."""
        curve = stream.curve if (stream := self.capture.spec.depth) else None
        if curve is None:
            return np.asarray(codes * np.float32(self.depth_scale or np.nan), np.float32)
        return depth_of_each_code(curve, np.iinfo(codes.dtype).max + 1).take(codes)

    @property
    def depth_meaning(self) -> list[Any] | None:
        """All that turns this session's depth into world units. None where nothing does."""
        stream = self.capture.spec.depth
        if stream is None or not (stream.curve or self.depth_scale):
            return None
        return [stream.model_dump(), self.depth_scale]

    def surfaces(self, ticks: Ticks, size: Size | None = None) -> Iterator[NDArray[np.float32]] | None:
        """Each frame's world depth, infinite where it shows no surface. None without scaled depth."""
        if self.depth_meaning is None:
            return None
        return map(self.as_surfaces, self._depth_codes(ticks, size))

    def as_surfaces(self, codes: NDArray[Any]) -> NDArray[np.float32]:
        units = self.depth_units(codes)
        # The two ends of the range stand for no surface, and for anything farther.
        units[(codes == 0) | (codes == np.iinfo(codes.dtype).max) | np.isnan(units)] = np.inf
        return units

    def camera(self, states: States, size: Size | None = None) -> CameraTrack:
        framing = self.framing(size)
        intrinsics, positions, rotations = (
            states.of_frames(f"camera_{part}") for part in ("K", "pos", "rot")
        )
        return CameraTrack.from_log(framing.intrinsics(intrinsics), positions, rotations, framing.size)
