"""All definitions, for whichever resources the caller brings."""

import dagster as dg

from wildworld_assets.defs.assets import exports, models, wildbench
from wildworld_assets.defs.assets.dataset import (
    bench_manifest,
    dataset_samples,
    dataset_versions,
    duplicates,
    statistics,
)
from wildworld_assets.defs.assets.plugins import PLUGINS_JOB, kept_up_to_date, plugin_assets
from wildworld_assets.defs.assets.sessions import session_tables
from wildworld_assets.defs.jobs import UPDATE_DATASET, UPDATE_SESSIONS
from wildworld_assets.defs.resources import Locations, logged_command
from wildworld_assets.defs.sensors import watch_captures
from wildworld_assets.defs.thresholds import SECTION_SPECS, backfill_thresholds, thresholds_status
from wildworld_assets.engine.command import Command


def build_definitions(locations: Locations, command: Command | None = None) -> dg.Definitions:
    """Every asset, job and sensor, those of the loaded plug-ins too, for the data in `locations`.

    All runs share `command` if it is given. Otherwise each has its own, which shows its progress in the run's log.
    """
    added = [key for asset in kept_up_to_date() for key in asset.keys]
    added_jobs = (
        [dg.define_asset_job(PLUGINS_JOB, added, description="Runs the assets of plug-ins.")] if added else []
    )
    added_exports, added_export_jobs = exports.plugin_exports()
    return dg.Definitions(
        assets=[
            session_tables,
            duplicates,
            statistics,
            bench_manifest,
            dataset_samples,
            dataset_versions,
            thresholds_status,
            *SECTION_SPECS,
            *wildbench.ASSETS,
            *models.ASSETS,
            *exports.ASSETS,
            *added_exports,
            *plugin_assets(),
        ],
        jobs=[
            UPDATE_SESSIONS,
            UPDATE_DATASET,
            backfill_thresholds,
            *wildbench.JOBS,
            *models.JOBS,
            *exports.JOBS,
            *added_export_jobs,
            *added_jobs,
        ],
        sensors=[watch_captures.with_updated_jobs([UPDATE_SESSIONS, UPDATE_DATASET, *added_jobs])],
        resources={"locations": locations, "command": command or logged_command},
        # A process per step would cost seconds each, and a step already keeps the cores busy with threads.
        executor=dg.in_process_executor,
    )
