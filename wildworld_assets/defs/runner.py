"""Runs the graph once, in this process, with no daemon."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dagster as dg

from wildworld_assets.curation.duplicates.claims import shared_footage
from wildworld_assets.curation.duplicates.stages import DUPLICATES, leak_warning
from wildworld_assets.curation.exclusions import exclusions_of
from wildworld_assets.curation.measure import lacks_changes
from wildworld_assets.curation.splits import unmatched_settings
from wildworld_assets.defs.assets.dataset import dataset_work, report_versions
from wildworld_assets.defs.assets.exports import export_config, job_name
from wildworld_assets.defs.assets.plugins import PLUGINS_JOB, due_runs, failure_of, kept_up_to_date
from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.instance import (
    COMMAND_TAG,
    QUIET_CONSOLE,
    UNFINISHED,
    database_errors,
    open_instance,
)
from wildworld_assets.defs.internals import LOCATION_TAGS, fail_run
from wildworld_assets.defs.jobs import (
    UPDATE_DATASET,
    UPDATE_SESSIONS,
    dataset_config,
    sessions_config,
    sessions_tags,
)
from wildworld_assets.defs.partitions import sync_partitions, unreported_sessions
from wildworld_assets.defs.resources import Locations
from wildworld_assets.defs.thresholds import report_sections
from wildworld_assets.engine.command import Outcome
from wildworld_assets.engine.guard import refuse_losing_sessions
from wildworld_assets.engine.home import output_lock, state_folder
from wildworld_assets.engine.planning import plan_sessions, snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.remembered import (
    LastRun,
    drop_missing,
    read_last_run,
    record_last_run,
    remember_description,
)
from wildworld_assets.engine.stage import Stage, Step
from wildworld_assets.errors import StorageError, UsageError, WildWorldError
from wildworld_assets.exports.requests import BY_SESSION, remember_options, write_export
from wildworld_assets.exports.stages import refuse_foreign_index
from wildworld_assets.exports.standalone import Job
from wildworld_assets.exports.upkeep import adopt_older_exports
from wildworld_assets.hashing import digest
from wildworld_assets.pipeline import ROUTINE_STEPS, steps_for
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.versions.freeze import freeze
from wildworld_assets.versions.frozen import FrozenOutput
from wildworld_assets.versions.typed_keys import remove_typed_keys
from wildworld_assets.wording import counted

# A run costs seconds of bookkeeping, and here there are no workers to spread small ones over.
_LEAST_SESSIONS_PER_RUN = 250
# Some of that bookkeeping reads the whole dataset, so more sessions must not mean more runs.
_MOST_RUNS = 10
_MOST_ROUNDS = 4


class Runner:
    """Runs jobs for one command, in its process. `queue` names the lock that the command holds."""

    def __init__(self, project: Project, instance: dg.DagsterInstance, queue: str = "") -> None:
        self._project, self._instance = project, instance
        locations = Locations(captures=project.captures.uri(), out=project.out.store.uri(), jobs=project.jobs)
        self._definitions = build_definitions(locations, project.command)
        self._tags = {COMMAND_TAG: digest(str(state_folder(project.out.store) / queue))}

    def close_abandoned_runs(self) -> None:
        """A killed command leaves its run in progress. Holding the lock proves that none is."""
        for record in self._instance.get_run_records(dg.RunsFilter(tags=self._tags, statuses=UNFINISHED)):
            fail_run(self._instance, record.dagster_run, "The command that ran this was killed.")

    def execute(
        self,
        job: dg.JobDefinition,
        run_config: dict[str, Any],
        *,
        tags: dict[str, str] | None = None,
        **options: Any,
    ) -> None:
        """Runs the job, with any `options` of `execute_in_process`, and raises what stopped it as a whole.

        Sessions that failed are in the command's results.
        """
        result = job.execute_in_process(
            run_config | QUIET_CONSOLE,
            instance=self._instance,
            tags=self._tags | LOCATION_TAGS | (tags or {}),
            raise_on_error=False,
            **options,
        )
        if self._project.command.results.stopped_by:
            raise self._project.command.results.stopped_by
        for event in result.get_step_failure_events():
            failure = event.step_failure_data
            if failure.user_failure_data is None and failure.error:
                cause = failure.error.cause or failure.error
                if "Interrupt" in (cause.cls_name or ""):
                    raise KeyboardInterrupt
                raise WildWorldError(f"the run stopped: {cause.message.strip()}")
        if not result.success and not result.get_step_failure_events():
            raise KeyboardInterrupt

    def list_versions(self) -> None:
        """Shows the output's frozen versions in the UI."""
        report_versions(self._instance, self._project.out)

    def job(self, name: str) -> dg.JobDefinition:
        """The job of this name, with the command's resources."""
        return self._definitions.resolve_job_def(name)

    def update_sessions(
        self, captures: dict[str, Capture], on_request: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        """Brings every session up to date, with the assets named in `on_request` too, and returns how each fared."""
        steps = steps_for([*(step.name for step in ROUTINE_STEPS), *on_request])
        project, snapshot = snapshot_of(self._project)
        plans = plan_sessions(project, captures, steps)
        snapshot.save_index()
        sync_partitions(self._instance, captures)
        report_sections(self._instance, project)
        unreported = unreported_sessions(self._instance, plans)
        pending = [name for name, plan in plans.items() if plan.work or name in unreported]
        observer = project.observer
        observer.sessions_expected(len(pending))
        if older := sum(lacks_changes(plans[name].session) for name in pending if plans[name].work):
            observer.note(
                f"{counted(older, 'session')} will be decoded once more, to measure what the rules for stills, "
                "cuts and copies need."
            )
        outcomes = {name: plan.outcome for name, plan in plans.items()}
        for _ in range(_MOST_ROUNDS):
            if not pending:
                break
            self._run_sessions(pending, steps, is_routine=not on_request)
            for name in pending:
                outcome = project.command.results.outcomes.get(name, outcomes[name])
                outcome.computed = list(dict.fromkeys([*outcomes[name].computed, *outcome.computed]))
                outcomes[name] = outcome
            before, (project, snapshot) = project, snapshot_of(self._project)
            # Indexing what was just written makes the next run quick from the start.
            snapshot.index(pending, [table for step in steps for table in step.tables])
            # A session may have become the copy of one that was measured after it, or have stopped being one.
            sharing = shared_footage(before).sessions | shared_footage(project).sessions
            usable = {
                name: captures[name]
                for name in sorted(sharing & captures.keys())
                if outcomes[name].status == "ok"
            }
            pending = [name for name, plan in plan_sessions(project, usable, steps).items() if plan.changed]
        for warning in unmatched_settings(project, captures):
            observer.warn(warning)
        return outcomes

    def _run_sessions(self, names: Sequence[str], steps: Sequence[Step], *, is_routine: bool) -> None:
        job, selection = self.job(UPDATE_SESSIONS.name), None
        if not is_routine:
            job = self._definitions.resolve_implicit_global_asset_job_def()
            selection = [
                dg.AssetKey(t.name) for step in steps if isinstance(step, Stage) for t in step.tables
            ]
        per_run = max(_LEAST_SESSIONS_PER_RUN, math.ceil(len(names) / _MOST_RUNS))
        for start in range(0, len(names), per_run):
            batch = names[start : start + per_run]
            self.execute(
                job,
                sessions_config(batch, self._project.thresholds),
                tags=sessions_tags(batch),
                asset_selection=selection,
            )

    def update_dataset(self, captures: dict[str, Capture]) -> None:
        """Brings the statistics and the manifest up to date, and takes out sessions that are not in `captures`."""
        project, snapshot = snapshot_of(self._project)
        is_stale = dataset_work(self._instance, project, captures) is not None
        snapshot.save_index()
        if is_stale:
            self.execute(self.job(UPDATE_DATASET.name), dataset_config(project.thresholds))
        leak = leak_warning(project.out.read_document(DUPLICATES.key) or {})
        for warning in filter(None, (leak, *remove_typed_keys(self._project.out))):
            project.observer.warn(warning)

    def export(self, job: Job) -> None:
        """Writes an export through its asset. A plug-in whose name Dagster cannot take has none."""
        name = job_name(job.name)
        if any(defined.name == name for defined in self._definitions.jobs or ()):
            self.execute(
                self.job(name), export_config(job.name, job.project.thresholds.model_dump_json(), job.options)
            )
        else:
            write_export(replace(job))

    def update_plugin_assets(self, outcomes: dict[str, Outcome]) -> None:
        """Runs the plug-ins' assets that are due. A session's failure goes in `outcomes`, and any other is raised."""
        for asset in kept_up_to_date():
            usable = [name for name, outcome in outcomes.items() if outcome.status == "ok"]
            names = [key.to_user_string() for key in sorted(asset.keys)]
            for run in due_runs(self._instance, asset, usable):
                result = self.job(PLUGINS_JOB).execute_in_process(
                    QUIET_CONSOLE,
                    self._instance,
                    asset_selection=run.assets,
                    tags=self._tags | LOCATION_TAGS | run.tags,
                    raise_on_error=False,
                )
                error = None if result.success else failure_of(result, names[0])
                if error and not run.sessions:
                    raise error
                for session in run.sessions:
                    outcome = outcomes[session]
                    if error:
                        outcome.status, outcome.error = "failed", str(error)
                    else:
                        outcome.computed += names


@contextmanager
def open_runner(project: Project, queue: str = "") -> Iterator[Runner]:
    """Takes the lock of `queue` and gives a Runner on the output's instance.

    Raises UsageError first if the run would take sessions out of the dataset by mistake.
    """
    logging.getLogger("alembic").setLevel(logging.WARNING)
    with (
        output_lock(project, queue),
        database_errors(project.out.store),
        open_instance(project.out.store) as instance,
    ):
        if not isinstance(project.out, FrozenOutput):
            refuse_losing_sessions(project)
            adopt_older_exports(project)
        runner = Runner(project, instance, queue)
        runner.close_abandoned_runs()
        yield runner


def run_graph(
    project: Project, *, on_request: Sequence[str] = (), captures: dict[str, Capture] | None = None
) -> dict[str, Outcome]:
    """Brings the whole dataset up to date, and returns how each session fared.

    `on_request` names assets to make besides the routine ones. `captures` saves listing the capture root again.
    """
    captures = captures or list_captures(project.captures)
    if all(capture.is_waiting for capture in captures.values()):
        return {name: plan.outcome for name, plan in plan_sessions(project, captures).items()}
    # A wrong bucket, a later release's output or a broken exclusions file is refused before anything is made.
    try:
        read_last_run(project.out)
        exclusions_of(project)
    except StorageError as error:
        raise UsageError(str(error)) from error
    with open_runner(project) as runner:
        drop_missing(project.out)
        remember_description(project.captures, project.out)
        record_last_run(project.out, LastRun(project.captures.uri(), project.thresholds))
        outcomes = runner.update_sessions(captures, on_request)
        runner.update_dataset(captures)
        runner.update_plugin_assets(outcomes)
    return outcomes


def run_export(job: Job) -> dict[str, Outcome]:
    """Brings the dataset and then the export up to date, and returns how each session fared.

    Unlike `run_graph`, it remembers no thresholds.
    """
    project, index = job.project, BY_SESSION.get(job.name)
    captures = list_captures(project.captures)
    if index:
        refuse_foreign_index(project.out, index.stage.tables[0])
        project.out.store.check_writable(index.key)
    with open_runner(project) as runner:
        if index and job.where is not None:
            runner.update_sessions(captures)
            runner.update_dataset(captures)
            # Of the dataset as it is now.
            Job(snapshot_of(project)[0], job.name, job.options).select(index.stage.tables[0])
        if index:
            remember_options(job)
        outcomes = runner.update_sessions(captures, [index.stage.name] if index else [])
        runner.update_dataset(captures)
        runner.export(job)
    return outcomes


def run_freeze(project: Project, name: str) -> dict[str, Any]:
    """Freezes the dataset as the version `name`, and returns that version's manifest."""
    with open_runner(project) as runner:
        manifest = freeze(project, name)
        runner.list_versions()
    return manifest
