"""The release layout and the clips of a frozen version, made by the same stages into the version's own folder."""

from concurrent.futures import ThreadPoolExecutor

from wildworld_assets.dataset.typed_keys import refuse_typed_keys
from wildworld_assets.dataset.versions import FrozenOutput, open_version
from wildworld_assets.engine.project import (
    Observer,
    Outcome,
    Project,
    available_cores,
    protect_captures,
)
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.errors import CaptureError
from wildworld_assets.exports.index_files import refuse_foreign_index
from wildworld_assets.exports.indexes import INDEX_OF
from wildworld_assets.llm.prompt import Recipes
from wildworld_assets.output.export_tables import SAMPLE_CONTENTS
from wildworld_assets.output.folder import Output
from wildworld_assets.storage import open_store


def frozen_project(out: str, name: str, jobs: int | None, observer: Observer) -> Project:
    """It needs none of the plug-ins that the version was made with."""
    live = Output(open_store(out))
    live.store.guard = observer.guard
    frozen = open_version(live, name)
    if warning := refuse_typed_keys(live, frozen):
        observer.warn(warning)
    captures = open_store(frozen.captures)
    protect_captures(captures, live.store)
    return Project(
        captures, frozen, frozen.thresholds, jobs or available_cores(), observer, recipes=Recipes()
    )


def export_version(project: Project, frozen: FrozenOutput, stage: Stage) -> dict[str, Outcome]:
    """A session whose capture has changed or gone fails alone."""
    table = stage.tables[0]
    refuse_foreign_index(frozen, table)

    def export(name: str) -> Outcome:
        session = project.session(frozen.capture(name, project.captures))
        try:
            if is_stale := stage.why_stale(session, fingerprint := stage.fingerprint(session)):
                stage.compute(session, Writes(session, fingerprint))
            outcome = Outcome(
                warnings=session.required_receipt(table).warnings, computed=[table.name] * bool(is_stale)
            )
        except CaptureError as error:
            outcome = Outcome("failed", str(error))
        project.observer.session_done(name, outcome)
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
    INDEX_OF[table].update(project)
    return outcomes
