"""The rules that find defective frames: what each is shown of a session, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.config.thresholds import FilterThresholds
from wildworld_assets.curation.duplicates.claims import Copy
from wildworld_assets.curation.exclusions import Exclusion
from wildworld_assets.curation.runs import Flags, Span, longest_run, true_runs
from wildworld_assets.curation.timeline import longest_within_us, tick_steps_us
from wildworld_assets.plugins import rule
from wildworld_assets.wording import counted


@dataclass(frozen=True)
class Footage:
    """A session's aligned frames, as the rules see them."""

    session: str
    frames: pl.DataFrame
    """The columns of `aligned_samples`, and `luma`, `change`, `cut_score`, `camera_pos`, `camera_rot`, `player_pos`."""
    overlap_at: Callable[[int], float | None]
    """Character overlap at a tick. A function, since it is costly and few ticks need it."""
    fps: float
    fast_log: bool = False
    first_person: bool = False
    exclusions: Sequence[Exclusion] = ()
    frames_stand: bool = False
    has_bodies: bool = True
    ticks: Callable[[Sequence[str] | None], pl.DataFrame] | None = None
    """The same rows, with these or all columns of `aligned_samples`, `engine_states` and `frame_luma`."""
    lag_varies: Flags | None = None
    episode_ends: Sequence[int] = ()
    """The last tick of each episode, in order."""
    copies: Sequence[Copy] = ()

    def part(self, span: Span) -> "Footage":
        return replace(self, frames=self.frames[span[0] : span[1]])


class Evidence(NamedTuple):
    measured: float | None
    limit: float | None
    message: str


@dataclass(frozen=True, kw_only=True)
class Defects:
    """Where a rule finds fault with a session. Places count its aligned frames from 0.

    Flags may be any array-like of booleans, in which null is no defect.
    """

    frames: Flags | None = None
    """A flag per frame. Trimming cuts out each run that is longer than `most_in_a_row`."""
    most_in_a_row: int = 0
    steps: Flags | None = None
    """A flag per step from one frame to the next. Trimming cuts there."""
    is_bad_start: Callable[[int], bool] | None = None
    """Whether no sample may start at a frame. Trimming moves the start."""
    fewest_frames: int = 0
    applies: bool = True
    """False if the session holds nothing that the rule could judge."""
    measure: Callable[[Span], dict[str, Any]] = lambda sample: {}
    """A sample's columns in `filtered_samples`."""
    explain: Callable[[Span], Evidence] | None = None

    def worst(self, sample: Span) -> Span | None:
        """The frames that best show why the sample breaks the rule; None if it does not."""
        start, stop = sample
        if self.frames is not None:
            first, end = max(
                true_runs(self.frames[start:stop]), key=lambda run: run[1] - run[0], default=(0, 0)
            )
            if end - first > self.most_in_a_row:
                return start + first, start + end
        if self.steps is not None and self.steps[start : stop - 1].any():
            step = start + int(np.argmax(self.steps[start : stop - 1]))
            return step, step + 2
        if self.is_bad_start and self.is_bad_start(start):
            return start, start + 1
        return sample if stop - start < self.fewest_frames else None

    def evidence(self, span: Span) -> Evidence:
        if self.explain:
            return self.explain(span)
        frames = span[1] - span[0]
        return Evidence(
            frames, self.most_in_a_row, f"{counted(frames, 'frame')} in a row, limit {self.most_in_a_row}"
        )


def _extreme(pick: Callable[[NDArray[Any]], Any], values: NDArray[Any]) -> Any:
    known = values[~np.isnan(values)]
    return pick(known).item() if len(known) else None


def _distances(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.linalg.norm(first - second, axis=1))


def _explain_run(what: str, limit: int) -> Callable[[Span], Evidence]:
    return lambda run: Evidence(
        run[1] - run[0], limit, f"{counted(run[1] - run[0], 'frame')} {what}, limit {limit}"
    )


@rule(version=1)
def gap(footage: Footage, limits: FilterThresholds) -> Defects:
    """Two neighbouring ticks are too far apart in time, or out of order."""
    steps_us = tick_steps_us(footage.frames["tick_us"].to_numpy(), footage.fps)
    longest_us = longest_within_us(limits.max_gap_periods, footage.fps)

    def measure(sample: Span) -> dict[str, Any]:
        own = steps_us[sample[0] : sample[1] - 1]
        return {"max_gap_us": _extreme(np.max, own), "min_gap_us": _extreme(np.min, own)}

    def explain(step: Span) -> Evidence:
        gap_ms, limit_ms = int(steps_us[step[0]]) / 1000, longest_us / 1000
        if gap_ms <= 0:
            return Evidence(gap_ms, 0, f"{gap_ms:,.1f} ms between ticks, and time must move forward")
        return Evidence(gap_ms, limit_ms, f"{gap_ms:,.1f} ms between ticks, limit {limit_ms:,.1f} ms")

    gaps = ((steps_us > longest_us) & (not footage.frames_stand) | (steps_us <= 0)) & (not footage.fast_log)
    return Defects(steps=gaps, measure=measure, explain=explain)


@rule(version=1)
def luma(footage: Footage, limits: FilterThresholds) -> Defects:
    """Too many frames in a row are too dark or too bright."""
    values = footage.frames["luma"].to_numpy()
    extreme = (values < limits.min_luma) | (values > limits.max_luma)
    return Defects(
        frames=extreme,
        most_in_a_row=limits.max_extreme_frames,
        measure=lambda sample: {
            "extreme_luma_frames": longest_run(extreme[slice(*sample)]),
            "min_luma": _extreme(np.min, values[slice(*sample)]),
            "max_luma": _extreme(np.max, values[slice(*sample)]),
        },
        explain=_explain_run(
            f"with luma outside {limits.min_luma:g} to {limits.max_luma:g}", limits.max_extreme_frames
        ),
    )


@rule(version=1)
def camera_occlusion(footage: Footage, limits: FilterThresholds) -> Defects:
    """For too many frames in a row the camera is too near the player, or its distance is unknown."""
    distances = _distances(footage.frames["camera_pos"].to_numpy(), footage.frames["player_pos"].to_numpy())
    if np.isnan(distances).all():
        return Defects(applies=False)
    # Negated, so that an unknown distance counts as occluded.
    occluded = ~(distances >= limits.min_camera_distance) & (not footage.first_person)
    return Defects(
        frames=occluded,
        most_in_a_row=limits.max_occluded_frames,
        measure=lambda sample: {
            "occluded_frames": longest_run(occluded[slice(*sample)]),
            "min_camera_distance": _extreme(np.min, distances[slice(*sample)]),
        },
        explain=_explain_run(
            f"with the camera nearer than {limits.min_camera_distance:g} or unknown",
            limits.max_occluded_frames,
        ),
    )


@rule(version=1)
def teleport(footage: Footage, limits: FilterThresholds) -> Defects:
    """The player moves too far between two ticks."""
    player = footage.frames["player_pos"].to_numpy()
    jumps = _distances(player[1:], player[:-1])

    def explain(step: Span) -> Evidence:
        jump = float(jumps[step[0]])
        return Evidence(
            jump, limits.max_jump, f"a move of {jump:,.4g} world units, limit {limits.max_jump:g}"
        )

    return Defects(
        steps=jumps > limits.max_jump,
        applies=bool(np.isfinite(player).any()),
        measure=lambda sample: {"max_jump": _extreme(np.max, jumps[sample[0] : sample[1] - 1])},
        explain=explain,
    )


@rule(version=1)
def character_overlap(footage: Footage, limits: FilterThresholds) -> Defects:
    """In a sample's first frame, one character covers too much of another."""
    ticks = footage.frames["tick"]

    def explain(first: Span) -> Evidence:
        share = footage.overlap_at(ticks[first[0]])
        return Evidence(
            share, limits.max_overlap, f"{share:.1%} of a character covered, limit {limits.max_overlap:.1%}"
        )

    return Defects(
        applies=footage.has_bodies,
        is_bad_start=lambda frame: (footage.overlap_at(ticks[frame]) or 0) > limits.max_overlap,
        measure=lambda sample: {"overlap": footage.overlap_at(ticks[sample[0]])},
        explain=explain,
    )


@rule(version=1)
def duration(footage: Footage, limits: FilterThresholds) -> Defects:
    """A sample has too few frames."""

    def explain(sample: Span) -> Evidence:
        frames = sample[1] - sample[0]
        return Evidence(
            frames, limits.min_frames, f"{counted(frames, 'frame')}, at least {limits.min_frames} needed"
        )

    return Defects(fewest_frames=limits.min_frames, explain=explain)


@rule(version=1)
def episode_end(footage: Footage) -> Defects:
    """The log says that an episode ends between two frames."""
    episodes = np.searchsorted(footage.episode_ends, footage.frames["tick"].to_numpy())
    return Defects(steps=np.diff(episodes) > 0, explain=lambda _: Evidence(None, None, "an episode ends"))
