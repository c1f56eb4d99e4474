"""Moving pictures onto the ticks that they show, and finding the stretches where the lag varies."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import filterfalse, groupby, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from wildworld_assets.curation.lag import USUAL_REACH_FRAMES, Motions, estimate_lag, jolts, motions_of
from wildworld_assets.curation.runs import Flags
from wildworld_assets.geometry import Floats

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
_NEAR_END_FRAMES = 80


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
    power = uniform_filter1d(changes**2, 33).clip(0)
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
    is_drifting = len(dissent) >= max(3, count / _DRIFT_FRAMES_PER_WINDOW)
    if not (is_drifting or _runs(dissent)):
        return None if overall is None else Lags.steady(count, overall)
    if is_drifting or any(map(_is_decisive, _runs(dissent))):
        lags = _steady_parts(motions, _runs(_confirmed(motions, promising)))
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
