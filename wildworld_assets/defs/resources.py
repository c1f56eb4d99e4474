"""Where a deployment's captures, output and thresholds are."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from pydantic import Field

from wildworld_assets.config.settings import settings
from wildworld_assets.config.thresholds import Thresholds, load_thresholds, resolve_thresholds
from wildworld_assets.engine.command import Command
from wildworld_assets.engine.guard import refuse_losing_sessions
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.remembered import LastRun, check_needs, read_last_run, record_last_run
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.pipeline import PIPELINE, open_project
from wildworld_assets.storage import open_store
from wildworld_assets.storage.base import removal_notes

RESOURCE_KEYS = {"locations", "command"}
_SAVING_S = 5


def _is_being_saved(path: Path) -> bool:
    """An editor empties a file before it fills it, and an empty one would backfill to the defaults."""
    try:
        return path.stat().st_size == 0 and time.time() - path.stat().st_mtime < _SAVING_S
    except OSError:
        return False


class ThresholdsConfig(dg.Config):
    thresholds: str = Field(
        default="",
        description="Resolved thresholds, as JSON. Empty means those in force when the run starts.",
    )


class Locations(dg.ConfigurableResource):  # type: ignore[type-arg]
    captures: str = Field(description="The capture root: a folder or s3://bucket/prefix.")
    out: str = Field(description="Where the dataset goes.")
    thresholds_file: str = Field(default="", description="Empty means the values of the last run.")
    jobs: int = Field(default=0, description="Cores that a run keeps busy. 0 means all.")

    @classmethod
    def from_environment(cls) -> "Locations":
        return cls(
            captures=settings().captures,
            out=settings().out,
            thresholds_file=settings().thresholds,
        )

    def thresholds_in_force(self) -> tuple[Thresholds, str | None]:
        """The file's values, which are then kept in OUT; or the last good ones, and what is wrong with it."""
        out = Output(open_store(self.out))
        check_needs(out)
        last_run = read_last_run(out)
        remembered = last_run.thresholds if last_run else None
        thresholds, problem = remembered or load_thresholds(), None
        if self.thresholds_file and not _is_being_saved(Path(self.thresholds_file)):
            try:
                from_file = load_thresholds(Path(self.thresholds_file), splits_of=remembered)
                PIPELINE.check_settings(from_file)
                thresholds = from_file
            except UsageError as error:
                if last_run is None:
                    raise
                problem = f"{error} The last good values stay in force."
        refuse_losing_sessions(open_project(self.captures, self.out, thresholds))
        record_last_run(out, LastRun(open_store(self.captures).uri(), thresholds))
        return thresholds, problem

    def open(self, config: ThresholdsConfig, command: Command | None = None) -> Project:
        if config.thresholds:
            thresholds = resolve_thresholds(json.loads(config.thresholds))
        else:
            thresholds, problem = self.thresholds_in_force()
            if problem:
                dg.get_dagster_logger().warning(problem)
        return open_project(
            self.captures,
            self.out,
            thresholds,
            jobs=self.jobs or settings().jobs,
            command=command,
        )


def resources_of(context: dg.AssetExecutionContext) -> tuple[Locations, Command]:
    """For an asset that brings a resource of its own, and so cannot take these as arguments."""
    return context.resources.locations, context.resources.command


@contextmanager
def plain_failures(command: Command) -> Iterator[None]:
    """An error that stops a whole run fails it with just its message. What was removed goes in its log."""
    told = removal_notes(command.guard)
    try:
        yield
    except WildWorldError as error:
        command.results.stopped_by = error
        raise dg.Failure(str(error)) from None
    finally:
        for note in removal_notes(command.guard):
            if note not in told:
                dg.get_dagster_logger().warning(note)
