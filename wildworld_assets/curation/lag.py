"""The lag between pictures and log, from what they show: measuring it, correcting it, and finding where it varies."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse, groupby, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wildworld_assets.config.thresholds import AlignmentThresholds
from wildworld_assets.curation.inputs import Inputs
from wildworld_assets.curation.runs import Flags
from wildworld_assets.geometry import Floats
from wildworld_assets.sources.description import SessionSpec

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
_BLOCK_FRAMES = 10
# Windows of each length overlap by about three quarters.
_WINDOW_BLOCKS = (8, 12, 18, 27, 40)
_LOCAL_REACH_FRAMES = 30
# A window is first judged roughly, which may give a little less than `estimate_lag` will.
_PROMISING_SIGMAS = 5
# Chance gives a lone window a lag now and then, and seldom several in a row.
_DECISIVE_WINDOWS = 4
_DECISIVE_CORRELATION = 0.85
# A quick drift leaves no two windows with one lag, but far more lone ones than chance does.
_DRIFT_FRAMES_PER_WINDOW = 250
# In the units of `_steady_frames`, where a frame that is in step adds about 0.5.
_EDGE_MARGIN = 6
_EDGE_FRAMES = 4
_EVENT_FRAMES = 9
_NEAR_END_FRAMES = 80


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


class Lags(NamedTuple):
    """For each aligned frame."""

    frames: NDArray[np.int64]
    """How late its picture is."""
    varies: Flags
    """Where the lag is known not to be steady."""

    @classmethod
    def steady(cls, count: int, frames: int = 0) -> "Lags":
        return cls(np.full(count, frames, np.int64), np.zeros(count, bool))

    @classmethod
    def varying(cls, count: int) -> "Lags":
        return cls(np.zeros(count, np.int64), np.ones(count, bool))


class _Window(NamedTuple):
    start: int
    stop: int
    lag: int
    correlation: float


def _part(values: Floats, start: int, stop: int, outside: float = 0) -> Floats:
    places = np.arange(start, stop)
    return np.where((places >= 0) & (places < len(values)), values.take(places, mode="clip"), outside)


def _promising_windows(motions: Motions, usual_lag: int) -> Iterator[_Window]:
    """Every window with its best lag, where that stands out from chance. All are judged at once."""
    seen, count = jolts(motions.picture), len(motions.picture)
    edges = np.append(np.arange(0, count, _BLOCK_FRAMES), count)
    lags = range(usual_lag - _LOCAL_REACH_FRAMES, usual_lag + _LOCAL_REACH_FRAMES + 1)

    def running_sums(values: Floats) -> Floats:
        return np.append(0, np.add.reduceat(values, edges[:-1]).cumsum())

    margin = abs(usual_lag) + _LOCAL_REACH_FRAMES
    causes = [np.pad(jolts(cause), margin) for cause in motions.causes]
    shifted = [[cause[margin - lag :][:count] for lag in lags] for cause in causes]
    products = np.array([[running_sums(seen * one) for one in cause] for cause in shifted])
    energies = np.array([[running_sums(one**2) for one in cause] for cause in shifted])
    seen_energies = running_sums(seen**2)
    for blocks in (blocks for blocks in _WINDOW_BLOCKS if blocks < len(edges)):
        last = len(edges) - 1 - blocks
        firsts = np.append(np.arange(0, last, blocks // 4), last)
        product, energy, seen_energy = (
            sums[..., firsts + blocks] - sums[..., firsts] for sums in (products, energies, seen_energies)
        )
        scores = np.linalg.norm((product / (np.sqrt(energy * seen_energy) + 1e-9)).clip(0), axis=0)
        best, highest = scores.argmax(axis=0), scores.max(axis=0)
        is_promising = highest >= _PROMISING_SIGMAS / (blocks * _BLOCK_FRAMES) ** 0.5
        # Steps and swings repeat, so a far lag counts only where the usual one explains much less.
        is_near = np.abs(best - _LOCAL_REACH_FRAMES) <= USUAL_REACH_FRAMES
        is_promising &= is_near | (scores[_LOCAL_REACH_FRAMES] < highest / 2)
        for first, place, score in zip(
            firsts[is_promising], best[is_promising], highest[is_promising], strict=True
        ):
            yield _Window(int(edges[first]), int(edges[first + blocks]), lags[place], score)


def _confirmed(motions: Motions, windows: Iterable[_Window]) -> list[_Window]:
    """Those that give their lag with confidence."""
    found = []
    for window in windows:
        start, stop = window.start - USUAL_REACH_FRAMES, window.stop + USUAL_REACH_FRAMES
        causes = [_part(cause, start - window.lag, stop - window.lag, np.nan) for cause in motions.causes]
        seen = _part(motions.picture, start, stop, np.nan)
        left = estimate_lag(seen, causes, motions.min_correlation)
        if left.frames == 0:
            found.append(window._replace(correlation=left.correlation))
    return found


def _rests_on_one_event(motions: Motions, window: _Window, usual_lag: int) -> bool:
    """A menu changes the picture just as the camera stops, which fits a lag of one frame and shows none."""

    def jolts_at(values: Floats, lag: int) -> Floats:
        return jolts(_part(values, window.start - lag, window.stop - lag, np.nan))

    seen = jolts_at(motions.picture, 0)
    own, usual = (
        np.array([jolts_at(cause, lag) for cause in motions.causes]) for lag in (window.lag, usual_lag)
    )
    peak = int(scipy.ndimage.uniform_filter1d(((own - usual) * seen).sum(axis=0), _EVENT_FRAMES).argmax())
    others = np.abs(np.arange(len(seen)) - peak) > _EVENT_FRAMES // 2

    def fit(causes: Floats) -> float:
        shares = causes[:, others] @ seen[others] / (np.linalg.norm(causes[:, others], axis=1) + 1e-9)
        return float(np.linalg.norm(shares.clip(0)))

    return fit(own) <= fit(usual)


def _runs(windows: list[_Window]) -> list[list[_Window]]:
    """Neighbours of one lag, in order. A window that no other bears out is left out."""
    found = sorted(windows, key=lambda window: (window.lag, window.start))
    # Chance seldom gives a very close fit, or of all lags just 0.
    borne_out = {window for window in found if window.lag == 0 or window.correlation >= _DECISIVE_CORRELATION}
    for one, other in pairwise(found):
        if one.lag == other.lag and other.start < one.stop:
            borne_out |= {one, other}
    in_order = sorted(borne_out, key=lambda window: (window.start + window.stop, window))
    return [list(run) for _, run in groupby(in_order, key=lambda window: window.lag)]


def _is_decisive(run: list[_Window]) -> bool:
    """Whether windows that reach into one another give its lag too often, or too clearly, for chance."""
    if any(window.correlation >= _DECISIVE_CORRELATION for window in run):
        return True
    return any(one.stop > other.start for one, other in zip(run, run[_DECISIVE_WINDOWS - 1 :], strict=False))


def _evened(values: Floats) -> Floats:
    """Jolts at the scale of those around them, so that gentle play counts as much as wild."""
    changes = jolts(values)
    power = scipy.ndimage.uniform_filter1d(changes**2, 33).clip(0)
    return np.asarray(changes / np.sqrt(power + 0.02 * power.mean() + 1e-12))


def _steady_frames(motions: Motions, window: _Window, *, backwards: bool) -> int:
    """How far into a window, from its start or its end, its lag is clearly ahead of every other."""
    start, stop, reach = window.start, window.stop, USUAL_REACH_FRAMES
    seen = _evened(_part(motions.picture, start, stop, np.nan))
    scores = np.zeros((2 * reach + 1, stop - start))
    for cause in motions.causes:
        around = _evened(_part(cause, start - window.lag - reach, stop - window.lag + reach, np.nan))
        scores += sliding_window_view(around, stop - start) * seen
    leads = np.delete(scores[reach] - scores, reach, axis=0)[:, :: -1 if backwards else 1].cumsum(axis=1)
    has_peaked = leads >= leads.max(axis=1, keepdims=True) - _EDGE_MARGIN
    return max(0, int(has_peaked.argmax(axis=1).min()) - _EDGE_FRAMES)


def _steady_parts(motions: Motions, runs: list[list[_Window]]) -> Lags:
    """Of a session whose lag varies: only the stretches that are shown to have none, or the commonest."""
    lags = Lags.varying(len(motions.picture))
    windows = Counter(window.lag for run in runs if _is_decisive(run) for window in run)
    trusted = {0, *(lag for lag, _ in windows.most_common(1))}
    for run in runs:
        first, last = min(run, key=lambda window: window.stop), max(run, key=lambda window: window.start)
        if first.lag in trusted:
            start = first.stop - _steady_frames(motions, first, backwards=True)
            stop = last.start + _steady_frames(motions, last, backwards=False)
            # Being in step needs no proof up to an end of the session, unless that is far away.
            if first.lag == 0 and run is runs[0] and first.start <= _NEAR_END_FRAMES:
                start = 0
            if first.lag == 0 and run is runs[-1] and last.stop >= len(lags.frames) - _NEAR_END_FRAMES:
                stop = len(lags.frames)
            lags.frames[start:stop], lags.varies[start:stop] = first.lag, False
    return lags


def _lags(motions: Motions) -> Lags | None:
    """None if these motions cannot tell."""
    count, overall = len(motions.picture), motions.lag().frames
    usual_lag = overall or 0
    promising = list(_promising_windows(motions, usual_lag))
    dissent = _confirmed(motions, (window for window in promising if window.lag != usual_lag))
    dissent = [window for window in dissent if not _rests_on_one_event(motions, window, usual_lag)]
    is_drifting = len(dissent) >= max(3, count / _DRIFT_FRAMES_PER_WINDOW)
    if not (is_drifting or _runs(dissent)):
        return None if overall is None else Lags.steady(count, overall)
    if is_drifting or any(map(_is_decisive, _runs(dissent))):
        assent = _confirmed(motions, (window for window in promising if window.lag == usual_lag))
        lags = _steady_parts(motions, _runs([*assent, *dissent]))
    else:
        lags = Lags.steady(count, usual_lag)
    for run in filterfalse(_is_decisive, _runs(dissent)):
        for start, stop, lag, _ in run:
            lags.varies[start:stop] |= lags.frames[start:stop] != lag
    lags.frames[lags.varies] = 0
    return lags


def measure_lags(frames: pl.DataFrame) -> Lags:
    """`frames` are as for `motions_of`. A session that cannot tell is taken to be in step."""
    for motions in motions_of(frames):
        if (lags := _lags(motions)) is not None:
            return lags
    return Lags.steady(frames.height)


def corrected_pairs(pairs: pl.DataFrame, lags: Lags) -> pl.DataFrame:
    """The rows of `aligned_samples`. Each tick gets the picture that shows it, or is left unmatched."""
    pairs = pairs.with_columns(lag_frames=lags.frames, lag_varies=lags.varies)
    if not lags.frames.any():
        return pairs
    stretch_of = np.append(0, np.cumsum((np.diff(lags.frames) != 0) | np.diff(lags.varies)))
    places = np.arange(pairs.height)
    times_us, runs = pairs["tick_us"].to_numpy(), pairs["sample_first_tick"].to_numpy()
    shown = (places + lags.frames).clip(0, pairs.height - 1)
    usual_step_us = np.median(np.diff(times_us))
    # A lag in frames says nothing of pictures on the other side of a cut or a hitch.
    has_picture = (shown == places + lags.frames) & (stretch_of[shown] == stretch_of) & (runs[shown] == runs)
    has_picture &= np.abs(times_us[shown] - times_us - lags.frames * usual_step_us) < 1.5 * usual_step_us
    continues = np.append(False, has_picture[:-1] & (runs[1:] == runs[:-1]))
    return pairs.with_columns(
        frame=pairs["frame"].gather(shown),
        offset_us=pairs["offset_us"].gather(shown),
        sample_first_tick=pl.when(pl.Series(continues)).then(None).otherwise("tick").forward_fill(),
    ).filter(has_picture)
