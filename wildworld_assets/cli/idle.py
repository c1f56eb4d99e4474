"""A run with nothing to do, which need not wait for Dagster to load.

A run that goes through Dagster ends with every status true, and leaves a seal: a hash of the tables and of
Dagster's files. While that hash holds and nothing is out of date, Dagster has nothing to be told.
"""

import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from wildworld_assets.curation.duplicates.stages import DUPLICATES, leak_warning
from wildworld_assets.curation.exclusions import exclusions_of
from wildworld_assets.curation.splits import unmatched_settings
from wildworld_assets.engine.command import Outcome
from wildworld_assets.engine.dataset_stage import departed_sessions
from wildworld_assets.engine.home import dagster_home, output_lock
from wildworld_assets.engine.planning import plan_sessions, snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.remembered import LastRun, missing_plugins, read_last_run, remember_description
from wildworld_assets.errors import WildWorldError
from wildworld_assets.exports.indexes import existing_indexes
from wildworld_assets.hashing import digest
from wildworld_assets.pipeline import DATASET_STAGES, STEPS
from wildworld_assets.plugins import loaded
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.shared_description import shared_description
from wildworld_assets.versions.typed_keys import remove_typed_keys


def _seal_file(project: Project) -> Path | None:
    """None if the seal could not vouch for Dagster: its database may be a server, or a plug-in's asset be due."""
    return (
        None
        if os.environ.get("DAGSTER_HOME") or loaded().modules
        else dagster_home(project.out.store) / "seal"
    )


def _seal(project: Project, outcomes: dict[str, Outcome]) -> str:
    """`project` reads a snapshot."""
    home, out = dagster_home(project.out.store), project.out
    databases = [(path.name, path.stat()) for path in sorted(home.glob("history/**/*.db*"))]
    tables = [table for step in STEPS for table in step.tables]
    return digest(
        [
            version("wildworld-assets"),
            project.thresholds.model_dump_json(),
            [(name, stat.st_size, stat.st_mtime_ns) for name, stat in databases],
            {name: (outcome.status, outcome.error) for name, outcome in outcomes.items()},
            [{key: file.version for key, file in out.store.files(table.name).items()} for table in tables],
            shared_description(project.captures),
            [stage.fingerprint(project) for stage in DATASET_STAGES],
        ]
    )


def leave_seal(project: Project, outcomes: dict[str, Outcome]) -> None:
    """After a run through Dagster that ended with these outcomes."""
    if (file := _seal_file(project)) and file.parent.is_dir():
        with suppress(OSError, WildWorldError), output_lock(project):
            file.write_text(_seal(snapshot_of(project)[0], outcomes))


def outcomes_if_idle(project: Project, captures: dict[str, Capture]) -> dict[str, Outcome] | None:
    """How each session stands, or None if there may be work. A fault is left for the full run to explain."""
    if not ((file := _seal_file(project)) and file.is_file()):
        return None
    with suppress(OSError, WildWorldError), output_lock(project):
        if read_last_run(project.out) != LastRun(project.captures.uri(), project.thresholds):
            return None
        exclusions_of(project)
        project, _ = snapshot_of(project)
        plans = plan_sessions(project, captures)
        outcomes = {name: plan.outcome for name, plan in plans.items()}
        if (
            any(plan.work for plan in plans.values())
            or missing_plugins(project.out)
            or departed_sessions(project, captures)
            or any(stage.why_stale(project) for stage in (*DATASET_STAGES, *existing_indexes(project)))
            or file.read_text() != _seal(project, outcomes)
        ):
            return None
        remember_description(project.captures, project.out)
        leak = leak_warning(project.out.read_document(DUPLICATES.key) or {})
        for warning in filter(
            None, (*unmatched_settings(project, captures), leak, *remove_typed_keys(project.out))
        ):
            project.observer.warn(warning)
        return outcomes
    return None
