"""One session, as its stages see it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

import polars as pl

from wildworld_assets.capture.contents import Contents
from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.spec import SessionSpec
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import StorageError
from wildworld_assets.output.receipts import Fingerprint, Receipt
from wildworld_assets.output.schema import Table
from wildworld_assets.output.tables import RAW_STREAMS
from wildworld_assets.output.writer import TableWriter
from wildworld_assets.plugins.needs import note_needs


class StoppedError(Exception):
    """The run was interrupted, or another stage of the session has failed."""


class Session:
    def __init__(self, project: Project, capture: Capture) -> None:
        self.project, self.capture = project, copy(capture)
        self.capture.contents = self._contents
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

    def _contents(self) -> Contents:
        streams = self.receipt(RAW_STREAMS)
        return streams.facts.get("contents", {}) if streams else {}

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
            note_needs(self.project.out, fingerprint)
        self._receipts[table] = writer.receipt

    @property
    def is_kept_whole(self) -> bool:
        """Its authors have filtered it already, so it is neither decoded nor judged unless the thresholds ask."""
        return self.spec.is_released and not self.thresholds.released.filter

    def release_memory(self) -> None:
        """Drops whatever a subclass has cached."""

    def check_not_stopped(self) -> None:
        if self.has_failed or self.project.stop.is_set():
            raise StoppedError

    def expect(self, frames: int | None) -> None:
        self.project.observer.frames_expected(self.name, frames)

    def advance(self, frames: int = 1) -> None:
        self.check_not_stopped()
        if frames:
            self.project.observer.frames_done(self.name, frames)
