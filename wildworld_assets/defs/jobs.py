"""The jobs, and the configuration that their runs carry."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.defs.assets.dataset import bench_manifest, dataset_samples, duplicates, statistics
from wildworld_assets.defs.assets.sessions import SESSIONS_JOB, session_tables
from wildworld_assets.defs.internals import PARTITION_TAG, PLANS_NOTHING, RANGE_TAGS
from wildworld_assets.defs.partitions import session_names
from wildworld_assets.pipeline import STAGES

# The instance limits how many runs with each of these set to "true" go at once.
DECODES_TAG = "wildworld/decodes"
CALLS_MODELS_TAG = "wildworld/calls-models"
SESSIONS_TAG = "wildworld/sessions"

# PostgreSQL cannot index a much longer tag.
_MOST_TAG_BYTES = 2000
# Every event is in the UI. On the console of the daemon or a worker they would bury all else.
_LOGGERS = {"console": {"config": {"log_level": "INFO"}}}

_DATASET_ASSETS = (duplicates, statistics, bench_manifest, dataset_samples)

UPDATE_SESSIONS = dg.define_asset_job(
    SESSIONS_JOB,
    [table.name for stage in STAGES if not stage.on_request for table in stage.tables],
    description="Brings sessions up to date, computing only what is out of date.",
    run_tags={DECODES_TAG: "true", CALLS_MODELS_TAG: "true"},
)
UPDATE_DATASET = dg.define_asset_job(
    "update_dataset",
    _DATASET_ASSETS,
    description="Brings the statistics and the manifest up to date.",
)


def sessions_config(sessions: Sequence[str], thresholds: Thresholds) -> dict[str, Any]:
    """The run config of `update_sessions` for these sessions, with these thresholds."""
    config = {"sessions": list(sessions), "thresholds": thresholds.model_dump_json()}
    return {"ops": {session_tables.op.name: {"config": config}}, "loggers": _LOGGERS}


def sessions_tags(sessions: Sequence[str]) -> dict[str, str]:
    """The tags of a run that names its sessions in its config, and reports only what changes."""
    names = ", ".join(sessions)
    shortened = names.encode()[:_MOST_TAG_BYTES].decode(errors="ignore")
    return PLANS_NOTHING | {
        SESSIONS_TAG: names if shortened == names else f"{shortened}… ({len(sessions)} in all)"
    }


def dataset_config(thresholds: Thresholds) -> dict[str, Any]:
    """The run config of `update_dataset` with these thresholds."""
    config = {"config": {"thresholds": thresholds.model_dump_json()}}
    return {"ops": {asset.op.name: config for asset in _DATASET_ASSETS}, "loggers": _LOGGERS}


def sessions_of(run: dg.DagsterRun, instance: dg.DagsterInstance) -> list[str]:
    """The sessions that a run works on, whether it names them or is over partitions."""
    config: Any = run.run_config
    named = config.get("ops", {}).get(session_tables.op.name, {}).get("config", {}).get("sessions")
    if named:
        return list(named)
    first, last = (run.tags.get(tag, run.tags.get(PARTITION_TAG)) for tag in RANGE_TAGS)
    if first is None or last is None:
        return []
    names = session_names(instance)
    if first not in names or last not in names:
        return []
    return names[names.index(first) : names.index(last) + 1]
