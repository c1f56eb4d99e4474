"""A few seconds of a stream, from anywhere in it, without an index."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import av
from av.video.reformatter import ColorRange

from wildworld_assets.errors import CaptureError
from wildworld_assets.video.container import VideoSource, open_video
from wildworld_assets.video.display import LumaPlane, shown_luma
from wildworld_assets.video.scan import StreamPass, picture_notices


@dataclass(frozen=True)
class StreamHeader:
    """What a file claims, which a scan may not bear out."""

    codec: str
    pixel_format: str
    width: int
    height: int
    seconds: float | None
    has_range_tag: bool
    stream_properties: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    follows_a_still: bool = False
    """Whether a cover picture comes before it in the file."""
    starts_late: bool = False


def read_header(source: VideoSource, *, name: str) -> StreamHeader:
    with open_video(source, name=name) as (container, stream):
        stream_pass = StreamPass(container, stream)
        if (first := next(stream_pass.frames(), None)) is None:
            raise CaptureError(f"{name} holds no frame that can be decoded. Copy or record it again.")
        is_tagged = first.color_range != ColorRange.UNSPECIFIED or not first.format.name.startswith("yuv")
        display = stream_pass.display(first, name)
        return StreamHeader(
            stream.codec_context.name,
            first.format.name,
            *display.size,
            stream_pass.claimed_seconds,
            is_tagged,
            display.stream_properties,
            picture_notices(display, name),
            follows_a_still=stream.index != container.streams.video[0].index,
            starts_late=bool(stream.start_time),
        )


def read_stretch(
    source: VideoSource, start_s: float, seconds: float, *, name: str, fps: float
) -> Iterator[tuple[int, LumaPlane]]:
    """Each frame of the stretch, with its time from the stream's first frame in microseconds.

    The times are the file's own. `rising_times` mends those that repeat or are out of order.
    """
    with open_video(source, name=name, threads=2) as (container, stream):
        stream_pass = StreamPass(container, stream)
        origin_s = float((stream.start_time or 0) * (stream.time_base or 0))
        if start_s > 0 and stream.time_base:
            with suppress(av.FFmpegError):
                container.seek(round((origin_s + start_s) / stream.time_base), stream=stream)
        has_begun = False
        for count, frame in enumerate(stream_pass.frames()):
            time_s = (
                count / fps if frame.pts is None else float(frame.pts * (stream.time_base or 0)) - origin_s
            )
            # Times in decoding order stray by a few frames, so only the first and last few can be wrong.
            if time_s >= start_s + seconds:
                return
            has_begun = has_begun or time_s >= start_s - 1e-6
            if has_begun:
                yield round(time_s * 1e6), shown_luma(frame, stream_pass.display(frame, name))
