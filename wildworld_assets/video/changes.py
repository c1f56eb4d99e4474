"""How a picture changes from frame to frame: what the `still` and `cut` rules and the search for copies read.

All of it is taken from a grey picture of 96×54, and none depends on a threshold.
"""

import math
from collections import deque

import cv2
import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wildworld_assets.video.display import LumaPlane

Pictures = NDArray[np.uint8]
Floats = NDArray[np.float32]

SIZE = (96, 54)
SIGNATURE_SIZE = (12, 6)
CHANGE_SCHEMA = pl.Schema({"change": pl.Float32(), "cut_score": pl.Float32(), "signature": pl.Binary()})
NO_CUT = -9.0
"""The score of a frame that is too like the one before to be worth scoring."""

_MOST_SIGNATURES_PER_SECOND = 36
# A blinking cursor is back where it was at one of these.
_CHANGE_LAGS = (1, 2, 4, 8)
# A spinner's pixels keep coming back to what they were, and a monster's do not.
_REVISITED_WEIGHT = 0.2
# In steps of luma. Less than this is compression noise.
_LEAST_CHANGE = 8
_MOST_BLINKING_PIXELS = 0.05 * SIZE[0] * SIZE[1]
# A game that draws slower than it is filmed repeats its pictures. A longer standstill is no repeat.
_LONGEST_REPEAT_S = 0.25
_REPEAT_CHANGE = 0.25 * SIZE[0] * SIZE[1]
_CHUNK_FRAMES = 128
_CONTEXT = 3
# On a log scale a flash or a tint is an offset, which every measure below takes away.
_LOG_OF_CODE = np.log(np.arange(256, dtype=np.float32) + 16)
# Without the bottom fifth, where most games keep a status bar.
_SCENE_ROWS = slice(3, 43)
_TILE_WINDOW = np.sqrt(cv2.createHanningWindow((32, 20), cv2.CV_32F))
_FLOORS = np.array([0.01, 0.004, 0.02], np.float32)
_LEAST_SPIKE = 0.6
# A banner or a counter that changes on a calm scene stands out as much as a cut does.
_LEAST_CUT_SHARE = 0.15
# A logistic regression, which `python -m benchmarks.cut_fitting` makes. A row for each measure of a step:
# its own weight, and those of its busier and its calmer side.
_CUT_WEIGHTS = np.array(
    [[1.66, -1.08, 0.21], [1.11, -1.24, -0.6], [2.88, -0.87, 0.29], [6.01, -2.02, -2.85], [19.5, -4.25, 1.07]]
)
_CUT_BIAS = -15.0


def change_lag_frames(fps: float) -> int:
    """`change` compares a frame with the one 0.1 s before it, so that it does not depend on the frame rate."""
    return max(1, round(0.1 * fps))


def small_picture(luma: LumaPlane) -> Pictures:
    """The frame at SIZE on the full scale of 0 to 255. Two steps cost a tenth of averaging every pixel."""
    double = cv2.resize(luma.codes, (2 * SIZE[0], 2 * SIZE[1]))
    small = cv2.resize(double, SIZE, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.addWeighted(small, luma.gain, small, 0, -luma.black * luma.gain, dtype=cv2.CV_8U))


def _reduced(planes: Floats, height: int, width: int) -> Floats:
    """Each plane averaged down to this size, in one call."""
    stacked = cv2.resize(
        planes.reshape(-1, planes.shape[2]), (width, height * len(planes)), interpolation=cv2.INTER_AREA
    )
    return np.asarray(stacked, np.float32).reshape(len(planes), height, width)


def _cheap_measures(logs: Floats) -> Floats:
    """For each step between neighbours: the change of most pixels, of the rows' brightness, and of the texture."""
    halves = _reduced(logs, 27, 48)
    steps = np.diff(halves[:, 1:23:2], axis=0).reshape(len(logs) - 1, -1)
    middle = steps.shape[1] // 2
    steps -= np.partition(steps, middle)[:, middle, None]
    most_pixels = np.partition(np.abs(steps), middle)[:, middle]
    rows = np.diff(halves.mean(axis=2), axis=0).std(axis=1)
    across, down = (np.abs(np.diff(halves, axis=axis)).mean(axis=2)[:, :24] for axis in (2, 1))
    bands = np.log(np.hstack([across, down]).reshape(len(logs), 16, 3).mean(axis=2) + 0.005)
    texture = np.abs(np.diff(bands, axis=0)).mean(axis=1)
    return np.asarray(np.log(np.column_stack([most_pixels, rows, texture]) + _FLOORS))


def _tile_mismatches(logs: Floats) -> Floats:
    """For each step: how badly six tiles match under their best shifts, as the second best and as the mean.

    Phase correlation finds the shifts. A turn moves every tile, and a muzzle flash covers only some.
    """
    tiles = logs[:, _SCENE_ROWS].reshape(len(logs), 2, 20, 3, 32).swapaxes(2, 3).reshape(len(logs), 6, 20, 32)
    spectra = np.fft.rfft2((tiles - tiles.mean(axis=3, keepdims=True)) * _TILE_WINDOW)
    sizes = np.abs(spectra)
    spectra /= np.sqrt(sizes + 1e-3)
    norms = np.sqrt((2 * sizes.sum(axis=(2, 3)) - sizes[..., 0].sum(axis=2)) / _TILE_WINDOW.size) + 1e-6
    peaks = np.fft.irfft2(spectra[1:] * spectra[:-1].conj()).max(axis=(2, 3)) / norms[1:] / norms[:-1]
    return np.asarray(1 - np.column_stack([np.sort(peaks)[:, -2], peaks.mean(axis=1)]))


def _beside_neighbours(five_steps: Floats) -> Floats:
    """From `(..., 5)`: the middle step, and the means of the two on its busier and on its calmer side."""
    sides = np.stack([five_steps[..., :2].mean(axis=-1), five_steps[..., 3:].mean(axis=-1)])
    return np.stack([five_steps[..., 2], sides.max(axis=0), sides.min(axis=0)], axis=-1)


def _changed_share(before: Pictures, after: Pictures) -> float:
    return float((cv2.absdiff(before, after) > _LEAST_CHANGE / 2).mean())


def cut_evidence(pictures: Pictures) -> tuple[NDArray[np.intp], Floats]:
    """The indexes of the pictures that stand out from their neighbours, and five measures by three for each.

    The first three pictures and the last two are only context.
    """
    logs = np.asarray(cv2.LUT(pictures.reshape(-1, SIZE[0]), _LOG_OF_CODE), np.float32).reshape(
        pictures.shape
    )
    cheap = _beside_neighbours(sliding_window_view(_cheap_measures(logs), 5, axis=0))
    spikes = np.flatnonzero((cheap[..., 0] - cheap[..., 1:].mean(axis=2)).sum(axis=1) > _LEAST_SPIKE)
    spikes = spikes[
        [_changed_share(*pictures[first + 2 : first + 4]) >= _LEAST_CUT_SHARE for first in spikes]
    ]
    tiles = [_beside_neighbours(_tile_mismatches(logs[first : first + 6]).T) for first in spikes]
    return spikes + _CONTEXT, np.concatenate([cheap[spikes], np.reshape(tiles, (-1, 2, 3))], axis=1)


class ChangeMeter:
    """Is shown each frame in order, and then gives the columns of `frame_changes`."""

    def __init__(self, fps: float) -> None:
        self._lag_frames = change_lag_frames(fps)
        self._signature_stride = math.ceil(fps / _MOST_SIGNATURES_PER_SECOND)
        self._longest_repeat = int(_LONGEST_REPEAT_S * fps)
        self._recent: deque[Pictures] = deque(maxlen=self._lag_frames * max(_CHANGE_LAGS))
        self._distinct: list[tuple[int, Pictures]] = []
        self._changes: list[float | None] = []
        self._signatures: list[bytes | None] = []
        self._cut_scores: dict[int, float] = {}

    def measure(self, picture: Pictures) -> None:
        """Takes the next frame, as `small_picture` gives it."""
        frame = len(self._changes)
        self._changes.append(self._change(picture))
        self._recent.append(picture)
        is_due = frame % self._signature_stride == 0
        self._signatures.append(
            cv2.resize(picture, SIGNATURE_SIZE, interpolation=cv2.INTER_AREA).tobytes() if is_due else None
        )
        if not self._distinct:
            self._distinct = [(frame, picture)] * _CONTEXT
        elif not self._is_repeat(frame, picture):
            self._distinct.append((frame, picture))
        if len(self._distinct) == _CHUNK_FRAMES:
            self._score_cuts()

    def _change(self, picture: Pictures) -> float | None:
        if not self._recent:
            return None
        fewest, new = picture.size, None
        for lag in _CHANGE_LAGS:
            earlier = self._recent[-min(len(self._recent), lag * self._lag_frames)]
            changed = cv2.threshold(cv2.absdiff(picture, earlier), _LEAST_CHANGE, 1, cv2.THRESH_BINARY)[1]
            fewest, new = (
                min(fewest, cv2.countNonZero(changed)),
                changed if new is None else cv2.bitwise_and(new, changed),
            )
            if not 0 < fewest <= _MOST_BLINKING_PIXELS:
                return fewest / picture.size
        assert new is not None
        return (_REVISITED_WEIGHT * fewest + (1 - _REVISITED_WEIGHT) * cv2.countNonZero(new)) / picture.size

    def _is_repeat(self, frame: int, picture: Pictures) -> bool:
        last_frame, last = self._distinct[-1]
        return (
            frame - last_frame <= self._longest_repeat
            and cv2.norm(picture, last, cv2.NORM_L1) < _REPEAT_CHANGE
        )

    def _score_cuts(self) -> None:
        frames, pictures = zip(*self._distinct, strict=True)
        spikes, evidence = cut_evidence(np.stack(pictures))
        scores = (evidence * _CUT_WEIGHTS).sum(axis=(1, 2)) + _CUT_BIAS
        self._cut_scores |= {
            frames[spike]: score for spike, score in zip(spikes, scores.tolist(), strict=True)
        }
        self._distinct = self._distinct[-(2 * _CONTEXT - 1) :]

    def columns(self) -> pl.DataFrame:
        """`change`, `cut_score` and `signature`, with a row for every frame."""
        if len(self._distinct) > _CONTEXT:
            self._distinct += self._distinct[-1:] * (_CONTEXT - 1)
            self._score_cuts()
        scores = [
            round(max(NO_CUT, self._cut_scores.get(frame, NO_CUT)), 1) for frame in range(len(self._changes))
        ]
        return pl.DataFrame([self._changes, scores, self._signatures], CHANGE_SCHEMA, orient="col")
