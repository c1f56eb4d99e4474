"""Scanning a session's video files once each: the QR clock, luma and changes, with frames paired by time."""

from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import cv2
import numpy as np
import polars as pl
from numpy.typing import NDArray
from platformdirs import user_state_path

from wildworld_assets.errors import CaptureError
from wildworld_assets.hashing import digest
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SessionSpec, StreamSpec
from wildworld_assets.sources.pictures import open_pictures
from wildworld_assets.sources.qr_clock import ClockReader
from wildworld_assets.storage import FileInfo
from wildworld_assets.video.changes import ChangeMeter, small_picture
from wildworld_assets.video.container import FrameIndex, Resized, Span, VideoSource
from wildworld_assets.video.display import LumaPlane, Thumbnailer, check_crop
from wildworld_assets.video.scan import content_hash, scan_frames, scan_packets
from wildworld_assets.wording import counted, duration

_CONFIRMED: set[str] = set()
Picture = NDArray[Any]
_MOTION_SIZE = (96, 54)
_THUMBNAIL_PIXELS = 128
# Shorter than the default runs that reject a sample, so that every such run has a thumbnail in it.
_THUMBNAIL_EVERY_FRAMES = 15


class FrameProgress(Protocol):
    def expect(self, frames: int | None) -> None:
        """Start counting from 0, towards the number that the header gives."""

    def advance(self, frames: int = 1) -> None:
        """More frames are done. May raise to stop the scan."""


class ScanStoppedError(Exception):
    """Nothing waits for this scan's result any more."""


class StoppableProgress:
    """Passes progress on until it is stopped, and then ends the scan at its next frame."""

    def __init__(self, progress: FrameProgress) -> None:
        self._progress, self._is_stopped = progress, False

    def stop(self) -> None:
        self._is_stopped = True

    def expect(self, frames: int | None) -> None:
        self._progress.expect(frames)

    def advance(self, frames: int = 1) -> None:
        if self._is_stopped:
            raise ScanStoppedError
        self._progress.advance(frames)


class PaneMeter:
    def __init__(
        self, *, rgb: StreamSpec | None, clock: StreamSpec | None, fps: float, progress: FrameProgress
    ) -> None:
        self._rgb, self._clock, self._fps, self._progress = rgb, clock, fps, progress

    def start(self, expected_frames: int | None) -> None:
        self.luma: list[float] = []
        self.motion: list[float | None] = []
        self.thumbnails: list[bytes | None] = []
        self._thumbnailer = Thumbnailer(self._rgb.crop if self._rgb else None, _THUMBNAIL_PIXELS)
        self.changes = ChangeMeter(self._fps)
        self.stamps_us: list[int | None] = []
        self._small: NDArray[Any] | None = None
        self._reader = ClockReader()
        self._progress.expect(expected_frames)

    def measure(self, luma: LumaPlane) -> None:
        if self._rgb:
            self._measure_picture(luma.cropped(self._rgb.crop, self._rgb.file))
        if self._clock:
            self.stamps_us.append(
                self._reader.read(luma.cropped(self._clock.crop, self._clock.file).as_bytes())
            )
        self._progress.advance()

    def _measure_picture(self, picture: LumaPlane) -> None:
        is_due = len(self.luma) % _THUMBNAIL_EVERY_FRAMES == 0
        self.thumbnails.append(self._thumbnailer.jpeg(picture) if is_due else None)
        self.luma.append(picture.mean())
        self.changes.measure(small_picture(picture))
        before, self._small = self._small, cv2.resize(picture.codes, _MOTION_SIZE)
        if before is None or before.dtype != self._small.dtype:
            self.motion.append(None)
        else:
            self.motion.append(cv2.norm(before, self._small, cv2.NORM_L1) / before.size * picture.gain)


@dataclass(frozen=True)
class StreamScan:
    frames: pl.DataFrame
    """The columns of `qr_timestamps`, `frame_luma` and `frame_changes`."""
    width: int
    height: int
    content_hash: str
    warnings: list[str]
    stream_properties: dict[str, list[str]] = field(default_factory=dict)
    """`FrameIndex.stream_properties` of each stream that has any."""
    resized: list[Resized] = field(default_factory=list)
    depth: FrameIndex | None = None


def nearest_partners(times_us: NDArray[np.int64], other_us: NDArray[np.int64], fps: float) -> pl.Series:
    """For each time, the place of the nearest of the rising `other_us` within half a period, or null."""
    after = np.searchsorted(other_us, times_us).clip(0, len(other_us) - 1)
    before = (after - 1).clip(0)
    nearest = np.where(
        np.abs(other_us[before] - times_us) <= np.abs(other_us[after] - times_us), before, after
    )
    too_far = np.abs(other_us[nearest] - times_us) > 500_000 / fps
    return pl.Series(nearest, dtype=pl.Int64).scatter(np.flatnonzero(too_far), None)


def seek_columns(index: FrameIndex) -> pl.DataFrame:
    """`frame`, `pts`, `seek_pts`, `keyframe` and `intact` for every frame of a stream."""

    def optional(values: NDArray[Any] | None) -> pl.Series:
        return pl.Series([None] * len(index) if values is None else values, dtype=pl.Int64)

    return pl.DataFrame(
        {
            "frame": np.arange(len(index)),
            "pts": optional(index.pts),
            "seek_pts": optional(index.seek_pts),
            "keyframe": index.keyframe,
            "intact": index.intact,
        }
    )


def depth_columns(depth: FrameIndex | None, partners: pl.Series) -> pl.DataFrame:
    """`depth_frame`, `depth_pts` and `depth_seek_pts` of each RGB frame's partner."""
    names = ("frame", "pts", "seek_pts")
    if depth is None:
        return pl.DataFrame({f"depth_{name}": partners for name in names})
    return seek_columns(depth).select(pl.col(name).gather(partners).alias(f"depth_{name}") for name in names)


def stored_hash(scan_metadata: Mapping[str, Any], stream: str) -> str | None:
    """Of a stream's pictures, from the metadata of `qr_timestamps`. The clock has none."""
    return scan_metadata.get({"rgb": "content_hash", "depth": "depth_hash"}.get(stream, ""))


def changes_size(scan_metadata: Mapping[str, Any], stream: str) -> bool:
    """Whether the stream's pictures change size, from the metadata of `qr_timestamps`."""
    return "resized" in scan_metadata.get("traits", {}).get(stream, ())


def stream_properties_by_stream(indexes: Mapping[str, FrameIndex | None]) -> dict[str, list[str]]:
    """For the streams that have any."""
    return {
        name: index.stream_properties for name, index in indexes.items() if index and index.stream_properties
    }


class _Unreported:
    """Progress is counted in RGB frames, but any file's scan must notice a request to stop."""

    def __init__(self, progress: FrameProgress) -> None:
        self._progress = progress

    def expect(self, frames: int | None) -> None:
        pass

    def advance(self, frames: int = 1) -> None:
        self._progress.advance(0)


def _scan_files(
    capture: Capture, threads: int, progress: StoppableProgress, *, side_by_side: bool
) -> tuple[dict[str, FrameIndex], dict[str, PaneMeter]]:
    spec = capture.spec
    clock_file = spec.videos["clock"].file if "clock" in spec.videos else None
    meters = {
        file: PaneMeter(
            rgb=spec.rgb if file == spec.rgb.file else None,
            clock=spec.clock if file == clock_file else None,
            fps=spec.fps,
            progress=progress if file == spec.rgb.file else _Unreported(progress),
        )
        for file in (clock_file, spec.rgb.file)
        if file
    }

    def scan(file: str) -> FrameIndex:
        stream = next(stream for stream in spec.videos.values() if stream.file == file)
        with capture.whole_video(stream) as video:
            if file not in meters:
                return scan_packets(video, name=file, fps=spec.fps)
            return scan_frames(
                video, meters[file], name=file, fps=spec.fps, threads=threads, span=stream.span
            )

    # The cheap files first, so that a fault in one is found before the long decode.
    files = list(dict.fromkeys(stream.file for stream in reversed(spec.videos.values())))
    if not side_by_side:
        return {file: scan(file) for file in files}, meters
    with ThreadPoolExecutor(2) as pool:
        scans = {file: pool.submit(scan, file) for file in files}
        try:
            wait(scans.values(), return_when=FIRST_EXCEPTION)
        finally:
            progress.stop()
    # A file's own fault is raised before that of one which it stopped.
    files.sort(key=lambda file: isinstance(scans[file].exception(), ScanStoppedError))
    return {file: scans[file].result() for file in files}, meters


def _length_warnings(
    rgb: StreamSpec, rgb_us: NDArray[np.int64], other: StreamSpec, other_us: NDArray[np.int64], fps: float
) -> list[str]:
    warnings = []
    if unpaired := nearest_partners(rgb_us, other_us, fps).null_count():
        warnings.append(
            f"{other.file} has no frame for {unpaired:,} of the {len(rgb_us):,} frames of {rgb.file} "
            f"({duration(unpaired / fps)}). They cannot be used."
        )
    if surplus := int((other_us > rgb_us[-1] + 500_000 / fps).sum()):
        warnings.append(
            f"{rgb.file} ends {counted(surplus, 'frame')} ({duration(surplus / fps)}) before {other.file} does. "
            f"Its {len(rgb_us):,} frames are used, and the rest is lost."
        )
    return warnings


def _codes(meter: PaneMeter, clock: FrameIndex, file: str) -> pl.Series:
    # A damaged clock frame may be a patched copy of an earlier one, code and all.
    codes = pl.Series(meter.stamps_us, dtype=pl.Int64).scatter(np.flatnonzero(~clock.intact), None)
    if codes.null_count() == len(codes):
        raise CaptureError(
            f"no frame of {file} shows a readable QR code of the time. Check that the clock was in "
            "view while recording, and the clock's file and crop in session.json."
        )
    return codes


def stamps_by_time(spec: SessionSpec, times_us: NDArray[np.int64]) -> pl.Series:
    """Null unless the session has `sync: time`."""
    if spec.sync != "time":
        return pl.Series([None] * len(times_us), dtype=pl.Int64)
    return pl.Series(times_us - times_us[0] + round((spec.rgb.first_frame_ms or 0) * 1000))


def frame_times_us(capture: Capture) -> NDArray[np.int64]:
    """From the video's packets, with no decoding."""
    rgb = capture.spec.rgb
    if not rgb.is_video:
        with open_pictures(capture) as pictures:
            return np.rint(np.arange(pictures.count) * 1e6 / capture.spec.fps).astype(np.int64)
    with capture.whole_video(rgb) as video:
        return scan_packets(video, name=rgb.file, fps=capture.spec.fps, span=rgb.span).time_us


def scan_streams(
    capture: Capture, *, threads: int, progress: FrameProgress, side_by_side: bool = False
) -> StreamScan:
    """`side_by_side` reads two files at once, as several threads always do."""
    spec = capture.spec
    indexes, meters = _scan_files(
        capture, threads, StoppableProgress(progress), side_by_side=side_by_side or threads > 1
    )
    rgb = indexes[spec.rgb.file]
    times_us = {name: indexes[s.file].time_us + round(s.start_ms * 1000) for name, s in spec.videos.items()}
    warnings = [problem for index in indexes.values() for problem in index.problems]
    for name, stream in list(spec.videos.items())[1:]:
        warnings += _length_warnings(spec.rgb, times_us["rgb"], stream, times_us[name], spec.fps)

    stamps_us = stamps_by_time(spec, rgb.time_us)
    if clock := spec.videos.get("clock"):
        codes = _codes(meters[clock.file], indexes[clock.file], clock.file)
        stamps_us = codes.gather(nearest_partners(times_us["rgb"], times_us["clock"], spec.fps))
    depth, depth_partners = None, pl.Series([None] * len(rgb), dtype=pl.Int64)
    if spec.depth:
        depth = indexes[spec.depth.file]
        check_crop(spec.depth.crop, depth.width, depth.height, spec.depth.file)
        depth_partners = nearest_partners(times_us["rgb"], times_us["depth"], spec.fps)
    frames = seek_columns(rgb).with_columns(
        *depth_columns(depth, depth_partners),
        *meters[spec.rgb.file].changes.columns(),
        stamp_us=stamps_us,
        time_us=times_us["rgb"],
        luma=pl.Series(meters[spec.rgb.file].luma, dtype=pl.Float64),
        thumbnail=pl.Series(meters[spec.rgb.file].thumbnails, dtype=pl.Binary),
        motion=pl.Series(meters[spec.rgb.file].motion, dtype=pl.Float64),
    )
    width, height = spec.rgb.crop[2:] if spec.rgb.crop else (rgb.width, rgb.height)
    stream_properties = stream_properties_by_stream(
        {name: indexes[stream.file] for name, stream in spec.videos.items()}
    )
    return StreamScan(
        frames, width, height, rgb.content_hash, warnings + rgb.notices, stream_properties, rgb.resized, depth
    )


def stamp_of(info: FileInfo) -> str:
    """While this stays the same, so does the file."""
    return f"{info.version}-{info.touched_ns}"


def has_pictures(
    uri: str,
    info: FileInfo,
    whole_video: Callable[[], AbstractContextManager[VideoSource]],
    *,
    wanted_hash: str,
    changes_size: bool,
    span: Span | None,
) -> bool:
    """Reads the whole file, once on each machine: a DataLoader starts new workers for every epoch."""
    if (key := digest([uri, stamp_of(info), wanted_hash])) in _CONFIRMED:
        return True
    mark = user_state_path("wildworld") / "checked-videos" / key
    with suppress(OSError):
        if mark.exists():
            _CONFIRMED.add(key)
            return True
    try:
        with whole_video() as video:
            if content_hash(video, name=uri, changes_size=changes_size, span=span) != wanted_hash:
                return False
    except CaptureError:
        return False
    _CONFIRMED.add(key)
    # With a read-only home, each process checks for itself.
    with suppress(OSError):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return True
