"""What a run works with: the project, and each session as its stages see it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import cache, wraps
from threading import Event, RLock
from typing import Any, TypeVar

import loky
import polars as pl

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.engine.command import Command, Observer
from wildworld_assets.engine.output import OWN_FOLDERS, Output
from wildworld_assets.engine.receipts import Fingerprint, Receipt, TableWriter
from wildworld_assets.engine.remembered import note_needs
from wildworld_assets.engine.stage import Graph
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.llm.prompt import ModelRoles
from wildworld_assets.sources.capture import Capture, Contents
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.storage import Store
from wildworld_assets.tables.curation import RAW_STREAMS
from wildworld_assets.tables.schema import Table

T = TypeVar("T")


@dataclass(frozen=True)
class Pipeline:
    """The product's stages, which the engine is given and does not know."""

    graph: Graph
    session_type: Callable[["Project", Capture], "Session"]
    """Makes the kind of session that those stages take."""
    check_settings: Callable[[Thresholds], object]
    """Raises UsageError for thresholds and plug-ins that do not go together."""


@dataclass(frozen=True)
class Project:
    """A capture root and its output, with the thresholds and the stages that lead from one to the other."""

    pipeline: Pipeline
    captures: Store
    out: Output
    thresholds: Thresholds
    jobs: int = 1
    """Cores to keep busy."""
    command: Command = field(default_factory=Command)
    stop: Event = field(default_factory=Event)
    """Set when the run is interrupted. Long stages look at it."""
    model_roles: ModelRoles = field(default_factory=ModelRoles.from_environment)
    allows_removal: bool = False
    """Whether another capture root or description may take sessions out of the dataset."""
    memo: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What `once_per_project` has worked out. A copy of the project starts without it."""

    @property
    def graph(self) -> Graph:
        return self.pipeline.graph

    @property
    def observer(self) -> Observer:
        return self.command.observer

    def session(self, capture: Capture) -> "Session":
        return self.pipeline.session_type(self, capture)


def once_per_project(work_out: Callable[[Project], T]) -> Callable[[Project], T]:
    """Caches a function of the whole project, so that its sessions and their threads share one answer."""
    lock = RLock()

    @wraps(work_out)
    def cached(project: Project) -> T:
        with lock:
            if cached not in project.memo:
                project.memo[cached] = work_out(project)
        answer: T = project.memo[cached]
        return answer

    return cached


@cache
def available_cores() -> int:
    """The cores that this process may use, within a container's limits."""
    return int(loky.cpu_count())


def protect_captures(captures: Store, out: Store) -> None:
    """The captures may be inside the output, but not in a folder that the output itself fills."""
    root, above = captures.uri(), f"{out.uri().rstrip('/')}/"
    try:
        linked = captures.linked_folders()
    except StorageError as error:
        raise UsageError(str(error)) from error
    out.guard.captures = frozenset([root, *(place for place in linked if place.startswith(above))])
    if root.startswith(above):
        top = root.removeprefix(above).partition("/")[0]
        if top in OWN_FOLDERS or "fingerprint" in (Output(out).read_document(f"{top}/index.json") or {}):
            raise UsageError(
                f"{above}{top} is written by the dataset in {out.uri()}, so it cannot also hold that "
                "dataset's captures. Choose another --out."
            )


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
        return streams.metadata.get("contents", {}) if streams else {}

    def required_receipt(self, table: Table) -> Receipt:
        if (receipt := self.receipt(table)) is None:
            raise StorageError(f"{self.project.out.store.uri(table.key(self.name))} has gone. Run again.")
        return receipt

    def metadata(self, table: Table) -> dict[str, Any]:
        return self.required_receipt(table).metadata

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
