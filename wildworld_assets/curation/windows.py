"""The one index map from a clip's frames to a sample's."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

CLIP_FRAMES = 81
CLIP_FPS = 16
# Two clocks that both claim one rate may differ by this much, as 29.97 does from 30.
_RATE_SLACK = 0.005
# Matroska keeps times in milliseconds.
_ROUNDING_S = 0.001


def window_offsets(
    source_fps: float, *, frames: int = CLIP_FRAMES, fps: float = CLIP_FPS
) -> NDArray[np.int64]:
    """For each frame of a window, the nearest of a sample's frames, if those come at `source_fps`."""
    return np.floor(np.arange(frames) * source_fps / fps + 0.5).astype(np.int64)


def window_starts(sample_frames: int, offsets: NDArray[np.int64], stride: int | None) -> range:
    """Where in a steady sample each of its windows begins. With no stride they do not overlap."""
    span = int(offsets[-1]) + 1
    return range(0, sample_frames - span + 1, stride or span)


class Timeline:
    """The times of a sample's frames.

    Where they come at the recording rate, a window counts frames, so jitter never decides between two
    neighbours. Anywhere else it takes the frames nearest in time, or, with `frames_stand`, those on the screen.
    """

    def __init__(self, times_us: NDArray[np.int64], source_fps: float, *, frames_stand: bool = False) -> None:
        self._source_fps, self.frames_stand = source_fps, frames_stand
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


def clip_id(session: str, first_tick: int) -> str:
    return f"{session}-c{first_tick:07d}"


def parse_clip_id(clip: str) -> tuple[str, int]:
    session, _, first_tick = clip.rpartition("-c")
    return session, int(first_tick)
