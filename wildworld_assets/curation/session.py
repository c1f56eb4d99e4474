"""A session with its kept frames, as the stages after the filters read it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.curation.encoded_videos import video_opener
from wildworld_assets.curation.exclusions import Exclusion, exclusions_of
from wildworld_assets.curation.inputs import MOVEMENT_KEYS, Inputs, edges_of, movements, session_inputs
from wildworld_assets.curation.kept_frames import STATE_COLUMNS, KeptFrames, kept_frames, kept_pieces
from wildworld_assets.curation.steps import SessionSteps
from wildworld_assets.curation.timeline import Timeline
from wildworld_assets.engine.project import Session
from wildworld_assets.geometry import Camera, intrinsics_as_shown, largest_overlap
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.video.reader import FrameAddress, Selection

OVERLAP_COLUMNS = ("tick", "camera_K", "camera_pos", "camera_rot", "npcs.list.element.joints")
KEPT_FRAME_TABLES = (FILTERED_SAMPLES, ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS)
"""What a stage needs if it reads `CuratedSession.kept`."""


def camera_of(state: dict[str, Any]) -> Camera:
    """The camera in a row of `engine_states`."""
    return Camera(*(np.array(state[name], np.float64) for name in ("camera_K", "camera_pos", "camera_rot")))


def character_overlap(states: pl.DataFrame, tick: int, *, width: int, height: int) -> float | None:
    """None if the camera is unknown. `states` has OVERLAP_COLUMNS, and holds the tick."""
    state = states.row(states["tick"].search_sorted(tick), named=True)
    if not (camera := camera_of(state)).is_known:
        return None
    skeletons = [np.array(npc["joints"], np.float64).reshape(-1, 3) for npc in state["npcs"]]
    return largest_overlap(skeletons, camera, width=width, height=height)


class CuratedSession(Session):
    """A session with the views of its tables that several stages share."""

    @cached_property
    def kept(self) -> KeptFrames:
        return kept_frames(*self._pairs_and_samples(), self.states())

    def kept_in_pieces(self) -> Iterator[pl.DataFrame]:
        """`kept.frames`, in memory that does not grow with the session."""
        return (piece.frames for piece in kept_pieces(*self._pairs_and_samples(), self.states()))

    def _pairs_and_samples(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        return self.read(ALIGNED_SAMPLES, ["tick", "frame"]), self.read(FILTERED_SAMPLES)

    def states(self) -> Iterator[pl.DataFrame]:
        """With the log's `task`. Where it has no motion ids: with an agent's `action_name`, or else `movement`."""
        has_ids, steps = self.metadata(ENGINE_STATES).get("has_action_ids", True), self.steps
        has_actions = bool(steps and steps.space)
        columns = [*STATE_COLUMNS, *(["caption"] if steps else [])]
        if has_actions and not has_ids:
            columns.append("action_name")
        pieces = self.project.out.read_pieces(ENGINE_STATES, self.name, columns)
        pieces = (piece.rename({"caption": "task"}, strict=False) for piece in pieces)
        if has_ids or has_actions:
            return pieces
        ticks = self.read(
            ALIGNED_SAMPLES if self.receipt(ALIGNED_SAMPLES) else ENGINE_STATES, ["tick", "tick_us"]
        )
        inputs = self.inputs(ticks["tick_us"], [key for keys in MOVEMENT_KEYS.values() for key in keys])
        moves = ticks.select(
            "tick", movement=pl.Series(movements(inputs["held"], inputs["known"]), dtype=pl.String)
        )
        return (piece.join(moves, on="tick", how="left", maintain_order="left") for piece in pieces)

    @property
    def exclusions(self) -> list[Exclusion]:
        """Those of its own name, and of the names that its capture had before."""
        scan = self.receipt(QR_TIMESTAMPS)
        names = [*(scan.metadata.get("former_names", []) if scan else []), self.name]
        return list(
            dict.fromkeys(entry for name in names for entry in exclusions_of(self.project).get(name, []))
        )

    @property
    def steps(self) -> SessionSteps | None:
        """None unless the log's rows are an agent's steps. It holds what it has read, so keep it while in use."""
        return SessionSteps.of(self.project.out, self.name, self.metadata(ENGINE_STATES))

    @property
    def has_inputs(self) -> bool:
        return "inputs_version" in self.metadata(ENGINE_STATES)

    def inputs(self, times_us: pl.Series, keys: Sequence[str] = (), axes: Sequence[str] = ()) -> Inputs:
        """From each of these times to the next, and for one more period."""
        edges_us = edges_of(times_us.to_numpy(), self.spec.fps)
        return session_inputs(self.project.out, self.name, edges_us, keys, axes)

    def rgb_frames(self, frames: list[int]) -> Iterator[NDArray[np.uint8]]:
        """Decodes the RGB frames with these numbers, in that order."""
        rgb, rows = self.spec.rgb, self.read(QR_TIMESTAMPS, FrameAddress._fields)[frames].rows()
        video = video_opener(self.project.out, self.capture, rgb.file, self.metadata(QR_TIMESTAMPS))
        return Selection(video, rgb.file, list(map(FrameAddress._make, rows)), rgb.crop, self.threads).rgb()

    def release_memory(self) -> None:
        for name in ("kept", "_times"):
            vars(self).pop(name, None)

    @cached_property
    def _times(self) -> pl.DataFrame:
        return self.read(ALIGNED_SAMPLES, ["tick", "tick_us"])

    def timeline(self, first_tick: int, last_tick: int) -> Timeline:
        start, stop = map(self._times["tick"].search_sorted, (first_tick, last_tick + 1))
        return Timeline(
            self._times["tick_us"][start:stop].to_numpy(), self.spec.fps, frames_stand=self.spec.frames_stand
        )

    @contextmanager
    def overlaps(self) -> Iterator[Callable[[int], float | None]]:
        """Character overlap by tick. Joints are most of the log, so only the row groups asked for are read."""
        picture = self.metadata(QR_TIMESTAMPS)
        with self.project.out.parquet(ENGINE_STATES, self.name) as parquet:
            tick_column = parquet.schema.names.index("tick")
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            last_ticks = [group.column(tick_column).statistics.max for group in groups]

            @lru_cache(maxsize=1)
            def states(group: int) -> pl.DataFrame:
                rows = pl.DataFrame(parquet.read_row_group(group, OVERLAP_COLUMNS, use_threads=False))
                return self._with_lenses_as_shown(rows) if picture.get("resized") else rows

            @cache
            def overlap_at(tick: int) -> float | None:
                group = states(int(np.searchsorted(last_ticks, tick)))
                return character_overlap(group, tick, width=picture["width"], height=picture["height"])

            yield overlap_at

    def _with_lenses_as_shown(self, rows: pl.DataFrame) -> pl.DataFrame:
        aligned = self.read(ALIGNED_SAMPLES, ["tick", "frame"])
        frames = rows.select("tick").join_asof(aligned, on="tick", strategy="nearest")["frame"].to_numpy()
        lenses = intrinsics_as_shown(rows["camera_K"].to_numpy(), frames, self.metadata(QR_TIMESTAMPS))
        return rows.with_columns(camera_K=lenses)
