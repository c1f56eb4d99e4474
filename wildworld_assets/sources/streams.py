"""Scanning a session's video files once each, and pairing their frames by time."""

from collections.abc import Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.spec import SessionSpec, StreamSpec
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.meters import FrameProgress, PaneMeter, ScanStoppedError, StoppableProgress
from wildworld_assets.video.index import FrameIndex, Resized
from wildworld_assets.video.luma import check_crop
from wildworld_assets.video.scan import scan_frames, scan_packets
from wildworld_assets.wording import counted, duration


@dataclass(frozen=True)
class StreamScan:
    frames: pl.DataFrame
    """The columns of both `qr_timestamps` and `frame_luma`."""
    width: int
    height: int
    content_hash: str
    warnings: list[str]
    traits: dict[str, list[str]] = field(default_factory=dict)
    """`FrameIndex.traits` of each stream that has any."""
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
    names = ("frame", "pts", "seek_pts")
    if depth is None:
        return pl.DataFrame({f"depth_{name}": partners for name in names})
    return seek_columns(depth).select(pl.col(name).gather(partners).alias(f"depth_{name}") for name in names)


def stored_hash(scan_facts: Mapping[str, Any], stream: str) -> str | None:
    """Of a stream's pictures, from the facts of `qr_timestamps`. The clock has none."""
    return scan_facts.get({"rgb": "content_hash", "depth": "depth_hash"}.get(stream, ""))


def changes_size(scan_facts: Mapping[str, Any], stream: str) -> bool:
    return "resized" in scan_facts.get("traits", {}).get(stream, ())


def traits_by_stream(indexes: Mapping[str, FrameIndex | None]) -> dict[str, list[str]]:
    return {name: index.traits for name, index in indexes.items() if index and index.traits}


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
            progress=progress if file == spec.rgb.file else _Unreported(progress),
        )
        for file in (clock_file, spec.rgb.file)
        if file
    }

    def scan(file: str) -> FrameIndex:
        with capture.local_file(file) as path:
            if file not in meters:
                return scan_packets(path, name=file, fps=spec.fps)
            return scan_frames(path, meters[file], name=file, fps=spec.fps, threads=threads)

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
    with capture.local_file(rgb.file) as path:
        return scan_packets(path, name=rgb.file, fps=capture.spec.fps).time_us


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
        stamp_us=stamps_us,
        time_us=times_us["rgb"],
        luma=pl.Series(meters[spec.rgb.file].luma, dtype=pl.Float64),
        thumbnail=pl.Series(meters[spec.rgb.file].thumbnails, dtype=pl.Binary),
        motion=pl.Series(meters[spec.rgb.file].motion, dtype=pl.Float64),
    )
    width, height = spec.rgb.crop[2:] if spec.rgb.crop else (rgb.width, rgb.height)
    traits = traits_by_stream({name: indexes[stream.file] for name, stream in spec.videos.items()})
    return StreamScan(
        frames, width, height, rgb.content_hash, warnings + rgb.notices, traits, rgb.resized, depth
    )
