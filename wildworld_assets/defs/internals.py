"""All that we use of Dagster beyond its public API. tests/defs holds each to what the UI then shows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import dagster as dg
import sqlalchemy
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.event_api import PartitionKeyFilter
from dagster._core.execution.api import create_execution_plan
from dagster._core.instance.utils import RUNLESS_RUN_ID
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteRepositoryOrigin
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable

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

# As in workspace.yaml.
_ORIGIN = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("wildworld"), "__repository__")
_KEYS_PER_QUERY = 5000
_OPEN_SHARDS = 4
_BUSY_TIMEOUT_S = 60


def version_tags(
    data_version: str,
    code_version: str | None = None,
    inputs: Mapping[str, tuple[str, int | None]] | None = None,
) -> dict[str, str]:
    """From these the UI tells whether a partition is in sync. An input has a data version and an event's id."""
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
    """By partition, the data version of its latest materialization."""
    tags = instance.event_log_storage.get_latest_tags_by_partition(
        dg.AssetKey(asset), dg.DagsterEventType.ASSET_MATERIALIZATION, [DATA_VERSION_TAG], partitions
    )
    return {partition: found[DATA_VERSION_TAG] for partition, found in tags.items()}


def unanswered_partitions(instance: dg.DagsterInstance, asset: str) -> set[str]:
    """Those that a run has planned since their latest materialization. They show as failed if it failed."""
    storage = instance.event_log_storage
    return set(
        storage.get_latest_asset_partition_materialization_attempts_without_materializations(
            dg.AssetKey(asset)
        )
    )


def shown_verdicts(
    instance: dg.DagsterInstance, key: dg.AssetCheckKey, partitions: Sequence[str] | None = None
) -> dict[str, bool]:
    """Whether each partition passed. A verdict counts only for the materialization that it points at."""
    return {
        info.partition_key: status == "SUCCEEDED"
        for info in instance.event_log_storage.get_asset_check_partition_info(
            [key], partition_keys=partitions
        )
        if info.partition_key
        and info.is_current
        and (status := info.latest_execution_status.value) != "PLANNED"
    }


def pointing_at(record: dg.EventLogRecord | None) -> AssetCheckEvaluationTargetMaterializationData | None:
    if record is None:
        return None
    return AssetCheckEvaluationTargetMaterializationData(
        storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
    )


class Execution(NamedTuple):
    partition: str | None
    run_id: str
    evaluation: dg.AssetCheckEvaluation | None
    """None if it was only planned."""


def latest_execution(
    instance: dg.DagsterInstance, key: dg.AssetCheckKey, partition: str | None = None
) -> Execution | None:
    """With no partition: of any, which is what the UI shows as the check's headline."""
    records = instance.event_log_storage.get_asset_check_execution_history(
        key, limit=1, partition_filter=PartitionKeyFilter(key=partition) if partition else None
    )
    for record in records:
        is_planned = record.status.value == "PLANNED"
        return Execution(record.partition, record.run_id, None if is_planned else record.evaluation)
    return None


def repeat_verdict(instance: dg.DagsterInstance, evaluation: dg.AssetCheckEvaluation) -> None:
    """Dagster has room for one verdict outside runs for each check and partition, so the last repeat gives way."""
    table = AssetCheckExecutionsTable
    earlier = table.delete().filter_by(
        asset_key=evaluation.asset_key.to_string(),
        check_name=evaluation.check_name,
        partition=evaluation.partition,
        run_id=RUNLESS_RUN_ID,
    )
    storage = instance.event_log_storage
    assert isinstance(storage, SqlEventLogStorage)
    with storage.index_connection() as connection:
        connection.execute(earlier)
    # Another run may have just done the same.
    with suppress(sqlalchemy.exc.IntegrityError):
        instance.report_runless_asset_event(evaluation)


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    instance.report_run_failed(run, message)


def fail_partition(
    instance: dg.DagsterInstance, job: dg.JobDefinition, assets: Sequence[str], partition: str, message: str
) -> None:
    """A partition shows as failed only if a run over it planned it and failed, so this records such a run."""
    keys = set(map(dg.AssetKey, assets))
    run = instance.create_run_for_job(
        job,
        # Its own plan would hold the assets' checks too.
        execution_plan=create_execution_plan(
            job.get_subset(asset_selection=keys, asset_check_selection=set())
        ),
        asset_selection=keys,
        tags={PARTITION_TAG: partition, "dagster/max_retries": "0"},
        remote_job_origin=_ORIGIN.get_job_origin(job.name),
    )
    fail_run(instance, run, message)


def give_runs_an_origin(instance: dg.DagsterInstance) -> None:
    """`execute_in_process` records none, and the UI then leaves the run off its timeline and its job's page."""
    create_run = instance.create_run_for_job

    def with_origin(job_def: dg.JobDefinition, **options: Any) -> dg.DagsterRun:
        options["remote_job_origin"] = _ORIGIN.get_job_origin(job_def.name)
        return create_run(job_def, **options)

    instance.create_run_for_job = with_origin  # type: ignore[method-assign,assignment]


def input_is_by_partition(context: dg.InputContext) -> bool:
    """Whether the asset that takes this input has partitions, and the run is over some of them."""
    step = context.step_context
    return step.entity_partitions_def is not None and step.has_partitions


def store_values(instance: dg.DagsterInstance, values: Mapping[str, str]) -> None:
    pairs = list(values.items())
    for start in range(0, len(pairs), _KEYS_PER_QUERY):
        instance.run_storage.set_cursor_values(dict(pairs[start : start + _KEYS_PER_QUERY]))


def stored_values(instance: dg.DagsterInstance, keys: Sequence[str]) -> dict[str, str]:
    chunks = (set(keys[start : start + _KEYS_PER_QUERY]) for start in range(0, len(keys), _KEYS_PER_QUERY))
    return {
        key: value for chunk in chunks for key, value in instance.run_storage.get_cursor_values(chunk).items()
    }


def create_databases(instance: dg.DagsterInstance) -> None:
    """The others are made with the instance."""
    assert instance.schedule_storage


def home_of(instance: dg.DagsterInstance) -> str:
    return instance.root_directory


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
