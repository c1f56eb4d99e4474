"""The lag between two recordings, from what they show and not from their clocks."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.capture.spec import SessionSpec
from wildworld_assets.curation.inputs import Inputs
from wildworld_assets.geometry import Floats
from wildworld_assets.thresholds import AlignmentThresholds

USUAL_REACH_FRAMES, FARTHEST_REACH_FRAMES = 12, 60

_MIN_FRAMES = 40
_BLOCKS = 24
_RESAMPLES = 200
_MIN_CONFIDENCE = 0.9
_MIN_CORRELATION = 0.35
# The mouse says nothing of walking, so it explains less of the picture.
_MIN_MOUSE_CORRELATION = 0.25
# Chance alone gives correlations of about 1 / sqrt(frames). The best of 25 lags must be far beyond that.
_MIN_SIGMAS = 5.5


@dataclass(frozen=True)
class Lag:
    frames: int | None
    """How many frames late the effect is; negative if it is early. None means that one cannot tell."""
    confidence: float = 0.0
    """The share of bootstrap resamples that give the same lag."""
    correlation: float = 0.0


def jolts(values: Floats) -> Floats:
    """Changes of a speed, standardised. Speeds are smooth, so only their changes point to one frame."""
    # Over two frames on either side, which evens out a game's uneven steps.
    pairs, changes = values[1:] + values[:-1], np.full_like(values, np.nan)
    changes[2:-1] = pairs[2:] - pairs[:-2]
    moving = np.abs(changes[np.abs(changes) > 1e-9])
    if not len(moving):
        return np.zeros_like(values)
    # A cut or a flash must not outweigh everything else.
    limit = np.quantile(moving, 0.97)
    standardised: Floats = np.nan_to_num(changes.clip(-limit, limit)) / limit
    return standardised


@cache
def _block_weights() -> Floats:
    """Column 0 is the data as it is; the others draw its blocks with replacement."""
    draws = np.random.default_rng(0).multinomial(_BLOCKS, np.ones(_BLOCKS) / _BLOCKS, _RESAMPLES).T
    return np.column_stack([np.ones(_BLOCKS), draws])


def estimate_lag(
    effect: Floats,
    causes: list[Floats],
    min_correlation: float = _MIN_CORRELATION,
    reach: int = USUAL_REACH_FRAMES,
) -> Lag:
    """Each series is a speed per frame, NaN where unknown. The effect is expected to rise with each cause."""
    frames = len(effect) - 2 * reach
    if frames < _MIN_FRAMES:
        return Lag(None)
    seen, starts = jolts(effect)[reach:-reach], np.arange(_BLOCKS) * frames // _BLOCKS
    lags = range(-reach, reach + 1)
    shifted = [[cause[reach - lag :][:frames] for lag in lags] for cause in map(jolts, causes)]
    products = np.array([[np.add.reduceat(seen * one, starts) for one in cause] for cause in shifted])
    energies = np.array([[np.add.reduceat(one**2, starts) for one in cause] for cause in shifted])
    weights = _block_weights()
    scale = np.sqrt(energies @ weights * (np.add.reduceat(seen**2, starts) @ weights)) + 1e-12
    scores = np.linalg.norm((products @ weights / scale).clip(0), axis=0)
    best = scores.argmax(axis=0)
    correlation, confidence = min(1.0, float(scores[best[0], 0])), float((best[1:] == best[0]).mean())
    is_clear = (
        correlation >= max(min_correlation, _MIN_SIGMAS / frames**0.5) and confidence >= _MIN_CONFIDENCE
    )
    return Lag(lags[best[0]] if is_clear else None, confidence, correlation)


class Motions(NamedTuple):
    """Speeds at each aligned frame, NaN where unknown."""

    picture: Floats
    causes: list[Floats]
    min_correlation: float

    def reach(self) -> int:
        """The farthest lag that a series this long can show."""
        return min(max(USUAL_REACH_FRAMES, len(self.picture) // 6), FARTHEST_REACH_FRAMES)

    def lag(self) -> Lag:
        near = estimate_lag(*self)
        if near.frames == 0 or self.reach() == USUAL_REACH_FRAMES:
            return near
        far = estimate_lag(*self, reach=self.reach())
        return (
            far
            if far.frames is not None and (near.frames is None or far.correlation > near.correlation)
            else near
        )


def motions_of(frames: pl.DataFrame) -> list[Motions]:
    """The picture against the camera, and then against the mouse.

    `frames` are rows of `aligned_samples` with `motion`, `camera_pos` and `camera_rot`, and perhaps `mouse`: its
    motion since the frame before.
    """
    follows = frames.select((pl.col("frame").diff() == 1) & (pl.col("sample_first_tick").diff() == 0))
    unbroken = np.where(follows.to_series().fill_null(False).to_numpy(), 1, np.nan)
    position, rotation = frames["camera_pos"].to_numpy(), frames["camera_rot"].to_numpy()
    with np.errstate(all="ignore"):
        rotation = rotation / np.linalg.norm(rotation, axis=1, keepdims=True)
        # q and -q are one rotation.
        turn = np.minimum(_distances(rotation, 1), _distances(rotation, -1))
        seen = frames["motion"].to_numpy() * unbroken
        motions = [Motions(seen, [turn * unbroken, _distances(position, 1) * unbroken], _MIN_CORRELATION)]
    if "mouse" in frames.columns:
        motions.append(Motions(seen, [frames["mouse"].to_numpy() * unbroken], _MIN_MOUSE_CORRELATION))
    return motions


def picture_lag(frames: pl.DataFrame) -> Lag:
    """How much later than the logged camera the picture moves or, where that cannot tell, than the mouse."""
    lag = Lag(None)
    for motions in motions_of(frames):
        if (lag := motions.lag()).frames is not None:
            break
    return lag


def with_mouse(frames: pl.DataFrame, inputs: Inputs) -> pl.DataFrame:
    """What the mouse does after a frame shows in the next."""
    moved = np.where(inputs["known"], np.linalg.norm(inputs["mouse"], axis=1), np.nan)
    return frames.with_columns(mouse=np.append(np.nan, moved[:-1]))


def lag_remedy(spec: SessionSpec, frames: int, offsets_us: pl.Series) -> str:
    """The setting that takes away a lag of the picture, given the offsets of the pairs that show it."""
    if spec.sync == "index" and not spec.is_released:
        return f'Set "lag_frames": {spec.lag_frames + frames} in the description.'
    if spec.sync == "time":
        # The matcher may itself have moved every picture, to gain a pair at one end.
        if not (error_frames := frames + round(np.median(offsets_us.to_numpy()) * spec.fps / 1e6)):
            return "Set alignment.match_reward_ms to 100 in the thresholds file."
        first_frame_ms = round((spec.rgb.first_frame_ms or 0) - error_frames * 1000 / spec.fps, 3)
        return f"Set rgb.first_frame_ms to {first_frame_ms} in the description."
    return "Check the delay between the code and the picture, and start_ms in session.json."


def _distances(points: Floats, sign: int) -> Floats:
    return np.concatenate([[np.nan], np.linalg.norm(points[1:] - sign * points[:-1], axis=1)])


def neighbour_frames(
    pairs: pl.DataFrame, ticks_us: NDArray[np.int64], thresholds: AlignmentThresholds
) -> int:
    """How many pairs have a picture that is nearer to another tick, with which it could have been paired."""
    offsets = pairs["offset_us"].to_numpy()
    stamps, rising = pairs["tick_us"].to_numpy() + offsets, np.sort(ticks_us)
    after = np.searchsorted(rising, stamps)
    others = stamps - rising[np.clip([after - 1, after], 0, len(rising) - 1)]
    allowed = (-thresholds.max_lag_ms * 1000 <= others) & (others <= thresholds.max_lead_ms * 1000)
    return int((allowed & (np.abs(others) < np.abs(offsets))).any(axis=0).sum())
