"""Frame periods in exact arithmetic, and the one index map from a clip's frames to a sample's."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

_FAST_LOG_PERIODS = Fraction(3, 4)
_RATE_TOLERANCE = 0.02
# A coarse timer's reading may itself be rounded to the millisecond.
_ROUNDING_US = 1100
_NEIGHBOUR_TICKS = 16
CLIP_FRAMES = 81
CLIP_FPS = 16
# Two clocks that both claim one rate may differ by this much, as 29.97 does from 30.
_RATE_SLACK = 0.005
# Matroska keeps times in milliseconds.
_ROUNDING_S = 0.001
JITTER_PERIODS = 0.1


def period_us(fps: float) -> Fraction:
    """One frame period, exactly."""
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
    """Whether a measured rate passes for `fps`."""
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


def window_offsets(
    source_fps: float, *, frames: int = CLIP_FRAMES, fps: float = CLIP_FPS
) -> NDArray[np.int64]:
    """For each frame of a window, the nearest of a sample's frames, if those come at `source_fps`."""
    return np.floor(np.arange(frames) * source_fps / fps + 0.5).astype(np.int64)


def window_starts(sample_frames: int, offsets: NDArray[np.int64], stride: int | None) -> range:
    """Where in a steady sample each of its windows begins. With no stride they do not overlap."""
    span = int(offsets[-1]) + 1
    return range(0, sample_frames - span + 1, stride or span)


def _frames_in_row(source_fps: float, fps: float) -> int:
    return max(1, math.ceil(source_fps / fps - JITTER_PERIODS))


def place_after_row(times_us: NDArray[np.int64], last: int, source_fps: float, fps: float) -> int:
    """The first frame beyond the period that a window's last row covers. It may be one past the end."""
    count, frame_us = _frames_in_row(source_fps, fps), 1e6 / source_fps
    if (
        last + count < len(times_us)
        and abs((times_us[last + count] - times_us[last]) / frame_us - count) <= 1
    ):
        return last + count
    end_us = times_us[last] + round(1e6 / fps - JITTER_PERIODS * frame_us)
    return max(last + 1, int(times_us.searchsorted(end_us)))


class Timeline:
    """The times of a sample's frames.

    Where they come at the recording rate, a window counts frames, so jitter never decides between two
    neighbours. Anywhere else it takes the frames nearest in time, or, with `frames_stand`, those on the screen.
    """

    def __init__(self, times_us: NDArray[np.int64], source_fps: float, *, frames_stand: bool = False) -> None:
        self._times_us, self._source_fps, self.frames_stand = times_us, source_fps, frames_stand
        self._periods = (np.maximum.accumulate(times_us) - times_us[0]) * (source_fps / 1e6)
        self._lateness = self._periods - np.arange(len(times_us))

    @cached_property
    def is_steady(self) -> bool:
        """Whether no stretch is more than a period longer or shorter than its count of frames says."""
        if self.frames_stand and np.abs(np.diff(self._lateness)).max(initial=0) > 0.25:
            return False
        slack = _RATE_SLACK * self._periods
        drifts = (self._lateness - slack, -self._lateness - slack)
        return all((drift - np.minimum.accumulate(drift)).max() <= 1 for drift in drifts)

    @property
    def fps(self) -> float:
        """The mean rate at which the frames really come."""
        if self.is_steady or not self._periods[-1]:
            return self._source_fps
        return round(float(self._source_fps * (len(self._periods) - 1) / self._periods[-1]), 3)

    def window(self, start: int, frames: int, fps: float | None) -> NDArray[np.int64] | None:
        """The places of a window's frames, or None if it does not fit. With no `fps` it takes every frame."""
        counted = start + window_offsets(self._source_fps, frames=frames, fps=fps or self._source_fps)
        fits = counted[-1] < len(self._periods)
        if fps is None or self.is_steady:
            return counted if fits else None
        if self.frames_stand:
            shown = (
                self._periods[start]
                + np.arange(frames) * self._source_fps / fps
                + _ROUNDING_S * self._source_fps
            )
            return (
                self._periods.searchsorted(shown, side="right") - 1
                if shown[-1] < self._periods[-1] + 1
                else None
            )
        if fits and np.abs(self._lateness[counted] - self._lateness[start]).max() <= 0.5:
            return counted
        wanted = self._periods[start] + np.arange(frames) * self._source_fps / fps
        if wanted[-1] > self._periods[-1] + self._source_fps / self.fps / 2:
            return None
        return np.asarray(self._midpoints.searchsorted(wanted, side="right").clip(min=start), np.int64)

    @cached_property
    def _midpoints(self) -> NDArray[np.float64]:
        return np.asarray((self._periods[1:] + self._periods[:-1]) / 2, np.float64)

    def starts(self, frames: int, fps: float | None, stride: int | None) -> Sequence[int]:
        """Where each window begins. With no stride they do not overlap."""
        if fps is None or self.is_steady:
            offsets = window_offsets(self._source_fps, frames=frames, fps=fps or self._source_fps)
            return window_starts(len(self._periods), offsets, stride)
        starts, start = [], 0
        while start < len(self._periods) and (places := self.window(start, frames, fps)) is not None:
            starts.append(start)
            start = start + stride if stride else int(places[-1]) + 1
        return starts

    def place_after_row(self, last: int, fps: float | None) -> int:
        """The first frame beyond the time of a window that ends at `last`."""
        return place_after_row(self._times_us, int(last), self._source_fps, fps or self._source_fps)

    def step_starts(self, frames: int, fps: float | None, done_frame: int | None) -> Sequence[int]:
        """The same with no stride, for an agent's steps: no two windows share a reward.

        The last one moves on until its time holds `done_frame`, or an episode's end would seldom be seen.
        """

        def after(start: int) -> int | None:
            places = self.window(start, frames, fps)
            return None if places is None else self.place_after_row(places[-1], fps)

        starts, start = [], 0
        if self.is_steady:
            offsets = window_offsets(self._source_fps, frames=frames, fps=fps or self._source_fps)
            span = int(offsets[-1]) + _frames_in_row(self._source_fps, fps or self._source_fps)
            starts = list(window_starts(len(self._periods), offsets, span))
        else:
            while start < len(self._periods) and (following := after(start)) is not None:
                starts.append(start)
                start = following
        if starts and done_frame is not None:
            later = range(starts[-1], len(self._periods))
            # The first start whose window reaches that far, or does not fit.
            start = later.start + bisect_right(
                later, done_frame, key=lambda s: after(s) or len(self._periods)
            )
            starts[-1] = start if start in later and after(start) else start - 1
        return starts


def clip_id(session: str, first_tick: int) -> str:
    """The id of the clip that starts at this tick."""
    return f"{session}-c{first_tick:07d}"


def parse_clip_id(clip: str) -> tuple[str, int]:
    """The session and the first tick."""
    session, _, first_tick = clip.rpartition("-c")
    return session, int(first_tick)
