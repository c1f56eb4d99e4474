"""The asset that lists the frozen versions."""

from typing import Any

import dagster as dg

from wildworld_assets.defs.internals import version_tags
from wildworld_assets.defs.resources import Locations, plain_failures
from wildworld_assets.engine.command import Command
from wildworld_assets.engine.output import Output
from wildworld_assets.storage import open_store
from wildworld_assets.versions.frozen import VERSIONS, open_version, version_names
from wildworld_assets.wording import duration

# A new version changes none that a checkpoint was trained on, so it makes nothing stale.
_DATA_VERSION = "frozen"


def _metadata(out: Output) -> dict[str, Any]:
    lines = []
    for name in version_names(out):
        manifest = open_version(out, name).manifest
        totals = manifest["totals"]
        figures = f"{totals['sessions']:,} | {totals['samples']:,} | {duration(totals['seconds'])}"
        lines.append(
            (
                manifest["frozen_at"],
                f"| `{name}` | {manifest['frozen_at']} | {figures} | `{manifest['hash'][:12]}` |",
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
        metadata = _metadata(Output(open_store(locations.out)))
    return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(_DATA_VERSION))


def report_versions(instance: dg.DagsterInstance, out: Output) -> None:
    instance.report_runless_asset_event(
        dg.AssetMaterialization(
            dataset_versions.key, metadata=_metadata(out), tags=version_tags(_DATA_VERSION)
        )
    )
