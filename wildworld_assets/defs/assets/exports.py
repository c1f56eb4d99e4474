"""An asset and a job for each export, those of plug-ins too."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dagster as dg
from pydantic import Field

from wildworld_assets.defs.instance import COMMAND_TAG, heartbeat
from wildworld_assets.defs.resources import Locations, ThresholdsConfig, plain_failures
from wildworld_assets.engine.command import Command
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import WildWorldError
from wildworld_assets.exports.contents import Options
from wildworld_assets.exports.indexes import update_indexes
from wildworld_assets.exports.requests import BY_SESSION, job_of, last_options, totals_of, write_export
from wildworld_assets.exports.standalone import (
    LEROBOT,
    LEROBOT_TEST,
    WEBDATASET,
    Job,
    NothingToExportError,
    is_free_name,
)
from wildworld_assets.exports.upkeep import adopt_older_exports
from wildworld_assets.hashing import digest
from wildworld_assets.pipeline import STEP_OF
from wildworld_assets.plugins import Exporter, plugins_of
from wildworld_assets.wording import duration, height_and_width

_SUFFIX = "_export"
_BACKFILL_TAG = "dagster/backfill"
# "Materialize all" starts no export of more footage than this, which could take hours and fill the disk.
_MOST_UNASKED_S = 600
_DESCRIPTIONS = {
    "release": "Each kept sample in the released dataset's layout, with the index, the card and the checksums.",
    "clips": "The training split as clips with their conditions, and the metadata that trainers read.",
    WEBDATASET: "The training split's clips, shuffled into WebDataset shards.",
    LEROBOT: "Each kept sample as a LeRobot episode. Held-out ones are a dataset of their own.",
}


class ExportConfig(ThresholdsConfig):
    """What is not set stays as in the last export."""

    where: str | None = Field(default=None, description="An SQL condition, as for --where. Empty means all.")
    frames: int | None = Field(default=None, description="Of a clip.")
    fps: float | None = Field(default=None, description="Of a clip or an episode.")
    size: str | None = Field(default=None, description="HEIGHTxWIDTH, of a clip or an episode.")
    stride: int | None = Field(default=None, description="A sample's frames between the starts of two clips.")
    seed: int | None = Field(default=None, ge=0, description="Of WebDataset's shuffle.")
    shard_mb: float | None = Field(default=None, gt=0, description="The size at which a shard ends.")
    command_options: str = Field(default="", description="Set by `wildworld export`, in place of the others.")

    def options(self, last: Options) -> Options:
        """The options of this export: those that are set, over the `last` export's."""
        if self.command_options:
            return Options.model_validate_json(self.command_options)
        clips: dict[str, Any] = self.model_dump(include={"frames", "fps", "stride"}, exclude_none=True)
        if self.size:
            clips["height"], clips["width"] = height_and_width(self.size)
        given = self.model_dump(include={"seed", "shard_mb"}, exclude_none=True)
        where = last.where if self.where is None else self.where or None
        return last.model_copy(update={**given, "where": where, "clips": last.clips | clips})


def _is_in_materialize_all(context: dg.AssetExecutionContext) -> bool:
    """Whether it was selected with assets that no export needs, as by "Materialize all"."""
    run = context.run
    backfill_id = run.tags.get(_BACKFILL_TAG)
    backfill = context.instance.get_backfill(backfill_id) if backfill_id else None
    selected = (backfill and backfill.asset_selection) or run.asset_selection
    names = {key.to_user_string() for key in selected or context.job_def.asset_layer.executable_asset_keys}
    return any(
        name not in (*STEP_OF, "statistics", "dataset_samples") and not name.endswith(_SUFFIX)
        for name in names
    )


def _make(job: Job, *, by_command: bool, in_materialize_all: bool) -> str:
    """Gives what was done, in words."""
    if job.name in BY_SESSION and (by_command or in_materialize_all):
        # The sessions' own asset has just written them, and shows each.
        BY_SESSION[job.name].update(job.project)
        return "up to date"
    if in_materialize_all and last_options(job.out, job.name) is None:
        seconds = float(job.dataset.samples["seconds"].sum())
        if seconds > _MOST_UNASKED_S:
            return f"not written, since it would hold {duration(seconds)}. Materialize it alone to start it"
    try:
        outcomes = write_export(job)
    except NothingToExportError as error:
        if by_command:
            raise
        return f"not written: {error}"
    if failures := [f"{name}: {outcome.error}" for name, outcome in outcomes.items() if outcome.error]:
        raise WildWorldError("\n".join(failures))
    return "up to date"


def _asset(name: str, description: str) -> dg.AssetsDefinition:
    tables = [table.name for table in BY_SESSION[name].stage.tables] if name in BY_SESSION else []

    @dg.asset(
        name=f"{name}{_SUFFIX}",
        description=description,
        deps=["dataset_samples", *tables],
        group_name="export",
        kinds={"file"},
    )
    def export(
        context: dg.AssetExecutionContext,
        config: ExportConfig,
        locations: Locations,
        command: dg.ResourceParam[Command],
    ) -> dg.MaterializeResult[Any]:
        with plain_failures(command), heartbeat(context.instance, context.run.run_id):
            project = locations.open(config, command)
            job = job_of(project, name, config.options(last_options(project.out, name) or Options()))
            status = _make(
                job,
                by_command=bool(config.command_options),
                in_materialize_all=_is_in_materialize_all(context),
            )
            totals = totals_of(project.out, name)
            index = project.out.read_document(f"{name}/index.json") if totals else None
        context.log.info(f"{name}: {status}")
        metadata = {
            "folder": dg.MetadataValue.path(project.out.store.uri(name)),
            "status": status,
            "dagster/row_count": next(
                (totals[key] for key in ("samples", "clips", "episodes") if key in totals), 0
            ),
            **{key: value for key, value in totals.items() if isinstance(value, int | float)},
        }
        if name == LEROBOT and totals.get("held_out"):
            metadata["test_folder"] = dg.MetadataValue.path(project.out.store.uri(LEROBOT_TEST))
        return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(digest([totals, index])))

    return export


@contextmanager
def guarding_exports(
    context: dg.AssetExecutionContext, project: Project, assets: Collection[str]
) -> Iterator[Project]:
    """For a run over sessions from the UI or the sensor. Afterwards no export holds what it took out of the dataset.

    Gives the project with the options of the last release and clips, which such a run must not replace by others.
    """
    if COMMAND_TAG in context.run.tags:
        # A command brings its own options, and sees to the exports once, after its last run.
        yield project
        return
    adopt_older_exports(project)
    for name, index in BY_SESSION.items():
        if index.stage.name in assets and (options := last_options(project.out, name)):
            job = job_of(project, name, options)
            job.select(index.stage.tables[0])
            project = replace(project, thresholds=job.project.thresholds)
    yield project
    update_indexes(project)


def job_name(export: str) -> str:
    """The name of the job that writes this export."""
    return f"export_{export}"


def _definitions(descriptions: dict[str, str]) -> tuple[list[dg.AssetsDefinition], list[Any]]:
    assets = {name: _asset(name, description) for name, description in descriptions.items()}
    jobs = [
        dg.define_asset_job(
            job_name(name), [asset], description=f"Writes OUT/{name}, of the dataset as it stands."
        )
        for name, asset in assets.items()
    ]
    return list(assets.values()), jobs


ASSETS, JOBS = _definitions(_DESCRIPTIONS)


def plugin_exports() -> tuple[list[dg.AssetsDefinition], list[Any]]:
    """The assets and jobs of the exporters that are loaded. Dagster's names are ASCII."""
    exporters = (one for one in plugins_of(Exporter) if is_free_name(one.name) and one.name.isascii())
    return _definitions({one.name: one.code.__doc__ or f"What {one} writes." for one in exporters})


def export_config(name: str, thresholds: str, options: Options) -> dict[str, Any]:
    """The run config of the export `name`, as a command runs it. `thresholds` is JSON."""
    config = {"thresholds": thresholds, "command_options": options.model_dump_json()}
    return {"ops": {f"{name}{_SUFFIX}": {"config": config}}}
