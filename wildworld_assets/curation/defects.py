"""What a rule is shown of a session, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from wildworld_assets.curation.runs import Flags, Span, true_runs
from wildworld_assets.output.exclusions import Exclusion
from wildworld_assets.wording import counted


@dataclass(frozen=True)
class Footage:
    """A session's aligned frames, as the rules see them."""

    session: str
    frames: pl.DataFrame
    """`tick`, `tick_us`, `sample_first_tick`, `luma`, `camera_pos` and `player_pos`."""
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
    has_input: Callable[[], Flags] | None = None
    """Whether the player does anything from each frame to the next. None if the session has no inputs."""
    lag_varies: Flags | None = None


class Evidence(NamedTuple):
    measured: float | None
    limit: float | None
    message: str


@dataclass(frozen=True, kw_only=True)
class Defects:
    """Where a rule finds fault with a session. Places count its aligned frames from 0."""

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
