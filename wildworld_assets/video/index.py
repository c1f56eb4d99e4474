"""When each frame of a stream is shown, and where decoding must start to reach it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# No codec moves a frame further than this from its place.
_REORDER_FRAMES = 16


class Resized(NamedTuple):
    """A run of frames that are stored at another size than the stream's first, and the factors that mend that."""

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
    for place in np.flatnonzero(np.diff(times_us) < -_REORDER_FRAMES * period_us) + 1:
        times_us[place:] += times_us[:place].max() + period_us - times_us[place:][:_REORDER_FRAMES].min()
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
        elif abs((room_us := rising_us[stop] - rising_us[start - 1]) / period_us - len(steps) - 1) < 0.5:
            times_us[start:stop] = rising_us[start - 1] + steps * room_us / (len(steps) + 1)
    return times_us


def rising_times(times_us: NDArray[np.float64], fps: float) -> NDArray[np.int64]:
    """Presentation times, in the order in which the frames came out, mended so that each is after the last."""
    period_us = _usual_step(times_us, 1e6 / fps)
    # AVI numbers its packets in decoding order, so B-frames come out with each other's times.
    rising_us = _without_repeats(np.sort(_without_restarts(times_us, period_us)), period_us)
    places = np.arange(len(rising_us))
    mended: NDArray[np.int64] = np.maximum.accumulate(np.rint(rising_us).astype(np.int64) - places) + places
    return mended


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
