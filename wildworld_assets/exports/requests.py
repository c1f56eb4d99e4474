"""One way in to every export, for the commands and the assets alike."""

from dataclasses import replace
from typing import Any

from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.engine.batch import Batch
from wildworld_assets.engine.command import Outcome
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import UsageError
from wildworld_assets.exports.contents import Options
from wildworld_assets.exports.export_folder import INDEX_FILE
from wildworld_assets.exports.indexes import CLIPS, RELEASE, update_indexes
from wildworld_assets.exports.stages import refuse_foreign_index
from wildworld_assets.exports.standalone import (
    LEROBOT,
    WEBDATASET,
    Job,
    publish,
    published_index,
    stored_contents,
)
from wildworld_assets.exports.webdataset import export_webdataset
from wildworld_assets.plugins import Exporter, plugins_of
from wildworld_assets.tables.training import SAMPLE_CONTENTS
from wildworld_assets.versions.export import export_version
from wildworld_assets.versions.frozen import FrozenOutput
from wildworld_assets.wording import listed

BY_SESSION = {index.name: index for index in (RELEASE, CLIPS)}
BUILT_IN = (*BY_SESSION, WEBDATASET, LEROBOT)
_OPTIONS_KEY = ".wildworld/exports/{}.json"


def exporter_named(name: str) -> Exporter:
    """The loaded plug-in exporter of that name. Raises UsageError if there is none."""
    exporters = {exporter.name: exporter for exporter in plugins_of(Exporter)}
    if name not in exporters:
        known = listed([*BUILT_IN, *exporters])
        raise UsageError(f"there is no export {name}, only {known}. Load a plug-in's with --plugin.")
    return exporters[name]


def remember_options(job: Job) -> None:
    """Stores the options of a job for the release or the clips. Other exports keep theirs with their contents."""
    job.out.write_document(_OPTIONS_KEY.format(job.name), {"options": job.options.model_dump()})


def last_options(out: Output, name: str) -> Options | None:
    """The options that the export `name` was last written with, or None."""
    if name in BY_SESSION:
        stored = out.read_document(_OPTIONS_KEY.format(name))
    elif name in BUILT_IN:
        stored = stored_contents(out, name)
    else:
        stored = (published_index(out, name) or {}).get("contents")
    return Options.model_validate(stored["options"]) if stored else None


def job_of(project: Project, name: str, options: Options) -> Job:
    """The job that writes the export `name`. The options' clip settings hold for this export alone."""
    settings = project.thresholds.model_dump(mode="json")
    settings["clips"] |= options.clips
    return Job(replace(project, thresholds=resolve_thresholds(settings, source="the options")), name, options)


def write_export(job: Job) -> dict[str, Outcome]:
    """Exports the dataset as it stands. Gives each session's outcome, for the release and the clips."""
    project, is_live = job.project, not isinstance(job.out, FrozenOutput)
    outcomes: dict[str, Outcome] = {}
    if index := BY_SESSION.get(job.name):
        job.select(index.stage.tables[0])
        if isinstance(project.out, FrozenOutput):
            refuse_foreign_index(project.out, index.stage.tables[0])
            outcomes = export_version(project, project.out, index.stage)
            index.update(project)
            return outcomes
        remember_options(job)
        batch = Batch(project, project.out.sessions(SAMPLE_CONTENTS), [index.stage])
        outcomes = {progress.session.name: progress.outcome for progress in batch.run()}
        index.update(project)
        return outcomes
    # An export replaces only its own files, so what the last one left must be corrected first.
    if is_live:
        update_indexes(project)
    if job.name == WEBDATASET:
        export_webdataset(job)
    elif job.name == LEROBOT:
        # Imported late, since it brings pandas.
        from wildworld_assets.exports.lerobot import export_lerobot

        export_lerobot(job)
    else:
        publish(job, exporter_named(job.name))
    # Another run may have changed a session meanwhile.
    if is_live:
        update_indexes(project)
    return outcomes


def totals_of(out: Output, name: str) -> dict[str, Any]:
    """The counts in the index of the export `name`. Empty if there is no such export."""
    if name not in BUILT_IN:
        index = published_index(out, name) or {}
        return {key: index[key] for key in ("samples", "files")} if "fingerprint" in index else {}
    document = stored_contents(out, name) if name == LEROBOT else out.read_document(f"{name}/{INDEX_FILE}")
    return dict((document or {}).get("totals", {}))
