"""Whether a recording of variable rate has since been converted to a constant one."""

from itertools import islice

import av
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.video.container import VideoSource, open_video

_PACKETS_LOOKED_AT, _REORDERED_PACKETS = 256, 16
# Matroska keeps whole milliseconds.
_ROUNDING_US = 1500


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
