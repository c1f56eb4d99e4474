"""Measuring a few stretches of a capture, and reading a few lines of its log, without reading the rest."""

import io
from collections.abc import Sequence
from typing import BinaryIO

import cv2
import numpy as np
import polars as pl
import pyarrow as pa

from wildworld_assets.config.limits import LimitError
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import StreamSpec
from wildworld_assets.sources.json_text import EncodingError, text_encoding
from wildworld_assets.sources.logs.engine_log import EngineLog
from wildworld_assets.sources.scan import PaneMeter, nearest_partners
from wildworld_assets.video.container import rising_times
from wildworld_assets.video.scan import read_stretch

_PROBE_BYTES = 32 * 2**10
_LARGEST_PIECE_BYTES = 16 * 2**20
_STRETCHES = 3
_MARGIN_FRAMES = 4
# Large pictures get short stretches, so that the whole takes seconds.
_PIXELS_PER_STRETCH = 40 * 1280 * 720
_FRAMES_PER_STRETCH = (20, 150)


class LogProbe:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        start = file.read(4)
        marked = {"utf-16": "utf-16-le" if start.startswith(b"\xff") else "utf-16-be"}
        self._encoding = marked.get(text_encoding(start), text_encoding(start))
        self.typos: list[str] = []
        self.size_bytes = file.seek(0, io.SEEK_END)

    def _piece(self, start: int, length: int) -> pl.DataFrame:
        """A line that the piece cuts counts as torn, and is left out."""
        self._file.seek(start - start % 4)
        log = EngineLog(io.BytesIO(self._file.read(length)), self._name, encoding=self._encoding)
        ticks = pl.DataFrame(pa.concat_tables(log.batches()))
        self.typos = self.typos or log.typos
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


class _Unwatched:
    def expect(self, frames: int | None) -> None:
        pass

    def advance(self, frames: int = 1) -> None:
        pass


def _measure(
    capture: Capture, stream: StreamSpec, span_s: tuple[float, float], *, is_clock: bool
) -> pl.DataFrame:
    meter = PaneMeter(
        rgb=None if is_clock else stream,
        clock=stream if is_clock else None,
        fps=capture.spec.fps,
        progress=_Unwatched(),
    )
    meter.start(None)
    times_us, beyond, sizes, greys = [], [], [], []
    with capture.open_video(stream) as file:
        start_s = span_s[0] - stream.start_ms / 1000
        for time_us, luma in read_stretch(
            file, start_s, span_s[1], name=stream.file, fps=capture.spec.fps, span=stream.span
        ):
            meter.measure(luma)
            if stream is capture.spec.rgb and capture.spec.sync == "clock":
                greys.append(
                    cv2.imencode(".bmp", luma.cropped(stream.crop, stream.file).as_bytes())[1].tobytes()
                )
            sizes.append(f"{luma.frame.width}×{luma.frame.height}")
            times_us.append(time_us + round(stream.start_ms * 1000))
            # Compression alone overshoots black and white by a few codes.
            codes, slack = luma.cropped(stream.crop, stream.file).codes[::8, ::8], 8 / luma.gain
            beyond.append(float(((codes < luma.black - slack) | (codes > luma.white + slack)).mean()))
    mended_us = (
        rising_times(np.array(times_us, float), capture.spec.fps) if times_us else np.empty(0, np.int64)
    )
    columns = {"time_us": pl.Series(mended_us, dtype=pl.Int64)}
    columns["size"] = pl.Series(sizes, dtype=pl.String)
    if greys:
        columns["grey"] = pl.Series(greys, dtype=pl.Binary)
    if is_clock:
        return pl.DataFrame(columns | {"stamp_us": pl.Series(meter.stamps_us, dtype=pl.Int64)})
    measured: dict[str, Sequence[float | None]] = {
        "luma": meter.luma,
        "motion": meter.motion,
        "beyond_range": beyond,
    }
    return pl.DataFrame(
        columns | {name: pl.Series(values, dtype=pl.Float64) for name, values in measured.items()}
    )


def _partners(rgb: pl.DataFrame, other: pl.DataFrame, fps: float) -> pl.DataFrame:
    if other.is_empty():
        return other.clear(rgb.height)
    return other.select(
        pl.all().gather(nearest_partners(rgb["time_us"].to_numpy(), other["time_us"].to_numpy(), fps))
    )


def _stretch(capture: Capture, start_s: float, seconds: float) -> pl.DataFrame:
    spec = capture.spec
    frames = _measure(capture, spec.rgb, (start_s, seconds), is_clock=False)

    def beside(stream: StreamSpec, *, is_clock: bool) -> pl.DataFrame:
        if (stream.file, stream.start_ms) == (spec.rgb.file, spec.rgb.start_ms):
            return _measure(capture, stream, (start_s, seconds), is_clock=is_clock)
        wider = (start_s - _MARGIN_FRAMES / spec.fps, seconds + 2 * _MARGIN_FRAMES / spec.fps)
        return _partners(frames, _measure(capture, stream, wider, is_clock=is_clock), spec.fps)

    if "clock" in spec.videos:
        clock = beside(spec.videos["clock"], is_clock=True)
        frames = frames.with_columns(clock["stamp_us"])
    if spec.depth:
        depth = beside(spec.depth, is_clock=False)
        frames = frames.with_columns(depth_motion=depth["motion"], has_depth=depth["time_us"].is_not_null())
    return frames


def probe_stretches(capture: Capture, *, seconds: float | None, pixels: int) -> list[pl.DataFrame]:
    """From the start, middle and end: per RGB frame, its time and measures, with those of its partners."""
    length_s = float(np.clip(_PIXELS_PER_STRETCH // pixels, *_FRAMES_PER_STRETCH)) / capture.spec.fps
    if seconds and seconds <= _STRETCHES * length_s:
        starts, length_s = np.arange(_STRETCHES) * seconds / _STRETCHES, seconds / _STRETCHES
    else:
        starts = np.unique(np.linspace(0, (seconds or length_s) - length_s, _STRETCHES))
    stretches = [_stretch(capture, float(start_s), length_s) for start_s in starts]
    return [stretch for stretch in stretches if not stretch.is_empty()]
