"""A log whose rows are steps: its states, with the actions, rewards and episodes beside them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.inputs.actions import action_inputs
from wildworld_assets.sources.inputs.collecting import InputLog
from wildworld_assets.sources.logs.engine_log import EngineLog
from wildworld_assets.sources.logs.state_columns import blank_states
from wildworld_assets.sources.logs.steps import ColumnOf, Steps, read_steps
from wildworld_assets.sources.logs.table_log import TableLog

ACTION_SPACE_KEY, STEP_FIELDS_KEY = "action_space", "step_fields"
"""In the metadata of `engine_states`."""


class StepLog:
    """`count_frames` is asked only where the video may have a picture after the last step."""

    def __init__(
        self,
        states: EngineLog | TableLog,
        column_of: ColumnOf,
        spec: SessionSpec,
        count_frames: Callable[[], int],
    ) -> None:
        self._states, self._spec, self._count_frames = states, spec, count_frames
        self._column_of = column_of
        self.steps: Steps = read_steps(column_of, spec)
        self._ticks: list[NDArray[np.int64]] = []
        self._times_us: list[NDArray[np.int64]] = []
        self._has_last_picture = False
        self._added_us = 0
        self._first_restart: int | None = None

    def read_as_axes(self) -> None:
        """For an action that happens to be whole here, and is not in other sessions. Before `batches`."""
        self.steps = read_steps(self._column_of, self._spec, as_axes=True)

    @property
    def inputs(self) -> InputLog:
        return self._states.inputs

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = self._states.metadata | {STEP_FIELDS_KEY: sorted(self._spec.step_fields)}
        if self._has_last_picture:
            metadata["ticks"] = len(self.steps) - metadata["torn_lines"]
        if self.steps.actions:
            metadata[ACTION_SPACE_KEY] = self.steps.actions.space.as_document()
        return metadata

    @property
    def warnings(self) -> list[str]:
        if not self.steps.frameless_reward:
            return self._states.warnings
        return [
            *self._states.warnings,
            f"a reward of {self.steps.frameless_reward:g} in {self._spec.log} is left out, with its actions: by "
            '"action_timing": "before_frame" it came before the first picture of an episode.',
        ]

    @cached_property
    def _period_us(self) -> int:
        return round(1e6 / self._spec.fps)

    def _look_for_last_picture(self) -> None:
        spec, rows = self._spec, len(self.steps)
        if spec.sync != "index" or not self.steps.actions or not rows or self._count_frames() != rows + 1:
            return
        if spec.action_timing == "before_frame":
            raise CaptureError(
                f"{spec.log} has {rows:,} rows and {spec.rgb.file} has {rows + 1:,} frames, so the first picture "
                'comes before any step, and row k is what was done after frame k. Remove "action_timing".'
            )
        self.steps, self._has_last_picture = self.steps.with_last_picture(), True

    def _rising(self, ticks: NDArray[np.int64], logged_us: NDArray[np.int64]) -> NDArray[np.int64]:
        """Inputs are stored by time, so a clock that starts again with each episode is made to run on."""
        times_us = logged_us + self._added_us
        tick_before = self._ticks[-1][-1] if self._ticks else ticks[0]
        steps_us = np.diff(times_us, prepend=self._times_us[-1][-1] if self._ticks else times_us[0] - 1)
        ended = np.cumsum(np.append(0, self.steps.episode_ends[tick_before : ticks[-1]]))[ticks - tick_before]
        restarts = (steps_us <= 0) & (np.diff(ended, prepend=0) > 0) & (self._spec.sync == "index")
        if (goes_back := (steps_us < 0) & ~restarts).any():
            raise CaptureError(
                f"{self._spec.log}, row {ticks[goes_back][0] + 1:,}: the time goes back, so the steps would overlap. "
                "Put the rows in order or, if an episode starts there, name fields.done or fields.episode."
            )
        if restarts.any() and self._first_restart is None:
            self._first_restart = int(ticks[restarts][0])
        added_us = np.cumsum(np.where(restarts, self._period_us - steps_us, 0))
        self._added_us += int(added_us[-1])
        return np.asarray(times_us + added_us)

    def _with_steps(self, states: pa.Table, times_us: NDArray[np.int64]) -> pa.Table:
        self._ticks.append(ticks := np.array(states["tick"]))
        self._times_us.append(times_us)
        states = states.set_column(states.column_names.index("tick_us"), "tick_us", pa.array(times_us))
        for name, column in self.steps.columns(ticks).items():
            states = states.append_column(name, column)
        return states

    def batches(self) -> Iterator[pa.Table]:
        self._look_for_last_picture()
        for states in self._states.batches():
            yield self._with_steps(
                states, self._rising(np.array(states["tick"]), np.array(states["tick_us"]))
            )
        if self._first_restart is not None and (self.inputs or self._spec.inputs):
            raise CaptureError(
                f"{self._spec.log}, row {self._first_restart + 1:,}: the time starts again, so nobody can tell to "
                "which episode a key or the mouse belongs. Use one clock for all episodes."
            )
        if self._has_last_picture and self._ticks[-1][-1] < len(self.steps) - 1:
            tick = np.array([len(self.steps) - 1])
            time_us = self._times_us[-1][-1:] + (tick - self._ticks[-1][-1]) * self._period_us
            yield self._with_steps(blank_states(tick, time_us), time_us)

    def action_inputs(self) -> Iterator[pl.DataFrame]:
        """Its actions as rows of `player_inputs`, once the batches have been read."""
        if self.steps.actions is None:
            return iter(())
        ticks, times_us = np.concatenate(self._ticks), np.concatenate(self._times_us)
        ended = np.append(0, np.cumsum(self.steps.episode_ends))[ticks]
        edges_us = np.append(times_us, times_us[-1] + self._period_us)
        return action_inputs(self.steps.actions.take(ticks), edges_us, np.diff(ended, prepend=0) > 0)
