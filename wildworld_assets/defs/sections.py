"""The sections of the thresholds as assets, so that the graph shows what a change makes out of date."""

from dataclasses import dataclass
from typing import Any

import dagster as dg

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.defs.internals import DATA_VERSION_TAG, version_tags
from wildworld_assets.engine.project import Project
from wildworld_assets.engine.remembered import read_last_run
from wildworld_assets.hashing import digest

THRESHOLDS_KEY = dg.AssetKey("thresholds")


@dataclass(frozen=True)
class Section:
    name: str
    description: str
    readers: tuple[str, ...]
    include: dict[str, Any]
    """Its part of the thresholds, as `model_dump` takes it."""

    @property
    def asset(self) -> str:
        return f"thresholds_{self.name}"

    def values(self, thresholds: Thresholds) -> dict[str, Any]:
        return thresholds.model_dump(mode="json", include=self.include)

    def version(self, thresholds: Thresholds) -> str:
        return digest(self.values(thresholds))


SECTIONS = (
    Section(
        "alignment",
        "How far apart a tick and its frame may be.",
        ("aligned_samples",),
        {"alignment": True, "preset": True},
    ),
    Section(
        "filters",
        "The limits of the rules that a sample must pass.",
        ("filtered_samples", "sample_defects"),
        {"filters": True, "rules": True},
    ),
    Section(
        "checks",
        "The limits of the checks, whose warnings are in the report.",
        ("statistics",),
        {"checks": True},
    ),
    Section(
        "splits",
        "The part of `bench` that says which sessions are held out.",
        ("clip_candidates",),
        {"bench": {"test_share", "pinned_splits", "pinned_clips"}},
    ),
    Section("bench", "How the benchmark's clips are chosen.", ("bench_manifest",), {"bench": True}),
    Section(
        "released",
        "How the released dataset is read.",
        ("engine_states", "player_inputs", "qr_timestamps", "frame_luma"),
        {"released": True},
    ),
    Section("clips", "The shape of exported clips.", ("training_clips",), {"clips": True}),
    Section(
        "skeleton",
        "The part of `clips` that says which bones are drawn.",
        ("bench_inputs",),
        {"clips": {"skeleton"}},
    ),
)
SECTION_SPECS = [
    dg.AssetSpec(
        s.asset, description=s.description, deps=[THRESHOLDS_KEY], group_name="settings", kinds={"yaml"}
    )
    for s in SECTIONS
]


def count_settings(values: dict[str, Any]) -> int:
    return sum(len(section) if isinstance(section, dict) else 1 for section in values.values())


def sections_read_by(asset: str) -> list[Section]:
    return [section for section in SECTIONS if asset in section.readers]


def latest_materialization(
    instance: dg.DagsterInstance, asset: str, session: str | None = None
) -> dg.EventLogRecord | None:
    wanted = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[session] if session else None)
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def report_sections(instance: dg.DagsterInstance, project: Project) -> None:
    """Those in force that have changed. A queued run or an export's options may give the project others."""
    last_run = read_last_run(project.out)
    in_force = last_run.thresholds if last_run else project.thresholds
    for section in SECTIONS:
        record, version = latest_materialization(instance, section.asset), section.version(in_force)
        known = record.asset_materialization.tags if record and record.asset_materialization else None
        if (known or {}).get(DATA_VERSION_TAG) != version:
            values = section.values(in_force)
            metadata: dict[str, Any] = {
                "values": dg.MetadataValue.json(values),
                "dagster/row_count": count_settings(values),
            }
            instance.report_runless_asset_event(
                dg.AssetMaterialization(section.asset, metadata=metadata, tags=version_tags(version))
            )
