"""Opening a video file safely, and its timing: its rate, each frame's time and where to seek for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from numpy.typing import NDArray

from wildworld_assets.config.limits import MAX_SIDE_PIXELS
from wildworld_assets.errors import CaptureError

# These formats name other files or hosts, which FFmpeg would go on to open.
_INDIRECT_FORMATS = {"concat", "dash", "hls", "image2", "imf", "lavfi", "rtp", "rtsp", "sap", "sdp", "vobsub"}
_OPEN_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": ",".join(sorted(set(av.formats_available) - _INDIRECT_FORMATS)),
}
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
VideoSource = Path | BinaryIO
"""A file on disk, or a seekable reader of one."""
Span = tuple[float, float]
"""The part of a video that one session has: its first frame's time and its end, in seconds from the video's start."""
_ROUNDING = 0.01
_PACKETS_LOOKED_AT, _REORDERED_PACKETS = 256, 16
# Matroska keeps whole milliseconds.
_ROUNDING_US = 1500
# No codec moves a frame further than this from its place.
_REORDER_FRAMES = 16


@contextmanager
def open_video(
    source: VideoSource, *, name: str, threads: int = 1
) -> Iterator[tuple[InputContainer, VideoStream]]:
    """The container and its first video stream that is no cover picture. `name` is what messages call the file."""
    if not isinstance(source, Path):
        source.seek(0)
    try:
        container = av.open(
            f"file:{source}" if isinstance(source, Path) else source,
            "r",
            container_options=_OPEN_OPTIONS,
            metadata_errors="replace",
        )
    except (av.FFmpegError, EOFError) as error:
        raise CaptureError(
            f"{name} will not open as a video. It is empty, cut off or not a video file (a playlist or URL "
            "is refused). Copy it again; if the recorder crashed, record to MKV, which survives that."
        ) from error
    with container:
        stream = min(container.streams.video, key=_is_a_still, default=None)
        if stream is None or stream.codec_context is None or stream.disposition & _STILLS:
            raise CaptureError(f"{name} has no video stream that FFmpeg can decode. Check session.json.")
        check_size(stream.codec_context.width, stream.codec_context.height, name)
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = threads
        yield container, stream


def _is_a_still(stream: VideoStream) -> bool:
    """A cover picture or a thumbnail, whether or not it is marked as one."""
    if stream.disposition & _STILLS or stream.frames == 1:
        return True
    # Matroska counts no frames, but says how long each track is.
    return stream.metadata.get("DURATION", "").startswith("00:00:00.0")


def check_size(width: int, height: int, name: str) -> None:
    """Raises CaptureError if a side of the video `name` is over the limit."""
    if max(width, height) > MAX_SIDE_PIXELS:
        raise CaptureError(
            f"{name} is {width}×{height}, over the limit of {MAX_SIDE_PIXELS:,} pixels a side. "
            "Record at a smaller size."
        )


def header_fps(source: VideoSource, *, name: str) -> float:
    """The nominal rate where the mean agrees with it: the mean suffers from a short last frame."""
    with open_video(source, name=name) as (container, stream):
        mean, nominal = stream.average_rate or stream.guessed_rate, stream.guessed_rate
        if mean and stream.time_base and mean * stream.time_base == 1 and mean >= 1000:
            # Matroska with no rate gives that of its clock. Decoding order may leave holes among the last frames.
            pts = sorted({p.pts for p in islice(container.demux(stream), 300) if p.pts is not None})
            if steps := len(pts) * 3 // 4:
                mean = Fraction(round(steps / (pts[steps] - pts[0]) / stream.time_base)) or mean
    if not mean or not 0.001 <= mean <= 10_000:
        raise CaptureError(f"{name} does not say what its frame rate is. Download or copy it again.")
    return float(nominal if nominal and abs(nominal / mean - 1) < _ROUNDING else mean)


def first_time_us(source: VideoSource, *, name: str) -> int:
    """The first frame's presentation time, from which a FrameIndex counts."""
    with open_video(source, name=name) as (_, stream):
        return round((stream.start_time or 0) * (stream.time_base or 0) * 1_000_000)


def is_even(times_us: NDArray[np.int64]) -> bool:
    """Whether the frames at these times are evenly spaced, but for a container's rounding."""
    return len(times_us) > 2 and bool(np.ptp(np.diff(times_us)) <= _ROUNDING_US)


def converted_fps(source: VideoSource, *, name: str) -> float | None:
    """The rate of a file that FFmpeg wrote, if its first frames are evenly spaced. Nothing is decoded."""
    with open_video(source, name=name) as (container, stream):
        if not any(value.startswith("Lavf") for value in container.metadata.values()):
            return None
        try:
            packets = islice(container.demux(stream), _PACKETS_LOOKED_AT)
            pts = sorted(packet.pts for packet in packets if packet.pts is not None)
        except av.FFmpegError:
            return None
        if len(pts) == _PACKETS_LOOKED_AT:
            pts = pts[:-_REORDERED_PACKETS]
        times_us = np.rint(np.array(pts) * float(stream.time_base or 0) * 1e6).astype(np.int64)
        nominal = float(stream.guessed_rate or 0)
    if not is_even(times_us) or times_us[0] == times_us[-1]:
        return None
    measured = (len(times_us) - 1) * 1e6 / float(times_us[-1] - times_us[0])
    return nominal if abs(nominal / measured - 1) < 0.01 else round(measured, 3)


class Resized(NamedTuple):
    """A run of frames that are stored at another size than the stream's first, and the factors that undo that."""

    first_frame: int
    last_frame: int
    scale_x: float
    scale_y: float


@dataclass(frozen=True)
class FrameIndex:
    """One entry per frame shown, in order."""

    time_us: NDArray[np.int64]
    """From the first frame."""
    pts: NDArray[np.int64] | None
    """None if the stream's times do not tell its frames apart. It is then read by counting."""
    keyframe: NDArray[np.bool_]
    intact: NDArray[np.bool_]
    width: int
    height: int
    content_hash: str
    """Of the compressed pictures: the same for a copy under any name."""
    problems: list[str] = field(default_factory=list)
    stream_properties: list[str] = field(default_factory=list)
    """Any of `turned`, `hdr`, `stretched` and `resized`: how the pictures as shown differ from those stored."""
    resized: list[Resized] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    """What a user should know of the colours or shape of a stream that is whole."""
    code_bits: int = 8
    """Of the type that holds its luma codes: 8 or 16."""

    def __len__(self) -> int:
        return len(self.time_us)

    @property
    def seek_pts(self) -> NDArray[np.int64] | None:
        """The last keyframe shown at or before each frame, which also serves an open GOP's leading frames."""
        if self.pts is None:
            return None
        return self.pts[np.maximum.accumulate(np.where(self.keyframe, np.arange(len(self)), 0))]


def _usual_step(times: NDArray[np.float64], default: float) -> float:
    """The median over a dozen frames at a time, which neither repeats, reordering nor a pause can shift far."""
    reach = min(12, len(times) - 1)
    return max(0, float(np.median(times[reach:] - times[:-reach])) / reach if reach else 0) or default


def _without_restarts(times_us: NDArray[np.float64], period_us: float) -> NDArray[np.float64]:
    """Where recordings were joined and the times begin again, they go on instead."""
    times_us = times_us.copy()
    for restart in np.flatnonzero(np.diff(times_us) < -_REORDER_FRAMES * period_us) + 1:
        times_us[restart:] += (
            times_us[:restart].max() + period_us - times_us[restart:][:_REORDER_FRAMES].min()
        )
    return times_us


def _without_repeats(rising_us: NDArray[np.float64], period_us: float) -> NDArray[np.float64]:
    """Frames that share a time are spread evenly between their neighbours, if those leave just that room."""
    is_repeat = np.diff(rising_us) == 0
    shared = np.r_[False, is_repeat] | np.r_[is_repeat, False]
    edges = np.flatnonzero(np.diff(shared, prepend=False, append=False))
    times_us = rising_us.copy()
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        steps = np.arange(1, stop - start + 1)
        if start == 0:
            last_us = rising_us[stop] if stop < len(rising_us) else 0
            times_us[:stop] = last_us - steps[::-1] * period_us
        elif stop == len(rising_us):
            times_us[start:] = rising_us[start - 1] + steps * period_us
        else:
            room_us = rising_us[stop] - rising_us[start - 1]
            if abs(room_us / period_us - len(steps) - 1) < 0.5:
                times_us[start:stop] = rising_us[start - 1] + steps * room_us / (len(steps) + 1)
    return times_us


def rising_times(times_us: NDArray[np.float64], fps: float) -> NDArray[np.int64]:
    """Presentation times, in the order in which the frames came out, corrected so that each is after the last."""
    period_us = _usual_step(times_us, 1e6 / fps)
    # AVI numbers its packets in decoding order, so B-frames come out with each other's times.
    rising_us = _without_repeats(np.sort(_without_restarts(times_us, period_us)), period_us)
    indices = np.arange(len(rising_us))
    strictly_rising: NDArray[np.int64] = (
        np.maximum.accumulate(np.rint(rising_us).astype(np.int64) - indices) + indices
    )
    return strictly_rising


def frame_times(
    pts: Sequence[int | None], time_base: Fraction | None, fps: float
) -> tuple[NDArray[np.int64], NDArray[np.int64] | None]:
    """`time_us` and `pts` of a FrameIndex. A stream with no times runs at `fps`."""
    if time_base is None or None in pts or (len(pts) > 1 and len(set(pts)) == 1):
        return np.rint(np.arange(len(pts)) * 1e6 / fps).astype(np.int64), None
    given = np.array(pts, dtype=np.int64)
    time_us = rising_times((given - given.min()) * float(time_base * 1_000_000), fps)
    time_us -= time_us[0]
    return time_us, given if (np.diff(given) > 0).all() else None
