"""All that we use of Dagster beyond its public API: three imports, some tags, and a few methods of the instance.

Each says why the public API will not do, and tests/defs/test_internals.py holds it to what we rely on.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import dagster as dg
import sqlalchemy

# The type of a field of the public AssetCheckEvaluation. Without it a verdict counts for no partition.
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)

# Nothing public reads a check's result back, and a headline quotes that of one partition.
from dagster._core.event_api import PartitionKeyFilter

# The base of the command's event log, which is several times quicker than the stock one.
from dagster._core.storage.event_log import SqliteEventLogStorage

DATA_VERSION_TAG = "dagster/data_version"
CODE_VERSION_TAG = "dagster/code_version"
PARTITION_TAG = "dagster/partition"
RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
PLANS_NOTHING = {"dagster/defer_asset_events": "true"}
"""With these tags a run announces no asset or check, so only what it reports changes on screen."""
NO_MATERIALIZATION = {"__source_asset_observation__": True}
"""An output with this metadata lets the steps downstream run, and is not recorded as a materialization."""
NO_COMPUTE_LOGS = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}
LOCATION_TAGS = {".dagster/repository": "__repository__@wildworld"}
"""A job's page lists the runs with this tag, which `execute_in_process` does not set. As in workspace.yaml."""

_KEYS_PER_QUERY = 5000
_OPEN_SHARDS = 4
_BUSY_TIMEOUT_S = 60


def version_tags(
    data_version: str,
    code_version: str | None = None,
    inputs: Mapping[str, tuple[str, int | None]] | None = None,
) -> dict[str, str]:
    """The tags of a materialization from which the UI tells whether it is in sync.

    `inputs` gives each parent's data version and the id of its latest materialization. Dagster sets these tags
    itself only for a MaterializeResult, which stands for a run's whole range of partitions.
    """
    tags = {DATA_VERSION_TAG: data_version, "dagster/data_version_is_user_provided": "true"}
    if code_version:
        tags[CODE_VERSION_TAG] = code_version
    for name, (version, event_id) in (inputs or {}).items():
        tags[f"dagster/input_data_version/{name}"] = version
        tags[f"dagster/input_event_pointer/{name}"] = str(event_id or "NULL")
    return tags


def latest_versions(
    instance: dg.DagsterInstance, asset: str, partitions: Sequence[str] | None = None
) -> dict[str, str]:
    """The data version of each partition's latest materialization, of all partitions unless some are given.

    The public `fetch_materializations` would parse every event in the asset's history.
    """
    tags = instance.event_log_storage.get_latest_tags_by_partition(
        dg.AssetKey(asset), dg.DagsterEventType.ASSET_MATERIALIZATION, [DATA_VERSION_TAG], partitions
    )
    return {partition: found[DATA_VERSION_TAG] for partition, found in tags.items()}


def shown_verdicts(
    instance: dg.DagsterInstance, key: dg.AssetCheckKey, partitions: Sequence[str] | None = None
) -> dict[str, bool]:
    """Whether each partition passed the check. A verdict counts only for the materialization that it points at."""
    verdicts = {}
    for info in instance.event_log_storage.get_asset_check_partition_info([key], partition_keys=partitions):
        status = info.latest_execution_status.value
        if info.partition_key and info.is_current and status != "PLANNED":
            verdicts[info.partition_key] = status == "SUCCEEDED"
    return verdicts


def pointing_at(record: dg.EventLogRecord | None) -> AssetCheckEvaluationTargetMaterializationData | None:
    """The `target_materialization_data` of a verdict on this materialization."""
    if record is None:
        return None
    return AssetCheckEvaluationTargetMaterializationData(
        storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
    )


def latest_evaluation(
    instance: dg.DagsterInstance, key: dg.AssetCheckKey, partition: str | None = None
) -> dg.AssetCheckEvaluation | None:
    """The check's latest result for a partition, or else its latest of all, which the UI shows as its headline.

    None if there is none, or if a run has planned one and not reported it.
    """
    records = instance.event_log_storage.get_asset_check_execution_history(
        key, limit=1, partition_filter=PartitionKeyFilter(key=partition) if partition else None
    )
    if not records or records[0].status.value == "PLANNED":
        return None
    return records[0].evaluation


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """Closes a run whose process has died. Dagster's own monitoring covers only some launchers."""
    instance.report_run_failed(run, message)


def input_is_by_partition(context: dg.InputContext) -> bool:
    """Whether the asset that takes this input has partitions, and the run is over some of them."""
    step = context.step_context
    return step.entity_partitions_def is not None and step.has_partitions


def store_values(instance: dg.DagsterInstance, values: Mapping[str, str]) -> None:
    """Writes to the instance's key-value store, which lasts exactly as long as its events do."""
    pairs = list(values.items())
    for start in range(0, len(pairs), _KEYS_PER_QUERY):
        instance.run_storage.set_cursor_values(dict(pairs[start : start + _KEYS_PER_QUERY]))


def stored_values(instance: dg.DagsterInstance, keys: Sequence[str]) -> dict[str, str]:
    """The values of those keys that `store_values` has written."""
    values: dict[str, str] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        values.update(instance.run_storage.get_cursor_values(set(keys[start : start + _KEYS_PER_QUERY])))
    return values


def create_databases(instance: dg.DagsterInstance) -> None:
    """Makes the schedules' database, the only one that opening an instance does not make."""
    assert instance.schedule_storage


class PooledEventLogStorage(SqliteEventLogStorage):
    """The SQLite event log, with the same files as the stock class, which builds a new engine for each statement.

    That recompiles the statement and checkpoints the database every time, and was most of a re-filter's cost.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}
        self._tables: set[str] = set()
        super().__init__(*arguments, **options)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "PooledEventLogStorage":
        return cls(inst_data=inst_data, **config_value)

    def _new_engine(self, shard: str) -> sqlalchemy.Engine:
        engine = sqlalchemy.create_engine(
            self.conn_string_for_shard(shard), connect_args={"timeout": _BUSY_TIMEOUT_S}
        )
        # A power cut may then lose the last events, and the next run reports those again from the tables.
        sqlalchemy.event.listen(
            engine, "connect", lambda sqlite, _: sqlite.execute("PRAGMA synchronous=NORMAL")
        )
        return engine

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._db_lock:
            # Put back last, so that the first is the least recently used.
            engine = self._engines.pop(shard) if shard in self._engines else self._new_engine(shard)
            self._engines[shard] = engine
            if len(self._engines) > _OPEN_SHARDS:
                self._engines.pop(next(iter(self._engines))).dispose()
            if shard not in self._initialized_dbs:
                self._initdb(engine)
                self._initialized_dbs.add(shard)
            with engine.begin() as connection:
                yield connection

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def _close_engines(self) -> None:
        while self._engines:
            self._engines.popitem()[1].dispose()

    def wipe(self) -> None:
        self._close_engines()
        super().wipe()

    def dispose(self) -> None:
        super().dispose()
        self._close_engines()
