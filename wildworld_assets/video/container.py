"""Opening a video file safely, and what its header and packet times say of its rate."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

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
_ROUNDING = 0.01
_PACKETS_LOOKED_AT, _REORDERED_PACKETS = 256, 16
# Matroska keeps whole milliseconds.
_ROUNDING_US = 1500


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
    if max(width, height) > MAX_SIDE_PIXELS:
        raise CaptureError(
            f"{name} is {width}×{height}, over the limit of {MAX_SIDE_PIXELS:,} pixels a side. "
            "Record at a smaller size."
        )


def header_fps(source: VideoSource, *, name: str) -> float:
    """The nominal rate where the mean agrees with it: the mean suffers from a short last frame."""
    with open_video(source, name=name) as (_, stream):
        mean, nominal = stream.average_rate or stream.guessed_rate, stream.guessed_rate
    if not mean or not 0.001 <= mean <= 10_000:
        raise CaptureError(f"{name} does not say what its frame rate is. Download or copy it again.")
    return float(nominal if nominal and abs(nominal / mean - 1) < _ROUNDING else mean)


def first_time_us(source: VideoSource, *, name: str) -> int:
    """The first frame's presentation time, from which a FrameIndex counts."""
    with open_video(source, name=name) as (_, stream):
        return round((stream.start_time or 0) * (stream.time_base or 0) * 1_000_000)


def is_even(times_us: NDArray[np.int64]) -> bool:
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
