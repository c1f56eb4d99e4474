"""Telling whether two videos show the same footage, from each frame's signature: a grey picture of 12×6.

A hash of how the signature moves over one second proposes a match, and comparing the frames decides it.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.curation.runs import Flags, true_runs
from wildworld_assets.video.changes import SIGNATURE_SIZE, Floats

Seconds = NDArray[np.float64]

STEPS_PER_SECOND = 32
"""Signatures are resampled to this rate, so that a hash does not depend on the frame rate."""
HASH_BITS = 128
SHORTEST_COPY_S = 1.5

_CELLS = SIGNATURE_SIZE[0] * SIGNATURE_SIZE[1]
_MOMENTS, _STEPS_PER_MOMENT = 8, 4
_WINDOW_STEPS = _MOMENTS * _STEPS_PER_MOMENT
_CHUNK_STEPS = 12 * 1024
# Where little moves, two recordings look alike without being copies: a menu, or a wait at the spawn point.
_LEAST_MOVING_CELLS = _CELLS // 4
_LEAST_MOVING_S = 1.25
# These three are in steps of luma.
_LEAST_CELL_MOVE = 1.5
_NOISE = 1.0
_FLAT = 2
# At another frame rate, a frame's twin may lie between two frames.
_SHARE_OF_A_STEP = 0.3
# A tone curve acts on pixels, and moves a textured cell's mean otherwise than a flat one's.
_SHARE_OF_TONE = 0.08
_LONGEST_MISMATCH_S = 0.4
_LEAST_MATCHED_SHARE = 0.85
_FIRST_REACH_S = 3.0


@dataclass(frozen=True)
class Signatures:
    """A video's signatures. At a high frame rate, only some frames have one."""

    frame_times_s: Seconds
    """Of every frame."""
    frames: NDArray[np.intp]
    cells: NDArray[np.uint8]

    @classmethod
    def of(cls, signatures: pl.Series, times_us: pl.Series) -> "Signatures":
        """From the columns `frame_changes.signature` and `qr_timestamps.time_us`."""
        cells = np.frombuffer(b"".join(signatures.drop_nulls().to_list()), np.uint8).reshape(-1, _CELLS)
        frames = np.flatnonzero(signatures.is_not_null().to_numpy())
        return cls((times_us - times_us[0]).to_numpy() / 1e6, frames, cells)

    @cached_property
    def times_s(self) -> Seconds:
        return self.frame_times_s[self.frames]

    @property
    def fps(self) -> float:
        return round((len(self.frame_times_s) - 1) / float(self.frame_times_s[-1] or 1), 2)

    def nearest(self, times_s: Seconds) -> NDArray[np.intp]:
        """The place in `cells` of the signature nearest to each time."""
        return np.searchsorted(self._midpoints_s, times_s)

    @cached_property
    def _midpoints_s(self) -> Seconds:
        return (self.times_s[1:] + self.times_s[:-1]) / 2


@cache
def _hyperplanes() -> Floats:
    """Blind to what stays put and to a change of the whole picture's brightness. Stored hashes depend on them."""
    bits = np.frombuffer(hashlib.shake_128(b"wildworld").digest(_MOMENTS * _CELLS * HASH_BITS // 8), np.uint8)
    planes = np.unpackbits(bits).reshape(_MOMENTS, _CELLS, HASH_BITS).astype(np.float32)
    planes -= planes.mean(axis=0, keepdims=True)
    return np.asarray(planes - planes.mean(axis=1, keepdims=True))


def _is_moving(before: Floats, after: Floats) -> Flags:
    moves = after - before
    moves -= moves.mean(axis=1, keepdims=True)
    return np.asarray(
        ((np.abs(moves) > _LEAST_CELL_MOVE) & (after != before)).sum(axis=1) >= _LEAST_MOVING_CELLS
    )


def projections(
    video: Signatures, *, stride: int = 1, speed: float = 1
) -> Iterator[tuple[NDArray[np.intp], Floats]]:
    """In chunks: the step at which each second of moving footage starts, and the values whose signs are its hash.

    `speed` stretches the video's time first.
    """
    steps = int(video.times_s[-1] * speed * STEPS_PER_SECOND) + 1 if len(video.frames) else 0
    for first in range(0, steps - _WINDOW_STEPS + 1, _CHUNK_STEPS):
        own = np.arange(first, min(steps, first + _CHUNK_STEPS + _WINDOW_STEPS - 1))
        cells = video.cells[video.nearest(own / STEPS_PER_SECOND / speed)].astype(np.float32)
        count = len(own) - _STEPS_PER_MOMENT + 1
        moments = (
            sum((cells[k : k + count] for k in range(1, _STEPS_PER_MOMENT)), cells[:count])
            / np.float32(_STEPS_PER_MOMENT)
        ).astype(np.float32, copy=False)
        starts = np.arange(0, len(own) - _WINDOW_STEPS + 1, stride)
        places = starts + _STEPS_PER_MOMENT * np.arange(_MOMENTS)[:, None]
        moves = _is_moving(moments[: -2 * _STEPS_PER_MOMENT], moments[2 * _STEPS_PER_MOMENT :])
        places = places[:, moves[places[:-2]].mean(axis=0) > 0.6]
        if places.size:
            values = [moments[at] @ planes for at, planes in zip(places, _hyperplanes(), strict=True)]
            yield first + places[0], sum(values[1:], values[0])


class Stretch(NamedTuple):
    """Frames of one video, and the frames of another that show the same. Both ranges are inclusive."""

    first_frame: int
    last_frame: int
    other_first_frame: int
    other_last_frame: int
    seconds: float

    @property
    def swapped(self) -> "Stretch":
        return Stretch(*self[2:4], *self[:2], self.seconds)


def _centred(cells: NDArray[np.uint8] | Floats) -> Floats:
    return np.asarray(cells - cells.mean(axis=1, keepdims=True, dtype=np.float32), np.float32)


def _dot(one: Floats, other: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", one, other))


def _mismatch(ours: Floats, theirs: Floats) -> Floats:
    """For each pair of centred signatures: what is left of ours after the best quadratic tone curve of theirs."""
    own_energy, other_energy = _dot(ours, ours), _dot(theirs, theirs) + 1e-3
    squares = _centred(theirs * theirs)
    squares -= theirs * (_dot(squares, theirs) / other_energy)[:, None]
    left = (
        own_energy
        - _dot(ours, theirs) ** 2 / other_energy
        - _dot(ours, squares) ** 2 / (_dot(squares, squares) + 1)
    )
    # A curve can turn any picture into a blank one, and into its negative.
    flat = _FLAT**2 * _CELLS
    is_comparable = (other_energy < 9 * own_energy + flat) & (_dot(ours, theirs) > -flat)
    return np.asarray(np.where(is_comparable, np.sqrt(left.clip(0) / _CELLS), np.inf))


def _matches(one: Signatures, places: NDArray[np.intp], other: Signatures, other_s: Seconds) -> Flags:
    ours, nearest = _centred(one.cells[places]), other.nearest(other_s)
    before, at, after = (
        _centred(other.cells[(nearest + k).clip(0, len(other.cells) - 1)]) for k in (-1, 0, 1)
    )
    twins = (at, before, after, (before + at) / 2, (at + after) / 2)
    step = np.sqrt(np.minimum(_dot(at - before, at - before), _dot(after - at, after - at)) / _CELLS)
    brightening = np.abs(one.cells[places].mean(axis=1) - other.cells[nearest].mean(axis=1))
    allowed = _NOISE + _SHARE_OF_A_STEP * step + _SHARE_OF_TONE * np.minimum(brightening, ours.std(axis=1))
    return np.asarray(np.min([_mismatch(ours, twin) for twin in twins], axis=0) < allowed)


def _matching_run(
    one: Signatures, other: Signatures, at_s: float, speed: float, shift_s: float
) -> tuple[NDArray[np.intp], Flags]:
    """The places in `one` of the run of matches around `at_s`, and which of them match. It looks ever farther."""
    slack_s, reach_s = 1 / STEPS_PER_SECOND, _FIRST_REACH_S
    overlap_s = (np.array([0, other.frame_times_s[-1]]) - shift_s) / speed + [-slack_s, slack_s]
    lowest, highest = np.searchsorted(one.times_s, overlap_s)
    while True:
        first, stop = np.searchsorted(one.times_s, [at_s - reach_s, at_s + reach_s]).clip(lowest, highest)
        places = np.arange(first, stop)
        times_s = one.times_s[places]
        chunks = np.array_split(places, len(places) // _CHUNK_STEPS + 1)
        matches = np.concatenate(
            [_matches(one, own, other, one.times_s[own] * speed + shift_s) for own in chunks]
        )
        bridged = matches.copy()
        for start, end in true_runs(~matches):
            bridged[start:end] = times_s[end - 1] - times_s[start] < _LONGEST_MISMATCH_S
        runs = [
            (start, end) for start, end in true_runs(bridged) if times_s[start] <= at_s <= times_s[end - 1]
        ]
        start, end = runs[0] if runs else (0, 0)
        if not runs or ((start > 0 or first == lowest) and (end < len(places) or stop == highest)):
            matched = np.flatnonzero(matches[start:end]) + start
            own = slice(matched[0], matched[-1] + 1) if len(matched) else slice(0)
            return places[own], matches[own]
        reach_s *= 8


def shared_stretch(
    one: Signatures, other: Signatures, *, at_s: float, speed: float, shift_s: float
) -> Stretch | None:
    """What the two share around `at_s` of the first, if its time t is the other's `t * speed + shift_s`."""
    # Each frame of the one with fewer signatures has a twin in the other.
    if len(one.frames) / one.times_s[-1] > 1.01 * speed * len(other.frames) / other.times_s[-1]:
        found = shared_stretch(
            other, one, at_s=at_s * speed + shift_s, speed=1 / speed, shift_s=-shift_s / speed
        )
        return found.swapped if found else None
    places, matches = _matching_run(one, other, at_s, speed, shift_s)
    if len(places) < 2 or matches.mean() < _LEAST_MATCHED_SHARE:
        return None
    times_s = one.times_s[places]
    period_s = float(times_s[-1] - times_s[0]) / (len(places) - 1)
    earlier = one.nearest(times_s - 2 * _STEPS_PER_MOMENT / STEPS_PER_SECOND).clip(places[0])
    is_moving = _is_moving(one.cells[earlier].astype(np.float32), one.cells[places].astype(np.float32))
    if (is_moving & matches).sum() * period_s < _LEAST_MOVING_S or len(places) * period_s < SHORTEST_COPY_S:
        return None
    # A signature stands for the frames up to its neighbours.
    ends_s = times_s[[0, -1]] + np.array([-0.75, 0.75]) * period_s
    frames = []
    for video, own_s in ((one, ends_s), (other, ends_s * speed + shift_s)):
        first, stop = np.searchsorted(video.frame_times_s, own_s).tolist()
        frames += [min(first, stop - 1), stop - 1]
    return Stretch(frames[0], frames[1], frames[2], frames[3], round(len(places) * period_s, 3))
