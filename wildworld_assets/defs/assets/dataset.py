"""The assets over all sessions: statistics, the benchmark's manifest, the samples' hash and the frozen versions."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg

from wildworld_assets.curation.duplicates.stages import DUPLICATES, DUPLICATES_KEY, leak_warning
from wildworld_assets.curation.splits import splits_of
from wildworld_assets.defs.checks import report_headlines
from wildworld_assets.defs.instance import heartbeat, latest_materialization
from wildworld_assets.defs.internals import version_tags
from wildworld_assets.defs.partitions import session_names
from wildworld_assets.defs.resources import (
    DOCUMENT_METADATA,
    READER,
    READER_KEY,
    RESOURCE_KEYS,
    Locations,
    ThresholdsConfig,
    plain_failures,
    resources_of,
)
from wildworld_assets.defs.thresholds import sections_read_by
from wildworld_assets.engine.command import Command
from wildworld_assets.engine.dataset_stage import (
    DatasetStage,
    data_versions,
    departed_sessions,
    retire_sessions,
)
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.planning import snapshot_of
from wildworld_assets.engine.project import Project
from wildworld_assets.exports.indexes import existing_indexes, update_indexes
from wildworld_assets.hashing import digest
from wildworld_assets.pipeline import DATASET_STAGES
from wildworld_assets.report.stages import REPORT_KEY, STATISTICS
from wildworld_assets.report.statistics import markdown_charts
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.storage import open_store
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, FILTERED_SAMPLES, PLAYER_INPUTS
from wildworld_assets.tables.training import FRAME_CONTENTS, SEGMENT_CAPTIONS
from wildworld_assets.versions.frozen import VERSIONS, open_version, version_names
from wildworld_assets.versions.typed_keys import remove_typed_keys
from wildworld_assets.viewer import viewer_address
from wildworld_assets.wildbench.manifest import MANIFEST
from wildworld_assets.wording import duration

_SAMPLE_TABLES = (
    ENGINE_STATES,
    PLAYER_INPUTS,
    ALIGNED_SAMPLES,
    FILTERED_SAMPLES,
    SEGMENT_CAPTIONS,
    FRAME_CONTENTS,
)
# Dagster marks only the children of what has changed as stale, so each of these names its parents' parents too.
ABOVE_CHECKPOINTS = ["dataset_samples", "thresholds_skeleton"]
ABOVE_BENCH_INPUTS = ["dataset_samples", "thresholds_skeleton", "bench_manifest"]
ABOVE_GENERATED_VIDEOS = [*ABOVE_BENCH_INPUTS, "bench_inputs", "checkpoints"]
ABOVE_BENCH_SCORES = [*ABOVE_GENERATED_VIDEOS, "generated_videos"]
ABOVE_BENCH_RESULTS = [*ABOVE_BENCH_SCORES, "bench_scores"]
# A new version changes none that a checkpoint was trained on, so it makes nothing stale.
_VERSIONS_DATA_VERSION = "frozen"
_NO_LEAK = dg.AssetCheckSpec(
    "no_leaked_footage",
    asset=DUPLICATES.name,
    description="No training sample may show held-out footage, and no sample excluded footage.",
)


@dg.asset(
    deps=["statistics", "filtered_samples", "segment_captions", "frame_contents", "thresholds_splits"],
    group_name="dataset",
)
def dataset_samples(
    context: dg.AssetExecutionContext,
    config: ThresholdsConfig,
    locations: Locations,
    command: dg.ResourceParam[Command],
) -> dg.MaterializeResult[Any]:
    """A hash of all sessions' samples, captions and splits. Dagster does not follow 100 or more partitions itself."""
    with plain_failures(command):
        project, _ = snapshot_of(locations.open(config, command))
        splits = {
            name: splits_of(project).of(name) for name in sorted(project.out.sessions(FILTERED_SAMPLES))
        }
        versions = [data_versions(project, table) for table in _SAMPLE_TABLES]
        # Its first event would otherwise come during a training, and make that look stale.
        if not context.instance.get_latest_materialization_event(dataset_versions.key):
            report_versions(context.instance, project.out)
    content = {name: [split, *(found.get(name) for found in versions)] for name, split in splits.items()}
    metadata: dict[str, Any] = {
        "dagster/row_count": len(content),
        "wildworld view": dg.MetadataValue.url(viewer_address()),
    }
    return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(digest(content)))


def _asset(
    stage: DatasetStage, *parents: str, check_specs: Sequence[dg.AssetCheckSpec] = ()
) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    return dg.asset(
        deps=[*parents, *(section.asset for section in sections_read_by(stage))],
        group_name="dataset",
        kinds={"json"},
        check_specs=check_specs,
        metadata={DOCUMENT_METADATA: stage.key},
        io_manager_key=READER_KEY,
        resource_defs=READER,
        required_resource_keys=RESOURCE_KEYS,
    )


def _update(stage: DatasetStage, project: Project) -> dict[str, Any]:
    retire_sessions(project, departed_sessions(project, list_captures(project.captures)))
    if stage is STATISTICS:
        for warning in remove_typed_keys(project.out):
            dg.get_dagster_logger().warning(warning)
        # First, so that no fault in the statistics can leave held-out footage in an export.
        update_indexes(project)
    project, snapshot = snapshot_of(project)
    document = stage.update(project)
    snapshot.save_index()
    return document


def _result(
    document: dict[str, Any], metadata: dict[str, Any], checks: Sequence[dg.AssetCheckResult] = ()
) -> dg.MaterializeResult[Any]:
    content = {key: value for key, value in document.items() if key != "fingerprint"}
    return dg.MaterializeResult(
        metadata=metadata, data_version=dg.DataVersion(digest(content)), check_results=checks
    )


@_asset(DUPLICATES, "filtered_samples", check_specs=[_NO_LEAK])
def duplicates(context: dg.AssetExecutionContext, config: ThresholdsConfig) -> Iterator[Any]:
    """The footage that sessions share. One copy of it is used: the held-out one, if there is one."""
    locations, command = resources_of(context)
    with plain_failures(command), heartbeat(context.instance, context.run.run_id):
        project = locations.open(config, command)
        document = _update(DUPLICATES, project)
    metadata = {
        "dagster/row_count": document["stretches"],
        "uri": dg.MetadataValue.path(project.out.store.uri(DUPLICATES_KEY)),
        **{name: document[name] for name in ("sessions", "frames", "kept_frames", "leaked_frames")},
    }
    leak = leak_warning(document)
    message = dg.MetadataValue.text(leak or "No kept frame is a copy of held-out or excluded footage.")
    check = dg.AssetCheckResult(check_name=_NO_LEAK.name, passed=not leak, metadata={"message": message})
    yield _result(document, metadata, [check])


@_asset(STATISTICS, "sample_captions", "session_summaries", "duplicates")
def statistics(
    context: dg.AssetExecutionContext,
    config: ThresholdsConfig,
) -> dg.MaterializeResult[Any]:
    """The dataset's size, composition and variety, and what was lost at each stage, with a report of charts."""
    locations, command = resources_of(context)
    with plain_failures(command), heartbeat(context.instance, context.run.run_id):
        project = locations.open(config, command)
        document = _update(STATISTICS, project)
        report_headlines(context.instance, session_names(context.instance))
    metrics = ("sessions", "kept_samples", "kept_frames", "recorded_hours", "kept_hours")
    metadata = {
        "dagster/row_count": document["sessions"],
        "charts": dg.MetadataValue.md(markdown_charts(document)),
        "report": dg.MetadataValue.path(project.out.store.uri(REPORT_KEY)),
        "wildworld view": dg.MetadataValue.url(viewer_address("statistics")),
        **{name: document[name] for name in metrics},
        **{f"hours_lost_to_{loss['reason']}": loss["hours"] for loss in document["loss"]},
        "failed_sessions": len(document["failed_sessions"]),
    }
    return _result(document, metadata)


@_asset(MANIFEST, "statistics", "clip_candidates")
def bench_manifest(
    context: dg.AssetExecutionContext,
    config: ThresholdsConfig,
) -> dg.MaterializeResult[Any]:
    """WildBench's clips, from held-out sessions: half cooperative and half one-on-one."""
    locations, command = resources_of(context)
    with plain_failures(command), heartbeat(context.instance, context.run.run_id):
        project = locations.open(config, command)
        document = _update(MANIFEST, project)
        if "bench_results" in project.out.store.names():
            # Imported here, since it loads the metrics.
            from wildworld_assets.wildbench.page import mark_results

            mark_results(project.out)
    metadata = {
        "dagster/row_count": len(document["clips"]),
        "clips": len(document["clips"]),
        "test_sessions": len(document["test_sessions"]),
        **{
            f"{half}_{key}": n[key]
            for half, n in document["halves"].items()
            for key in ("clips", "shortfall")
        },
        "unavailable_pins": len(document["unavailable_pins"]),
        "coverage": dg.MetadataValue.json(document["coverage"]),
    }
    return _result(document, metadata)


def _unsynced_parents(instance: dg.DagsterInstance) -> list[int]:
    """The ids of the parents' events that are newer than these assets, which show as unsynced until they run."""

    def event_id(key: dg.AssetKey) -> int:
        record = latest_materialization(instance, key.to_user_string())
        return record.storage_id if record else 0

    newer = []
    for asset in (duplicates, statistics, bench_manifest, dataset_samples):
        own_id = event_id(asset.key)
        newer += [found for found in map(event_id, sorted(asset.dependency_keys)) if found >= own_id]
    return newer


def dataset_work(instance: dg.DagsterInstance, project: Project, captures: dict[str, Capture]) -> str | None:
    """A hash of what `update_dataset` is due to work from, or None if it has nothing to do."""
    departed = departed_sessions(project, captures)
    unsynced = _unsynced_parents(instance)
    stages = [*DATASET_STAGES, *existing_indexes(project)]
    if departed or unsynced or any(stage.why_stale(project) for stage in stages):
        return digest([departed, unsynced, *(stage.fingerprint(project) for stage in stages)])
    return None


def _versions_metadata(out: Output) -> dict[str, Any]:
    lines = []
    for name in version_names(out):
        manifest = open_version(out, name).manifest
        totals = manifest["totals"]
        cells = f"{totals['sessions']:,} | {totals['samples']:,} | {duration(totals['seconds'])}"
        lines.append(
            (
                manifest["frozen_at"],
                f"| `{name}` | {manifest['frozen_at']} | {cells} | `{manifest['hash'][:12]}` |",
            )
        )
    head = "| version | frozen | sessions | samples | length | hash |\n|---|---|--:|--:|--:|---|\n"
    return {
        "dagster/row_count": len(lines),
        "names": dg.MetadataValue.text(", ".join(version_names(out)) or "none"),
        "versions": dg.MetadataValue.md(head + "\n".join(line for _, line in sorted(lines))),
        "folder": dg.MetadataValue.path(out.store.uri(VERSIONS)),
    }


@dg.asset(group_name="dataset", kinds={"json"})
def dataset_versions(locations: Locations, command: dg.ResourceParam[Command]) -> dg.MaterializeResult[Any]:
    """The versions that `wildworld freeze` has made. Materialising this lists them again, and freezes nothing."""
    with plain_failures(command):
        metadata = _versions_metadata(Output(open_store(locations.out)))
    return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(_VERSIONS_DATA_VERSION))


def report_versions(instance: dg.DagsterInstance, out: Output) -> None:
    """Lists the output's frozen versions in `dataset_versions`, with no run."""
    instance.report_runless_asset_event(
        dg.AssetMaterialization(
            dataset_versions.key, metadata=_versions_metadata(out), tags=version_tags(_VERSIONS_DATA_VERSION)
        )
    )
