"""Everything that a run works with."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from threading import Event
from typing import TYPE_CHECKING

import loky

from wildworld_assets.capture.root import Capture
from wildworld_assets.capture.shared import describe_from, recall_description
from wildworld_assets.engine.exclusions import resolve_exclusions
from wildworld_assets.errors import StorageError, UsageError, WildWorldError
from wildworld_assets.llm import Clients
from wildworld_assets.llm.prompt import Recipes
from wildworld_assets.output.exclusions import Exclusion
from wildworld_assets.output.folder import OWN_FOLDERS, Output
from wildworld_assets.output.last_run import require_last_run
from wildworld_assets.output.snapshot import OutputSnapshot
from wildworld_assets.output.splits import Identity, Splits, identities_by_pictures
from wildworld_assets.plugins.needs import check_needs
from wildworld_assets.storage import Store, open_store
from wildworld_assets.storage.base import Guard
from wildworld_assets.thresholds import Thresholds

if TYPE_CHECKING:
    from wildworld_assets.engine.graph import Graph
    from wildworld_assets.engine.session import Session


@dataclass
class Outcome:
    """What a run did for one session."""

    status: str = "ok"
    """`ok`, `failed` or `waiting`."""
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    computed: list[str] = field(default_factory=list)
    rules_not_applied: list[str] = field(default_factory=list)
    """Those that had nothing to judge."""

    def as_json(self) -> dict[str, object]:
        return {key: value for key, value in asdict(self).items() if value or key != "rules_not_applied"}


class Observer:
    """What all the runs of one command share. It hears how they go, from any thread, and keeps the results."""

    def __init__(self) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.warnings: list[str] = []
        self.listeners: list[Callable[[str], object]] = []
        """Each hears every note."""
        self.stopped_by: WildWorldError | None = None
        self.clients = Clients()
        """With the command's limits and budget."""
        self.guard = Guard()
        """The output's, with what this command has removed."""
        self.asks_models = True
        """False in a command that must cost nothing: it goes as if no server were set."""
        self.selection: dict[str, set[int]] | None = None
        """In an export with `--where`: by session, the first ticks of the samples or clips that it writes."""

    def note(self, message: str) -> None:
        for listener in self.listeners:
            listener(message)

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

    def step_done(self, step: int, steps: int, loss: float) -> None:
        """Of training."""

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

    graph: "Graph" = field(default_factory=lambda: resolve_name("wildworld_assets.graph:GRAPH"))
    allows_removal: bool = False
    """Whether another capture root or description may take sessions out of the dataset."""

    def session(self, capture: Capture) -> "Session":
        return self.graph.session_type(self, capture)

    @cached_property
    def exclusions(self) -> dict[str, list[Exclusion]]:
        return resolve_exclusions(self.out, self.captures)

    @cached_property
    def scanned_before(self) -> dict[str | None, list[Identity]]:
        """Every capture that was scanned before this run's first, by its pictures."""
        return identities_by_pictures(OutputSnapshot(self.out.store))

    @cached_property
    def splits(self) -> Splits:
        return Splits(self.out, self.thresholds.bench)


@cache
def available_cores() -> int:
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


def open_project(
    captures: str | Path,
    out: str | Path,
    thresholds: Thresholds,
    *,
    jobs: int | None = None,
    observer: Observer | None = None,
    dropped_plugins: Collection[str] = (),
    describe: Path | None = None,
) -> Project:
    captures_store, out_store = open_store(captures), open_store(out)
    if f"{out_store.uri().rstrip('/')}/".startswith(f"{captures_store.uri().rstrip('/')}/"):
        raise UsageError(f"{out} is inside {captures}, which is never written to. Choose another --out.")
    observer = observer or Observer()
    out_store.guard = observer.guard
    protect_captures(captures_store, out_store)
    try:
        check_needs(Output(out_store), dropped_plugins)
        recall_description(captures_store, Output(out_store))
    except StorageError as error:
        raise UsageError(str(error)) from error
    if describe:
        describe_from(captures_store, describe)
    recipes = Recipes.from_environment() if observer.asks_models else Recipes()
    project = Project(
        captures_store, Output(out_store), thresholds, jobs or available_cores(), observer, recipes=recipes
    )
    project.graph.check_settings(thresholds)
    return project


def reopen_project(out: str | Path, *, jobs: int | None = None, observer: Observer | None = None) -> Project:
    """With the captures and thresholds of the last run into `out`."""
    last_run = require_last_run(Output(open_store(out)))
    return open_project(last_run.captures, out, last_run.thresholds, jobs=jobs, observer=observer)
