"""The rules that need nothing but the picture: `still` and `cut`. They read `frame_changes`."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.config.thresholds import FilterThresholds
from wildworld_assets.curation.rules import Defects, Evidence, Footage
from wildworld_assets.curation.runs import Flags, Span, true_runs
from wildworld_assets.plugins import rule
from wildworld_assets.video.changes import NO_CUT, change_lag_frames

Floats = NDArray[np.float64]

# In some games only a few small sprites ever move. There, still is far less than the session's own play.
_BUSY_QUANTILE, _SHARE_OF_BUSY = 0.9, 0.15
# Room for an odd frame, or a menu's next page.
_MOST_MOVING_SHARE = 0.15
_FROZEN_SHARE_OF_LIMIT, _LEAST_FROZEN_SHARE = 0.05, 0.6
_LEAST_JUMP_SCORE = -6
_FLASH_LUMA, _LONGEST_FLASH_S = 25, 0.55
_CAMERA_JUMP_BONUS, _STEADY_TURN_PENALTY = 4.0, 1.5
_JUMP_RATIO = 8
_FAST_TURN_RADIANS = np.radians(4)


def _seconds_shown(footage: Footage) -> Floats:
    """For how long each frame is seen. A pause in the log is no footage, unless the frame stands through it."""
    period_s = 1 / footage.fps
    steps_s = np.diff(footage.frames["tick_us"].to_numpy()) / 1e6
    return np.append(steps_s.clip(0, None if footage.frames_stand else 2 * period_s), period_s)


def quiet_frames(change: Floats, most_change: float) -> Flags:
    """Whether each frame hardly differs from those shortly before it."""
    if np.isnan(change).all():
        return np.zeros(len(change), bool)
    return np.asarray(change <= min(most_change, _SHARE_OF_BUSY * np.nanquantile(change, _BUSY_QUANTILE)))


def frozen_frames(change: Floats, limits: FilterThresholds) -> Flags:
    """Whether not even a distant monster moves in each frame."""
    return quiet_frames(change, _FROZEN_SHARE_OF_LIMIT * limits.max_still_change)


def _still_frames(footage: Footage, shown_s: Floats, least_s: float, limits: FilterThresholds) -> Flags:
    """Those of any quiet stretch of `least_s` that is mostly frozen, or that the picture jumps into and out of.

    A loading bar changes as much of the picture as a distant monster does, but a player's wait has no jumps.
    """
    change, lag_frames = footage.frames["change"].to_numpy(), change_lag_frames(footage.fps)
    # A quiet frame says that the picture has been the same since `lag_frames` before it.
    quiet = (
        np.convolve(quiet_frames(change, limits.max_still_change), np.ones(lag_frames + 1))[lag_frames:] > 0
    )
    starts_s, moving_s, frozen_s = (
        np.append(0, np.cumsum(shown_s * counts)) for counts in (True, ~quiet, frozen_frames(change, limits))
    )
    firsts = np.flatnonzero(quiet)
    # Stamps are rounded, so a stretch of exactly this length may measure a little less.
    stops = np.searchsorted(starts_s, starts_s[firsts] + least_s - 1e-3).clip(firsts + 1)
    firsts, stops = firsts[stops <= len(quiet)], stops[stops <= len(quiet)]
    is_quiet = quiet[stops - 1] & (moving_s[stops] - moving_s[firsts] <= _MOST_MOVING_SHARE * least_s)
    is_frozen = frozen_s[stops] - frozen_s[firsts] >= _LEAST_FROZEN_SHARE * least_s

    def covered(chosen: Flags) -> Flags:
        begun, ended = (np.bincount(edges[chosen], minlength=len(quiet) + 1) for edges in (firsts, stops))
        return np.asarray(np.cumsum(begun - ended)[:-1] > 0)

    frames = covered(is_quiet & is_frozen)
    jumps = np.append(footage.frames["cut_score"].to_numpy() > _LEAST_JUMP_SCORE, True)
    jumps[0] = True
    for start, stop in true_runs(covered(is_quiet)):
        # Play may have been quiet too, just before the first jump or after the last.
        near = max(0, start - lag_frames)
        edges = (near + np.flatnonzero(jumps[near : stop + lag_frames + 1])).clip(start, stop)
        if len(edges) and starts_s[edges[-1]] - starts_s[edges[0]] >= least_s - 2 * lag_frames / footage.fps:
            frames[edges[0] : edges[-1]] = True
    return frames


@rule(version=1)
def still(footage: Footage, limits: FilterThresholds) -> Defects:
    """The picture hardly changes for too long: a menu, a pause, a loading screen."""
    change, least_s = footage.frames["change"].to_numpy(), limits.max_still_seconds
    if least_s is None:
        return Defects()
    if np.isnan(change).all():
        return Defects(applies=False)
    shown_s = _seconds_shown(footage)
    # At a variable rate, a still screen is one long step.
    steps = (shown_s[:-1] >= least_s) & footage.frames_stand
    shown_s[:-1][steps] = 1 / footage.fps
    frames = _still_frames(footage, shown_s, least_s, limits)

    def explain(run: Span) -> Evidence:
        seconds = round(float(_seconds_shown(footage.part(run)).sum()), 3)
        # A dropped frame splits a sample, and so a stretch.
        part = "" if seconds >= least_s else " of a longer stretch"
        message = f"{seconds:,.1f} s{part} in which the picture hardly changes, limit {least_s:g} s"
        return Evidence(seconds, least_s, message)

    return Defects(frames=frames, steps=steps, explain=explain)


def _neighbours(steps: Floats) -> tuple[Floats, Floats]:
    """The smaller and the larger of the steps before and after each."""
    padded = np.pad(steps, 1, constant_values=np.nan)
    return np.fmin(padded[:-2], padded[2:]), np.fmax(padded[:-2], padded[2:])


def _camera_evidence(footage: Footage) -> Floats:
    """What the logged camera adds to each step's score: it jumps at a respawn, and a steady turn explains a change."""
    with np.errstate(all="ignore"):
        moves = np.linalg.norm(np.diff(footage.frames["camera_pos"].to_numpy(), axis=0), axis=1)
        rotations = footage.frames["camera_rot"].to_numpy()
        rotations = rotations / np.linalg.norm(rotations, axis=1, keepdims=True)
        turns = 2 * np.arccos(np.abs((rotations[1:] * rotations[:-1]).sum(axis=1)).clip(max=1))
        if not (moves > 0).any():
            return np.zeros(len(moves))
        jumps = moves > _JUMP_RATIO * np.fmax(_neighbours(moves)[1], np.median(moves[moves > 0]))
        is_steady = (turns > _FAST_TURN_RADIANS) & (turns < 2 * _neighbours(turns)[1])
    return np.asarray(np.select([jumps, is_steady], [_CAMERA_JUMP_BONUS, -_STEADY_TURN_PENALTY], 0.0))


def _edges_of_flashes(luma: Floats, steps: NDArray[np.intp], longest_frames: int) -> Flags:
    """Which of these steps lead into, or out of, a much brighter or darker picture that is soon over."""
    jumps, is_edge = np.diff(luma), np.zeros(len(steps), bool)
    for place, step in enumerate(steps):
        if abs(jump := jumps[step]) >= _FLASH_LUMA:
            after, before = (
                luma[step + 2 : step + 2 + longest_frames],
                luma[max(0, step - longest_frames) : step],
            )
            returns = np.concatenate([after - luma[step], before - luma[step + 1]])
            is_edge[place] = (np.abs(returns) < abs(jump) / 4).any()
    return is_edge


def cut_scores(footage: Footage) -> Floats:
    """For each step between frames, the log-odds that it is a cut."""
    scores = footage.frames["cut_score"].to_numpy()[1:].astype(np.float64)
    stand_out = np.flatnonzero(scores > NO_CUT)
    camera = _camera_evidence(footage)[stand_out]
    luma, longest_frames = footage.frames["luma"].to_numpy(), round(_LONGEST_FLASH_S * footage.fps)
    is_flash = _edges_of_flashes(luma, stand_out, longest_frames) & (camera <= 0)
    scores[stand_out] = np.where(is_flash, NO_CUT, scores[stand_out] + camera)
    return scores


@rule(version=1)
def cut(footage: Footage, limits: FilterThresholds) -> Defects:
    """The picture jumps to another scene between two frames: a respawn, a new level, a menu."""
    if (least := limits.min_cut_score) is None:
        return Defects()
    scores = cut_scores(footage)

    def explain(step: Span) -> Evidence:
        score = round(float(scores[step[0]]), 1)
        return Evidence(
            score, least, f"the picture jumps to another scene: a score of {score:g}, limit {least:g}"
        )

    return Defects(steps=scores >= least, explain=explain)


def picture_metrics(kept: pl.DataFrame, limits: FilterThresholds, fps: float) -> dict[str, float | None]:
    """The plainest stills and cuts that are left in kept samples. `kept` has their frames, with `frozen` flags."""
    same_sample = pl.col("sample_id") == pl.col("sample_id").shift()
    steps = kept.select(
        still=(same_sample & pl.col("frozen") & pl.col("frozen").shift()).fill_null(False),
        seconds=(pl.col("tick_us").diff() / 1e6).clip(0, 2 / fps),
        score=pl.when(same_sample & (pl.col("luma").diff().abs() < _FLASH_LUMA)).then("cut_score"),
    )
    runs = steps.group_by(pl.col("still").rle_id().alias("run")).agg(pl.col("seconds").filter("still").sum())
    longest_s, highest = (
        runs.select(pl.col("seconds").max()).item(),
        steps.select(pl.col("score").max()).item(),
    )
    has_cuts = limits.min_cut_score is not None and highest is not None
    return {
        "longest_still_seconds": None if limits.max_still_seconds is None else longest_s,
        "highest_cut_score": highest - _STEADY_TURN_PENALTY if has_cuts else None,
    }
