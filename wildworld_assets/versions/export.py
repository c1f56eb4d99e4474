"""The release layout and the clips of a frozen version, made by the same stages into the version's own folder."""

from concurrent.futures import ThreadPoolExecutor

from wildworld_assets.engine.command import Command, Outcome
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.project import Pipeline, Project, available_cores, protect_captures
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.errors import CaptureError
from wildworld_assets.llm.prompt import ModelRoles
from wildworld_assets.storage import open_store
from wildworld_assets.tables.training import SAMPLE_CONTENTS
from wildworld_assets.versions.frozen import FrozenOutput, open_version
from wildworld_assets.versions.typed_keys import refuse_typed_keys


def frozen_project(pipeline: Pipeline, out: str, name: str, jobs: int | None, command: Command) -> Project:
    """It needs none of the plug-ins that the version was made with."""
    live = Output(open_store(out))
    live.store.guard = command.guard
    frozen = open_version(live, name)
    if warning := refuse_typed_keys(live, frozen):
        command.observer.warn(warning)
    captures = open_store(frozen.captures)
    protect_captures(captures, live.store)
    return Project(
        pipeline,
        captures,
        frozen,
        frozen.thresholds,
        jobs or available_cores(),
        command,
        model_roles=ModelRoles(),
    )


def export_version(project: Project, frozen: FrozenOutput, stage: Stage) -> dict[str, Outcome]:
    """A session whose capture has changed or gone fails alone."""
    table = stage.tables[0]

    def export(name: str) -> Outcome:
        session = project.session(frozen.capture(name, project.captures))
        try:
            fingerprint, computed = stage.fingerprint(session), []
            if stage.why_stale(session, fingerprint):
                stage.compute(session, Writes(session, fingerprint))
                computed.append(table.name)
            outcome = Outcome(warnings=session.required_receipt(table).warnings, computed=computed)
        except CaptureError as error:
            outcome = Outcome("failed", str(error))
        project.command.session_done(name, outcome)
        return outcome

    names = frozen.sessions(SAMPLE_CONTENTS)
    project.observer.sessions_expected(len(names))
    with ThreadPoolExecutor(project.jobs) as pool:
        try:
            outcomes = dict(zip(names, pool.map(export, names), strict=True))
        except BaseException:
            project.stop.set()
            pool.shutdown(cancel_futures=True)
            raise
    return outcomes
