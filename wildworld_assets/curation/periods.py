"""Frame periods in exact arithmetic, so that a time on the limit is on the right side of it."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.sources.logs.log_values import unit_mismatch as unit_mismatch

_FAST_LOG_PERIODS = Fraction(3, 4)
_RATE_TOLERANCE = 0.02


def period_us(fps: float) -> Fraction:
    return 1_000_000 / Fraction(str(fps))


def longest_within_us(periods: float, fps: float) -> int:
    """The longest whole time that is not over this many periods."""
    return math.floor(Fraction(str(periods)) * period_us(fps))


def is_fast_log(ticks_us: NDArray[np.int64], fps: float) -> bool:
    """Whether the engine ticks so much faster than the video that most ticks can have no frame."""
    if len(ticks_us) < 2:
        return False
    return Fraction(float(np.median(np.diff(ticks_us)))) < _FAST_LOG_PERIODS * period_us(fps)


def rate_hz(times_us: NDArray[np.int64]) -> float | None:
    """How many come each second, pauses and repeats left out."""
    steps_us = np.diff(times_us)
    if not len(steps_us := steps_us[steps_us > 0]):
        return None
    return float(1e6 / steps_us[steps_us <= 1.5 * np.median(steps_us)].mean())


def contradicted_rate(
    fps: float,
    frames_us: NDArray[np.int64],
    stamps_us: NDArray[np.int64],
    ticks_us: NDArray[np.int64],
    *,
    has_log: bool = True,
) -> str | None:
    """A warning, if the video's own times, its stamps and the log all speak against the declared rate."""
    video_hz, stamps_hz, log_hz = rate_hz(frames_us), rate_hz(stamps_us), rate_hz(ticks_us)
    rates = [hz for hz in (video_hz, stamps_hz, log_hz) if hz]
    if not (video_hz and log_hz) or any(abs(hz / fps - 1) < _RATE_TOLERANCE for hz in rates):
        return None
    log = f" and the log {log_hz:.4g} ticks" if has_log else ""
    return (
        f"fps is {fps:g} in session.json, but the video has {video_hz:.4g} frames a second{log}. "
        "Gaps and hours are judged by fps: set it to the recording rate."
    )
