"""One session, as its stages see it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl

from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.spec import SessionSpec
from wildworld_assets.curation.kept_frames import STATE_COLUMNS, KeptFrames, kept_frames, kept_pieces
from wildworld_assets.curation.overlap import OVERLAP_COLUMNS, character_overlap
from wildworld_assets.curation.windows import Timeline
from wildworld_assets.errors import StorageError
from wildworld_assets.geometry import lenses_as_shown
from wildworld_assets.output.receipts import Fingerprint, Receipt
from wildworld_assets.output.schema import Table
from wildworld_assets.output.tables import ALIGNED_SAMPLES, ENGINE_STATES, FILTERED_SAMPLES, QR_TIMESTAMPS
from wildworld_assets.output.writer import TableWriter
from wildworld_assets.stages.project import Project


class StoppedError(Exception):
    """The run was interrupted, or another stage of the session has failed."""


class Session:
    def __init__(self, project: Project, capture: Capture) -> None:
        self.project, self.capture = project, capture
        self.name = capture.name
        self.thresholds = project.thresholds
        self.threads = 1
        """Threads that this session's decoding may use."""
        self.has_failed = False
        self._receipts: dict[Table, Receipt | None] = {}

    @property
    def spec(self) -> SessionSpec:
        return self.capture.spec

    def receipt(self, table: Table) -> Receipt | None:
        if table not in self._receipts:
            self._receipts[table] = self.project.out.receipt(table, self.name)
        return self._receipts[table]

    def required_receipt(self, table: Table) -> Receipt:
        if (receipt := self.receipt(table)) is None:
            raise StorageError(f"{self.project.out.store.uri(table.key(self.name))} has gone. Run again.")
        return receipt

    def facts(self, table: Table) -> dict[str, Any]:
        return self.required_receipt(table).facts

    def read(self, table: Table, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return self.project.out.read(table, self.name, columns)

    @contextmanager
    def writer(self, table: Table, fingerprint: Fingerprint) -> Iterator[TableWriter]:
        with self.project.out.writer(table, self.name, fingerprint) as writer:
            yield writer
        self._receipts[table] = writer.receipt

    @cached_property
    def kept(self) -> KeptFrames:
        return kept_frames(*self._pairs_and_samples(), self.states())

    def kept_in_pieces(self) -> Iterator[pl.DataFrame]:
        """`kept.frames`, in memory that does not grow with the session."""
        return (piece.frames for piece in kept_pieces(*self._pairs_and_samples(), self.states()))

    def _pairs_and_samples(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        return self.read(ALIGNED_SAMPLES, ["tick", "frame"]), self.read(FILTERED_SAMPLES)

    def states(self) -> Iterator[pl.DataFrame]:
        return self.project.out.read_pieces(ENGINE_STATES, self.name, STATE_COLUMNS)

    def release_memory(self) -> None:
        for name in ("kept", "_times"):
            vars(self).pop(name, None)

    @cached_property
    def _times(self) -> pl.DataFrame:
        return self.read(ALIGNED_SAMPLES, ["tick", "tick_us"])

    def timeline(self, first_tick: int, last_tick: int) -> Timeline:
        start, stop = map(self._times["tick"].search_sorted, (first_tick, last_tick + 1))
        return Timeline(self._times["tick_us"][start:stop].to_numpy(), self.spec.fps)

    @contextmanager
    def overlaps(self) -> Iterator[Callable[[int], float | None]]:
        """Character overlap by tick. Joints are most of the log, so only the row groups asked for are read."""
        picture = self.facts(QR_TIMESTAMPS)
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
        lenses = lenses_as_shown(rows["camera_K"].to_numpy(), frames, self.facts(QR_TIMESTAMPS))
        return rows.with_columns(camera_K=lenses)

    def check_not_stopped(self) -> None:
        if self.has_failed or self.project.stop.is_set():
            raise StoppedError

    def expect(self, frames: int | None) -> None:
        self.project.observer.frames_expected(self.name, frames)

    def advance(self, frames: int = 1) -> None:
        self.check_not_stopped()
        if frames:
            self.project.observer.frames_done(self.name, frames)
