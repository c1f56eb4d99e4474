"""The dataset as the last run left it, and noticing when another run has finished."""

from contextlib import suppress
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any

import polars as pl

from wildworld_assets.curation.duplicates.stages import no_duplicates, read_duplicates
from wildworld_assets.curation.splits import Splits
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.library import Library
from wildworld_assets.engine.output import Output, OutputSnapshot
from wildworld_assets.engine.remembered import LAST_RUN_KEY, require_last_run
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.hashing import digest
from wildworld_assets.report.page import session_row
from wildworld_assets.report.sample_index import rows_version, sample_index, stored_index
from wildworld_assets.report.stages import DETAILS_KEY, STATISTICS
from wildworld_assets.search.index import MomentIndex, open_index
from wildworld_assets.sources.finding import capture_at
from wildworld_assets.storage import open_store
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    FILTERED_SAMPLES,
    FRAME_EMBEDDINGS,
    QR_TIMESTAMPS,
)
from wildworld_assets.tables.schema import Table
from wildworld_assets.versions.frozen import open_version
from wildworld_assets.wording import did_you_mean

Json = dict[str, Any]
_SESSIONS_REMEMBERED = 16
_SUGGEST_AMONG = 500
_FRAME_COLUMNS = ["frame", "stamp_us", "keyframe", "intact", "depth_frame"]


class NotFoundError(WildWorldError):
    """The dataset has no such sample, session or frame."""


class Snapshot:
    """Reads only. `revision` tells it from the snapshots before and after it."""

    def __init__(self, live: Output, version: str | None, revision: str) -> None:
        self.live, self.version, self.revision = live, version, revision
        self.out: Output = live
        index = stored_index(live)
        if version is None:
            last_run = require_last_run(live)
            captures, self.thresholds = last_run.captures, last_run.thresholds
            self.samples = self._index_of_tables() if index is None else index
        else:
            self.out = frozen = open_version(live, version)
            captures, self.thresholds = frozen.captures, frozen.thresholds
            sessions = frozen.manifest["sessions"]
            versions = {name: rows_version(session["tables"]) for name, session in sessions.items()}
            splits = {name: session["split"] for name, session in sessions.items()}
            self.samples = sample_index(frozen, versions, splits, index)
        self.splits: dict[str, str] = dict(self.samples.select("session", "split").unique().iter_rows())
        self._captures = open_store(captures)
        self._library = Library(self.out, self._captures)
        self.frames = lru_cache(_SESSIONS_REMEMBERED)(self._read_frames)
        self._moments, self._opening_moments = lru_cache(1)(lambda _: open_index(self.out)), Lock()

    def _index_of_tables(self) -> pl.DataFrame:
        """For an output of an earlier release, or one whose first run is under way."""
        out = OutputSnapshot(self.live.store)
        names, splits = out.sessions(FILTERED_SAMPLES), Splits(out, self.thresholds.bench)
        return sample_index(out, dict.fromkeys(names, ""), {name: splits.of(name) for name in names}, None)

    @cached_property
    def details(self) -> Json | None:
        """What the report shows beyond the statistics. A frozen version has neither."""
        return None if self.version else self.out.read_document(DETAILS_KEY)

    @cached_property
    def sessions(self) -> dict[str, Json]:
        """Each `session_row`, by name."""
        if self.details:
            return {row["name"]: row for row in self.details["sessions"]}
        rows = (session_row(self.out, name, split) for name, split in sorted(self.splits.items()))
        return {row["name"]: row for row in rows if row}

    @cached_property
    def copies(self) -> pl.DataFrame:
        """Those of which both sides can be shown. A frozen version keeps no list."""
        copies = no_duplicates() if self.version else read_duplicates(self.out)
        return copies.drop_nulls().filter(pl.col("of_session").is_in(list(self.splits)))

    @property
    def moments(self) -> MomentIndex:
        """Opened again after `wildworld search` has embedded more."""
        files = self.live.store.files(FRAME_EMBEDDINGS.name)
        with self._opening_moments:
            return self._moments(digest({name: file.version for name, file in files.items()}))

    def check_session(self, name: str) -> None:
        """Only a name that the index has ever becomes part of a path."""
        if name not in self.splits:
            hint = did_you_mean(name, self.splits) if len(self.splits) <= _SUGGEST_AMONG else ""
            raise NotFoundError(f"the dataset has no session {name}{hint}.")

    def sample(self, sample_id: str) -> Json:
        if (found := self.samples.filter(sample_id=sample_id)).is_empty():
            raise NotFoundError(
                f"the dataset has no sample {sample_id}. A run may have cut its session in other places."
            )
        return found.row(0, named=True)

    def footage(self, session: str) -> SessionFootage:
        self.check_session(session)
        try:
            return self._library.footage(session)
        except UsageError as error:
            if not capture_at(self._captures, session).is_waiting:
                raise
            raise NotFoundError(
                f"{self._captures.uri(session)} holds no capture. Put it back or, if the captures have moved, "
                "give their new place to `wildworld run`."
            ) from error

    def read_if_made(self, table: Table, session: str, columns: list[str]) -> pl.DataFrame:
        with suppress(FileNotFoundError):
            return self.out.read(table, session, columns)
        return table.empty().select(columns)

    def _read_frames(self, session: str) -> pl.DataFrame:
        """A row per RGB frame, with the `tick` and `offset_us` of those that are matched."""
        self.check_session(session)
        aligned = self.out.read(ALIGNED_SAMPLES, session, ["frame", "tick", "offset_us"])
        frames = self.out.read(QR_TIMESTAMPS, session, _FRAME_COLUMNS)
        return frames.join(aligned, on="frame", how="left", maintain_order="left")

    def frames_between(self, session: str, first_tick: int, last_tick: int) -> pl.DataFrame:
        """The matched frames of these ticks, as the loader takes them."""
        frames = self.frames(session).filter(pl.col("tick").is_between(first_tick, last_tick))
        if frames.is_empty():
            raise NotFoundError(f"{session} has no frame for ticks {first_tick:,} to {last_tick:,}.")
        return frames


class Snapshots:
    """Gives the latest snapshot. A run writes its statistics after its tables, so one file tells of them all.

    The record of the last run tells of captures that have moved.
    """

    def __init__(self, out: Output, version: str | None) -> None:
        self._out, self._version, self._lock = out, version, Lock()
        self._latest = Snapshot(out, version, self._revision())

    def _revision(self) -> str:
        files = [] if self._version else map(self._out.store.info, (STATISTICS.key, LAST_RUN_KEY))
        return digest([self._out.store.uri(), self._version, [file and file.version for file in files]])

    def latest(self) -> Snapshot:
        if self._revision() != self._latest.revision:
            with self._lock:
                if (revision := self._revision()) != self._latest.revision:
                    self._latest = Snapshot(self._out, self._version, revision)
        return self._latest
