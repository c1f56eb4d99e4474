"""Everything that a run works with."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Event

from wildworld_assets.captions.models import Clients
from wildworld_assets.captions.recipe import Recipes
from wildworld_assets.capture.early_scan import EarlyScan
from wildworld_assets.dataset.copies import Splits
from wildworld_assets.errors import StorageError, UsageError, WildWorldError
from wildworld_assets.output.exclusions import Exclusion
from wildworld_assets.output.folder import OWN_FOLDERS, Output
from wildworld_assets.output.last_run import require_last_run
from wildworld_assets.storage import Store, open_store
from wildworld_assets.storage.base import Guard
from wildworld_assets.thresholds import Thresholds


@dataclass
class Outcome:
    """What a run did for one session."""

    status: str = "ok"
    """`ok`, `failed` or `waiting`."""
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    computed: list[str] = field(default_factory=list)


class Observer:
    """What all the runs of one command share. It hears how they go, from any thread, and keeps the results."""

    def __init__(self) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.warnings: list[str] = []
        self.stopped_by: WildWorldError | None = None
        self.clients = Clients()
        """With the command's limits and budget."""
        self.guard = Guard()
        """The output's, with what this command has removed."""
        self.asks_models = True
        """False in a command that must cost nothing: it goes as if no server were set."""
        self.early_scans: dict[str, EarlyScan] = {}
        """By session: those begun before the first run, and not yet taken up."""

    def abandon_early_scans(self, *sessions: str) -> None:
        """Those of these sessions, or all."""
        for session in sessions or list(self.early_scans):
            if scan := self.early_scans.pop(session, None):
                scan.abandon()

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        """Of something that is no one session's."""
        self.warnings.append(message)
        self.note(f"warning: {message}")

    def sessions_expected(self, count: int) -> None:
        pass

    def frames_expected(self, session: str, frames: int | None) -> None:
        pass

    def frames_done(self, session: str, frames: int) -> None:
        pass

    def session_measured(self, session: str) -> None:
        pass

    def session_done(self, session: str, outcome: Outcome) -> None:
        self.outcomes[session] = outcome

    def run_stopped(self, error: WildWorldError) -> None:
        self.stopped_by = error


@dataclass(frozen=True)
class Project:
    captures: Store
    out: Output
    thresholds: Thresholds
    jobs: int = 1
    """Cores to keep busy."""
    observer: Observer = field(default_factory=Observer)
    stop: Event = field(default_factory=Event)
    """Set when the run is interrupted. Long stages look at it."""
    recipes: Recipes = field(default_factory=Recipes.from_environment)

    @cached_property
    def exclusions(self) -> dict[str, list[Exclusion]]:
        return self.out.exclusions()

    @cached_property
    def splits(self) -> Splits:
        return Splits(self.out, self.thresholds.bench)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _protect_captures(captures: Store, out: Store) -> None:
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


def open_project(
    captures: str | Path,
    out: str | Path,
    thresholds: Thresholds,
    *,
    jobs: int | None = None,
    observer: Observer | None = None,
) -> Project:
    captures_store, out_store = open_store(captures), open_store(out)
    if f"{out_store.uri().rstrip('/')}/".startswith(f"{captures_store.uri().rstrip('/')}/"):
        raise UsageError(f"{out} is inside {captures}, which is never written to. Choose another --out.")
    observer = observer or Observer()
    out_store.guard = observer.guard
    _protect_captures(captures_store, out_store)
    recipes = Recipes.from_environment() if observer.asks_models else Recipes()
    return Project(
        captures_store, Output(out_store), thresholds, jobs or available_cores(), observer, recipes=recipes
    )


def reopen_project(out: str | Path, *, jobs: int | None = None, observer: Observer | None = None) -> Project:
    """With the captures and thresholds of the last run into `out`."""
    last_run = require_last_run(Output(open_store(out)))
    return open_project(last_run.captures, out, last_run.thresholds, jobs=jobs, observer=observer)
