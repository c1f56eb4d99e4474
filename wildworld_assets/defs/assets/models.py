"""The models' assets and jobs. With no config each only lists what there is, so nothing trains unasked."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg
from filelock import FileLock, Timeout
from pydantic import Field

from wildworld_assets.defs.assets.dataset import (
    ABOVE_CHECKPOINTS,
    ABOVE_GENERATED_VIDEOS,
    dataset_versions,
    report_versions,
)
from wildworld_assets.defs.resources import Locations, LoggedProgress, ThresholdsConfig, plain_failures
from wildworld_assets.engine.command import Command
from wildworld_assets.engine.home import state_folder
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.hashing import digest

_GROUP, _CHECK = "models", "are_current"


class TrainConfig(ThresholdsConfig):
    method: str = Field(
        default="", description="baseline, camctrl, skelctrl or statectrl. Empty trains nothing."
    )
    name: str = Field(default="", description="The checkpoint's name. Empty means the method's.")
    preset: str = Field(default="cpu", description="cpu, gpu or paper.")
    settings: list[str] = Field(default=[], description="KEY=VALUE, such as steps=500.")
    dataset: str = Field(default="", description="A version's name. Empty freezes the dataset as it is.")
    processes: int = Field(default=0, ge=0, description="0 means one on each GPU.")


class GenerateConfig(ThresholdsConfig):
    checkpoint: str = Field(default="", description="A checkpoint's name. Empty generates nothing.")
    autoregressive: bool = Field(default=False, description="Give statectrl the first frame's state alone.")
    control: bool = Field(default=True, description="Also give each clip another's conditions.")
    to: str = Field(default="", description="A folder. Empty means OUT/generated/NAME.")
    manifest: str = Field(default="", description="A frozen manifest's name. Empty means the current one.")


@contextmanager
def _only_writer(project: Project, target: str) -> Iterator[None]:
    lock = FileLock(state_folder(project.out.store) / f"writer-{digest(target)}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UsageError(f"another run is writing {target}. Wait for it to end.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _logged(command: Command, context: dg.AssetExecutionContext) -> Iterator[None]:
    """The run's log shows what a terminal does."""
    if isinstance(command.observer, LoggedProgress):
        yield
        return
    command.observer.listeners.append(context.log.info)
    try:
        yield
    finally:
        command.observer.listeners.pop()


def _listing(
    columns: str, rows: dict[str, tuple[str, str | None]], content: object
) -> dg.MaterializeResult[Any]:
    """`rows` gives each name its cells, and why it is out of date."""
    lines = [f"| name | {columns} | state |", "|---" * (columns.count("|") + 3) + "|"]
    lines += [f"| `{name}` | {cells} | {why or 'current'} |" for name, (cells, why) in rows.items()]
    outdated = [f"{name}: {why}." for name, (_, why) in rows.items() if why]
    check = dg.AssetCheckResult(
        passed=not outdated, severity=dg.AssetCheckSeverity.WARN, description=" ".join(outdated) or None
    )
    return dg.MaterializeResult(
        metadata={"dagster/row_count": len(rows), "table": dg.MetadataValue.md("\n".join(lines))},
        data_version=dg.DataVersion(digest(content)),
        check_results=[check],
    )


def _train(project: Project, config: TrainConfig) -> None:
    from wildworld_assets.config.extras import require_extra
    from wildworld_assets.model.presets import method_named, settings_for

    require_extra("models")
    from wildworld_assets.model.training import TrainingRequest, train

    method = method_named(config.method)
    name, settings = config.name or method, settings_for(method, config.preset, config.settings)
    with _only_writer(project, f"the checkpoint {name}"):
        train(
            project, TrainingRequest(method, name, config.preset, settings, config.dataset, config.processes)
        )


@dg.asset(
    deps=[*ABOVE_CHECKPOINTS, dataset_versions],
    check_specs=[
        dg.AssetCheckSpec(_CHECK, asset="checkpoints", description="Each was trained on today's samples.")
    ],
    group_name=_GROUP,
    kinds={"pytorch"},
)
def checkpoints(
    context: dg.AssetExecutionContext,
    config: TrainConfig,
    locations: Locations,
    command: dg.ResourceParam[Command],
) -> Iterator[dg.MaterializeResult[Any]]:
    """The trained models. With a `method` in its config it trains one, and otherwise it only lists them."""
    from wildworld_assets.model.checkpoint import Checkpoint, checkpoint_names
    from wildworld_assets.model.provenance import why_outdated

    with plain_failures(command), _logged(command, context):
        project = locations.open(config, command)
        if config.method:
            try:
                _train(project, config)
            finally:
                report_versions(context.instance, project.out)
        rows: dict[str, tuple[str, str | None]] = {}
        hashes, reasons = {}, {}
        for name in checkpoint_names(project.out):
            try:
                found = Checkpoint.of(project.out, name).config()
            except WildWorldError as error:
                rows[name] = ("| |", str(error))
                continue
            version = found.dataset.hash
            if version not in reasons:
                reasons[version] = why_outdated(project.out, found.dataset)
            steps = f"{found.step:,} of {found.settings.steps:,}"
            hashes[name] = found.weights_hash
            rows[name] = (f"{found.method} | {steps} | `{found.dataset.name}`", reasons[version])
    yield _listing("method | steps | version", rows, hashes)


def _generate(project: Project, config: GenerateConfig) -> object:
    from wildworld_assets.config.extras import require_extra
    from wildworld_assets.model.generation import plan_generation
    from wildworld_assets.wildbench.inputs import open_clips

    require_extra("models")
    plan = plan_generation(
        project, config.checkpoint, autoregressive=config.autoregressive, to=config.to, control=config.control
    )
    with _only_writer(project, plan.folder.uri()):
        plan.run(open_clips(project.out, config.manifest))
    return plan.record.clips


@dg.asset(
    deps=ABOVE_GENERATED_VIDEOS,
    check_specs=[
        dg.AssetCheckSpec(
            _CHECK,
            asset="generated_videos",
            description="Each folder has today's clips, from today's weights.",
        )
    ],
    group_name=_GROUP,
    kinds={"file"},
)
def generated_videos(
    context: dg.AssetExecutionContext,
    config: GenerateConfig,
    locations: Locations,
    command: dg.ResourceParam[Command],
) -> Iterator[dg.MaterializeResult[Any]]:
    """Each model's videos for the benchmark. With a `checkpoint` in its config it generates, and otherwise lists."""
    from wildworld_assets.model.generated import records_in, why_incomplete

    with plain_failures(command), _logged(command, context):
        project = locations.open(config, command)
        made = _generate(project, config) if config.checkpoint else None
        records = records_in(project.out)
        rows = {
            name: (f"`{record.checkpoint}` | {record.autoregressive}", why_incomplete(project.out, record))
            for name, record in records.items()
        }
    content = [{name: record.clips for name, record in records.items()}, made if config.to else None]
    yield _listing("checkpoint | autoregressive", rows, content)


TRAIN_MODEL = dg.define_asset_job(
    "train_model", [checkpoints], description="Trains the method in its config."
)
GENERATE_VIDEOS = dg.define_asset_job(
    "generate_videos", [generated_videos], description="Generates with the checkpoint in its config."
)

ASSETS = [checkpoints, generated_videos]
JOBS = [TRAIN_MODEL, GENERATE_VIDEOS]


def config_of(asset: dg.AssetsDefinition, project: Project, **values: Any) -> dict[str, Any]:
    """The run config of one of these assets: the project's thresholds, and `values` for its other fields."""
    return {
        "ops": {asset.op.name: {"config": {"thresholds": project.thresholds.model_dump_json(), **values}}}
    }
