"""Moving pictures onto the ticks that they show, and finding the stretches where the lag varies."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from wildworld_assets.curation.lag import (
    USUAL_REACH_FRAMES,
    Motions,
    estimate_lag,
    jolts,
    motions_of,
)
from wildworld_assets.curation.runs import split_at
from wildworld_assets.geometry import Floats

_BLOCK_FRAMES = 8
_USUAL_CORRELATION = 0.6
# In the units of `_evidence`, where a frame that is in step is worth about 0.2.
_SWITCH_COST = 12
_EDGE_MARGIN = 6


class Stretch(NamedTuple):
    start: int
    stop: int
    """Places among the aligned frames, with `stop` excluded."""
    lag_frames: int


def _evidence(motions: Motions, lags: range) -> Floats:
    """`(blocks, lags)`: the log-likelihood of each lag, but for a constant."""

    def standardised(values: Floats) -> Floats:
        changes = jolts(values)
        return changes / (changes.std() or 1)

    seen = standardised(motions.picture)
    starts = np.arange(0, len(seen), _BLOCK_FRAMES)
    evidence = np.zeros((len(starts), len(lags)))
    for cause in motions.causes:
        expected = np.pad(_USUAL_CORRELATION * standardised(cause), lags[-1])
        for place, lag in enumerate(lags):
            shifted = expected[lags[-1] - lag :][: len(seen)]
            evidence[:, place] += np.add.reduceat(shifted * (seen - shifted / 2), starts)
    return evidence


def _best_totals(evidence: Floats) -> Floats:
    """For each block and lag, the score of the best run of lags that ends there (Viterbi's recursion)."""
    totals = evidence.copy()
    for block in range(1, len(totals)):
        before = totals[block - 1]
        totals[block] += np.maximum(before, before.max() - _SWITCH_COST)
    return totals


def _likely_stretches(motions: Motions) -> list[tuple[Stretch, Stretch]]:
    """Each stretch of the likeliest run of lags, and the part of it in which no other lag comes close."""
    lags = range(-motions.reach(), motions.reach() + 1)
    evidence = _evidence(motions, lags)
    through = _best_totals(evidence) + _best_totals(evidence[::-1])[::-1] - evidence
    best = through.argmax(axis=1)
    runner_up, winner = np.sort(through, axis=1)[:, -2:].T
    stretches = []
    for first, end in split_at(np.diff(best) != 0):
        lag = lags[best[first]]
        clear = first + np.flatnonzero((winner - runner_up)[first:end] >= _EDGE_MARGIN)
        if len(clear):
            # The lag may change anywhere in a block, so the one beside a change is not trusted.
            start = (clear[0] + 1) * _BLOCK_FRAMES if first else 0
            stop = clear[-1] * _BLOCK_FRAMES if end < len(best) else len(motions.picture)
            stretches.append(
                (Stretch(first * _BLOCK_FRAMES, end * _BLOCK_FRAMES, lag), Stretch(start, stop, lag))
            )
    return stretches


def _is_confirmed(motions: Motions, stretch: Stretch) -> bool:
    """Whether the stretch alone gives its lag with confidence."""

    def part(values: Floats, shift: int) -> Floats:
        places = np.arange(stretch.start - USUAL_REACH_FRAMES, stretch.stop + USUAL_REACH_FRAMES) - shift
        return np.where((places >= 0) & (places < len(values)), values.take(places, mode="clip"), np.nan)

    causes = [part(cause, stretch.lag_frames) for cause in motions.causes]
    return estimate_lag(part(motions.picture, 0), causes, motions.min_correlation).frames == 0


def _steady_stretches(motions: Motions) -> list[Stretch] | None:
    """None if these motions cannot tell."""
    frames, overall = len(motions.picture), motions.lag().frames
    likely = _likely_stretches(motions)
    confirmed = [core for whole, core in likely if len(likely) > 1 and _is_confirmed(motions, whole)]
    found = {stretch.lag_frames for stretch in confirmed} | ({overall} if overall is not None else set())
    if len(found) <= 1:
        return [Stretch(0, frames, lag) for lag in found] or None
    lengths: Counter[int] = Counter()
    merged: list[Stretch] = []
    for stretch in confirmed:
        lengths[stretch.lag_frames] += stretch.stop - stretch.start
        start = (
            merged.pop().start if merged and merged[-1].lag_frames == stretch.lag_frames else stretch.start
        )
        merged.append(stretch._replace(start=start))
    trusted = {0, max(lengths, key=lengths.__getitem__)}
    return [stretch for stretch in merged if stretch.lag_frames in trusted]


def steady_stretches(frames: pl.DataFrame) -> list[Stretch]:
    """Where the picture is in step, or has the session's usual lag. Elsewhere the lag is known to vary.

    `frames` are as for `motions_of`. A session that cannot tell is taken to be in step.
    """
    for motions in motions_of(frames):
        if (stretches := _steady_stretches(motions)) is not None:
            return stretches
    return [Stretch(0, frames.height, 0)]


def corrected_pairs(pairs: pl.DataFrame, stretches: list[Stretch]) -> pl.DataFrame:
    """The rows of `aligned_samples`. In each stretch a tick gets the picture that shows it, or is left unmatched."""
    lags, stretch_of = np.zeros(pairs.height, np.int64), np.full(pairs.height, -1)
    for place, (start, stop, lag) in enumerate(stretches):
        lags[start:stop], stretch_of[start:stop] = lag, place
    pairs = pairs.with_columns(lag_frames=lags, lag_varies=stretch_of < 0)
    if not lags.any():
        return pairs
    places = np.arange(pairs.height)
    times_us, runs = pairs["tick_us"].to_numpy(), pairs["sample_first_tick"].to_numpy()
    shown = (places + lags).clip(0, pairs.height - 1)
    usual_step_us = np.median(np.diff(times_us))
    # A lag in frames says nothing of pictures on the other side of a cut or a hitch.
    has_picture = (shown == places + lags) & (stretch_of[shown] == stretch_of) & (runs[shown] == runs)
    has_picture &= np.abs(times_us[shown] - times_us - lags * usual_step_us) < 1.5 * usual_step_us
    continues = np.append(False, has_picture[:-1] & (runs[1:] == runs[:-1]))
    return pairs.with_columns(
        frame=pairs["frame"].gather(shown),
        offset_us=pairs["offset_us"].gather(shown),
        sample_first_tick=pl.when(pl.Series(continues)).then(None).otherwise("tick").forward_fill(),
    ).filter(has_picture)
