"""Opening a video file safely."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from wildworld_assets.errors import CaptureError
from wildworld_assets.limits import MAX_SIDE_PIXELS as MAX_SIDE_PIXELS

# These formats name other files or hosts, which FFmpeg would go on to open.
_INDIRECT_FORMATS = {"concat", "dash", "hls", "image2", "imf", "lavfi", "rtp", "rtsp", "sap", "sdp", "vobsub"}
_OPEN_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": ",".join(sorted(set(av.formats_available) - _INDIRECT_FORMATS)),
}

_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image

VideoSource = Path | BinaryIO
"""A file on disk, or a seekable reader of one."""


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
