"""All definitions, for whichever resources the caller brings."""

import dagster as dg

from wildworld_assets.defs import bench_assets, export_assets, model_assets
from wildworld_assets.defs.dataset_assets import bench_manifest, statistics
from wildworld_assets.defs.jobs import UPDATE_DATASET, UPDATE_SESSIONS
from wildworld_assets.defs.plugin_assets import JOB_NAME, kept_up_to_date, plugin_assets
from wildworld_assets.defs.progress import logged_command
from wildworld_assets.defs.resources import Locations
from wildworld_assets.defs.sample_assets import dataset_samples
from wildworld_assets.defs.sections import SECTION_SPECS
from wildworld_assets.defs.sensor import watch_captures
from wildworld_assets.defs.session_assets import session_tables
from wildworld_assets.defs.status import backfill_thresholds, thresholds_status
from wildworld_assets.defs.version_assets import dataset_versions
from wildworld_assets.engine.command import Command


def build_definitions(locations: Locations, command: Command | None = None) -> dg.Definitions:
    added = [key for asset in kept_up_to_date() for key in asset.keys]
    added_jobs = (
        [dg.define_asset_job(JOB_NAME, added, description="Runs the assets of plug-ins.")] if added else []
    )
    added_exports, added_export_jobs = export_assets.plugin_exports()
    return dg.Definitions(
        assets=[
            session_tables,
            statistics,
            bench_manifest,
            dataset_samples,
            dataset_versions,
            thresholds_status,
            *SECTION_SPECS,
            *bench_assets.ASSETS,
            *model_assets.ASSETS,
            *export_assets.ASSETS,
            *added_exports,
            *plugin_assets(),
        ],
        jobs=[
            UPDATE_SESSIONS,
            UPDATE_DATASET,
            backfill_thresholds,
            *bench_assets.Jobserver,
            *model_assets.Jobserver,
            *export_assets.Jobserver,
            *added_export_jobs,
            *added_jobs,
        ],
        sensors=[watch_captures.with_updated_jobs([UPDATE_SESSIONS, UPDATE_DATASET, *added_jobs])],
        resources={"locations": locations, "command": command or logged_command},
        # A process per step would cost seconds each, and a step already keeps the cores busy with threads.
        executor=dg.in_process_executor,
    )
