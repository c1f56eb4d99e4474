"""A file's frame rate, for a video that comes with no other word on it."""

from wildworld_assets.errors import CaptureError
from wildworld_assets.video.container import VideoSource, open_video

_ROUNDING = 0.01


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
