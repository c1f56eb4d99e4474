"""Frame periods in exact arithmetic, so that a time on the limit is on the right side of it."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

_FAST_LOG_PERIODS = Fraction(3, 4)
_RATE_TOLERANCE = 0.02
# A coarse timer's reading may itself be rounded to the millisecond.
_ROUNDING_US = 1100
_NEIGHBOUR_TICKS = 16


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


def is_near_rate(hz: float, fps: float) -> bool:
    return abs(hz / fps - 1) < _RATE_TOLERANCE


def _has_coarse_timer(steps_us: NDArray[np.int64], period_us: float) -> bool:
    """Whether ticks that come at the recording rate were timed in steps of over half a period, such as 1/64 s."""
    usual_us = steps_us[(steps_us > 0) & (steps_us < 2.5 * period_us)]
    if len(usual_us) < _NEIGHBOUR_TICKS or abs(usual_us.mean() / period_us - 1) > _RATE_TOLERANCE:
        return False
    single_us = usual_us[usual_us < period_us]
    if not len(single_us) or not period_us / 2 < (quantum_us := single_us.mean()) < 0.97 * period_us:
        return False
    errors_us = np.abs(usual_us - np.rint(usual_us / quantum_us) * quantum_us)
    return bool((errors_us < _ROUNDING_US).mean() > 0.99)


def tick_steps_us(ticks_us: NDArray[np.int64], fps: float) -> NDArray[np.int64]:
    """The time from each tick to the next.

    A coarse timer takes a double step now and then though no tick is missing. Such a step counts as one period,
    plus however much later the ticks after it are than those before.
    """
    steps_us, usual_us = np.diff(ticks_us), 1e6 / fps
    if not _has_coarse_timer(steps_us, usual_us):
        return steps_us
    lateness_sums = np.append(0, np.cumsum(ticks_us - ticks_us[0] - np.arange(len(ticks_us)) * usual_us))
    after = np.flatnonzero((steps_us > usual_us) & (steps_us < 2 * usual_us)) + 1
    first, end = (after - _NEIGHBOUR_TICKS).clip(0), (after + _NEIGHBOUR_TICKS).clip(max=len(ticks_us))
    late_before_us = (lateness_sums[after] - lateness_sums[first]) / (after - first)
    late_after_us = (lateness_sums[end] - lateness_sums[after]) / (end - after)
    true_us = np.rint(usual_us + (late_after_us - late_before_us).clip(0))
    steps_us[after - 1] = np.minimum(steps_us[after - 1], true_us)
    return steps_us
