"""The resources: where the data is, a run's progress, and the reader of our tables for users' assets."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl
from pydantic import Field

from wildworld_assets.config.settings import settings
from wildworld_assets.config.thresholds import Thresholds, load_thresholds, resolve_thresholds
from wildworld_assets.defs.internals import input_is_by_partition
from wildworld_assets.engine.command import Command, Observer
from wildworld_assets.engine.guard import refuse_losing_sessions
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.remembered import LastRun, check_needs, read_last_run, record_last_run
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.pipeline import PIPELINE, STAGES, open_project
from wildworld_assets.storage import open_store
from wildworld_assets.storage.base import removal_notes
from wildworld_assets.tables.schema import Table

RESOURCE_KEYS = {"locations", "command"}
_SAVING_S = 5
LOG_INTERVAL_S = 10
READER_KEY = "wildworld_reader"
DOCUMENT_METADATA = "wildworld/document"
"""On an asset that is one JSON file: that file's place in the output."""
_TABLES = {table.name: table for stage in STAGES for table in stage.tables}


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
        """The thresholds and None; or the last good ones and what is wrong with the file. OUT remembers them."""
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
        """The project that a run works on, with the thresholds in its config or else those in force."""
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
    """A run's resources, for an asset that brings one of its own and so cannot take them as arguments."""
    return context.resources.locations, context.resources.command


@contextmanager
def plain_failures(command: Command) -> Iterator[None]:
    """An error that stops a whole run fails it with just its message. What was removed goes in its log."""
    already_logged = removal_notes(command.guard)
    try:
        yield
    except WildWorldError as error:
        command.results.stopped_by = error
        raise dg.Failure(str(error)) from None
    finally:
        for note in removal_notes(command.guard):
            if note not in already_logged:
                dg.get_dagster_logger().warning(note)


@dataclass
class _Task:
    frames: int | None
    logged_at_s: float
    frames_done: int = 0


class LoggedProgress(Observer):
    """A line when a task begins and ends, and one every few seconds between. Notes and warnings go there too."""

    def __init__(self) -> None:
        super().__init__()
        self._log = dg.get_dagster_logger("progress")
        self.listeners.append(self._log.info)
        self._tasks: dict[str, _Task] = {}
        self._step_logged_at_s = time.monotonic()

    def _show(self, name: str, task: _Task) -> None:
        task.logged_at_s = time.monotonic()
        total = f" of {task.frames:,}" if task.frames else ""
        self._log.info(f"{name}: {task.frames_done:,}{total} frames")

    def frames_expected(self, session: str, frames: int | None) -> None:
        self._tasks[session] = _Task(frames, time.monotonic())
        if frames != 0:
            self._show(session, self._tasks[session])

    def frames_done(self, session: str, frames: int) -> None:
        task = self._tasks.setdefault(session, _Task(None, time.monotonic()))
        task.frames_done += frames
        if task.frames_done == task.frames or time.monotonic() - task.logged_at_s >= LOG_INTERVAL_S:
            self._show(session, task)

    def steps_done(self, done: int, total: int, detail: str) -> None:
        if done == total or time.monotonic() - self._step_logged_at_s >= LOG_INTERVAL_S:
            self._step_logged_at_s = time.monotonic()
            self._log.info(f"step {done:,} of {total:,}: {detail}")


@dg.resource
def logged_command() -> Command:
    """One for each run: a worker lives for many, and a server's refusal in one must not stop the next."""
    return Command(LoggedProgress())


class TableReader(dg.IOManager):
    """Hands our tables and documents to users' assets that name them as arguments."""

    def __init__(self, out: Output) -> None:
        self._out = out

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """The stages have written it."""

    def load_input(self, context: dg.InputContext) -> Any:
        name = context.asset_key.to_user_string()
        if name in _TABLES:
            return self._rows(_TABLES[name], context)
        key = (
            context.upstream_output.definition_metadata[DOCUMENT_METADATA] if context.upstream_output else ""
        )
        document = self._out.read_document(key)
        if document is None:
            raise dg.Failure(f"{self._out.store.uri(key)} has not been made. Materialize {name} first.")
        return document

    def _rows(self, table: Table, context: dg.InputContext) -> pl.DataFrame:
        """An asset with no partitions gets the whole dataset, which leaves out the failed sessions."""
        made, asked = self._out.sessions(table), context.asset_partition_keys
        if not input_is_by_partition(context):
            sessions = sorted(set(made).intersection(asked).difference(self._out.failed_sessions()))
        else:
            sessions = sorted(asked)
            for session in sessions:
                if failure := self._out.failure(session):
                    raise dg.Failure(f"{session} has failed: {failure.message}")
            if missing := sorted(set(sessions) - set(made)):
                raise dg.Failure(f"{table.name} has not been made for {missing[0]}. Materialize it first.")
        return pl.concat([table.empty(), *(self._out.read(table, session) for session in sessions)])


@dg.io_manager(required_resource_keys={"locations"})
def table_reader(context: dg.InitResourceContext) -> TableReader:
    return TableReader(Output(open_store(context.resources.locations.out)))


READER = {READER_KEY: table_reader}
