"""A session's actions, rewards and episode ends at any frame rate, with no reward lost or counted twice.

This runs in a DataLoader's workers, so it uses no polars.
"""

from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wildworld_assets.curation.inputs import Inputs, Times
from wildworld_assets.curation.timeline import place_after_row
from wildworld_assets.engine.output import Output
from wildworld_assets.sources.inputs.actions import ActionSpace
from wildworld_assets.sources.logs.step_log import ACTION_SPACE_KEY, STEP_FIELDS_KEY
from wildworld_assets.tables.curation import ENGINE_STATES, FILTERED_SAMPLES

ACTION_SOURCE_COLUMNS = ["tick", "action", "action_name"]
"""Those of `engine_states` that `logged_actions` reads."""


def unknown_actions(frames: int, space: ActionSpace) -> Inputs:
    """`action` and `action_known` for frames that have none: an id is -1, and a vector holds 0."""
    values = np.full((frames, *space.shape), -1 if space.is_choice else 0, space.array_type)
    return {"action": values, "action_known": np.zeros(frames, bool)}


def logged_actions(rows: pa.Table, space: ActionSpace) -> Inputs:
    """The same for rows of `engine_states`. A name that has no id is its place in the space's names."""
    actions = unknown_actions(len(rows), space)
    if space.is_choice and not space.ids:
        places = pc.index_in(pc.utf8_lower(rows["action_name"]), pc.utf8_lower(pa.array(space.names)))
        known, values = np.array(places.is_valid()), np.array(places.drop_null())
    else:
        known, values = np.array(rows["action"].is_valid()), np.array(pc.list_flatten(rows["action"]))
    actions["action"][known] = values.reshape(-1, *space.shape)
    return actions | {"action_known": known}


class SessionSteps:
    """Of a session whose rows are an agent's steps. Their times rise, since the reader refuses others."""

    def __init__(self, out: Output, session: str, metadata: dict[str, Any]) -> None:
        self._out, self._session = out, session
        self.fields: list[str] = metadata[STEP_FIELDS_KEY]
        """The description's `fields` that made it so, such as `action` and `reward`."""
        document = metadata.get(ACTION_SPACE_KEY)
        self.space = ActionSpace.from_document(document) if document else None

    @classmethod
    def of(cls, out: Output, session: str, metadata: dict[str, Any]) -> Self | None:
        """None for any other session. `metadata` is that of its `engine_states`."""
        return cls(out, session, metadata) if metadata.get(STEP_FIELDS_KEY) else None

    @cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        with self._out.parquet(ENGINE_STATES, self._session) as parquet:
            rows = parquet.read(["tick", "tick_us", "reward", "done", "episode_end"], use_threads=False)
        return {
            name: np.array(rows[name].fill_null(pa.scalar(0).cast(rows[name].type)))
            for name in rows.column_names
        }

    @cached_property
    def _limits_us(self) -> Times:
        """Where an episode or a kept sample starts. No row's time runs past one of these."""
        ticks, times_us = self._columns["tick"], self._columns["tick_us"]
        starts = np.append(False, self._columns["episode_end"][:-1])
        with suppress(FileNotFoundError), self._out.parquet(FILTERED_SAMPLES, self._session) as parquet:
            samples = parquet.read(["first_tick", "kept"], use_threads=False)
            starts |= np.isin(ticks, samples.filter(samples["kept"])["first_tick"].to_numpy())
        return np.append(times_us[starts], np.iinfo(np.int64).max)

    def end_us(self, frames_us: Times, last: int, source_fps: float, fps: float) -> int:
        """Where the time of a window's last row ends, if it shows place `last` among all the aligned frames."""
        after, last_us = place_after_row(frames_us, last, source_fps, fps), frames_us[last]
        end_us = max(last_us + round(1e6 / fps), frames_us[after - 1] + 1)
        limit_us = self._limits_us[self._limits_us.searchsorted(last_us, side="right")]
        return int(min(end_us, limit_us, *frames_us[after : after + 1]))

    def outcomes(self, edges_us: Times) -> Inputs:
        """`done`, and `reward` if the log has one. Row i covers the time from `edges_us[i]` to the next."""
        edges = self._columns["tick_us"].searchsorted(np.maximum.accumulate(edges_us))
        rows, part = np.repeat(np.arange(len(edges) - 1), np.diff(edges)), slice(edges[0], edges[-1])

        def summed(name: str) -> NDArray[np.float64]:
            return np.bincount(rows, self._columns[name][part], len(edges) - 1).astype(np.float64)

        rewards = {"reward": summed("reward")} if "reward" in self.fields else {}
        return rewards | {"done": summed("done") > 0}
