"""The assets over all sessions."""

from typing import Any

import dagster as dg

from wildworld_assets.capture.root import list_captures
from wildworld_assets.defs.failures import plain_failures
from wildworld_assets.defs.heartbeat import heartbeat
from wildworld_assets.defs.resources import Locations, ThresholdsConfig
from wildworld_assets.hashing import digest
from wildworld_assets.stages.dataset import (
    MANIFEST,
    REPORT_KEY,
    STATISTICS,
    DatasetStage,
    departed_sessions,
    retire_sessions,
)
from wildworld_assets.stages.export_index import existing_indexes
from wildworld_assets.stages.planning import snapshot_of
from wildworld_assets.stages.project import Observer, Project
from wildworld_assets.stats.charts import markdown_charts


def _update(stage: DatasetStage, project: Project) -> dict[str, Any]:
    retire_sessions(project, departed_sessions(project, list_captures(project.captures)))
    project, snapshot = snapshot_of(project)
    document = stage.update(project)
    if stage is STATISTICS:
        for index in existing_indexes(project):
            index.update(project)
    snapshot.save_index()
    return document


def _result(document: dict[str, Any], metadata: dict[str, Any]) -> dg.MaterializeResult[Any]:
    content = {key: value for key, value in document.items() if key != "fingerprint"}
    return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(digest(content)))


@dg.asset(deps=["sample_captions", "session_summaries"], group_name="dataset", kinds={"json"})
def statistics(
    context: dg.AssetExecutionContext,
    config: ThresholdsConfig,
    locations: Locations,
    observer: dg.ResourceParam[Observer],
) -> dg.MaterializeResult[Any]:
    """The dataset's size, composition and variety, and what was lost at each stage, with a report of charts."""
    with plain_failures(observer), heartbeat(context.instance, context.run.run_id):
        project = locations.open(config, observer)
        document = _update(STATISTICS, project)
    figures = ("sessions", "kept_samples", "kept_frames", "recorded_hours", "kept_hours")
    metadata = {
        "charts": dg.MetadataValue.md(markdown_charts(document)),
        "report": dg.MetadataValue.path(project.out.store.uri(REPORT_KEY)),
        **{name: document[name] for name in figures},
        **{f"hours_lost_to_{loss['reason']}": loss["hours"] for loss in document["loss"]},
        "failed_sessions": len(document["failed_sessions"]),
    }
    return _result(document, metadata)


@dg.asset(deps=["statistics", "clip_candidates"], group_name="dataset", kinds={"json"})
def bench_manifest(
    context: dg.AssetExecutionContext,
    config: ThresholdsConfig,
    locations: Locations,
    observer: dg.ResourceParam[Observer],
) -> dg.MaterializeResult[Any]:
    """WildBench's clips, from held-out sessions: half cooperative and half one-on-one."""
    with plain_failures(observer), heartbeat(context.instance, context.run.run_id):
        document = _update(MANIFEST, locations.open(config, observer))
    metadata = {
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
