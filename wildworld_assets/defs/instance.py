"""An output's Dagster instance: opening it, reading its latest events, and telling its live runs from dead ones."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import sqlalchemy
import yaml

from wildworld_assets.config.settings import INSTANCE_SETTINGS, settings
from wildworld_assets.defs.internals import (
    NO_COMPUTE_LOGS,
    PooledEventLogStorage,
    create_databases,
    fail_run,
    store_values,
    stored_values,
)
from wildworld_assets.engine.home import dagster_home
from wildworld_assets.errors import StorageError
from wildworld_assets.storage import LocalStore, Store
from wildworld_assets.storage.local import disk_errors, scratch_folder

COMMAND_TAG = "wildworld/command"
"""On the runs of a `wildworld` command. Its value names the lock that the command holds."""
QUIET_CONSOLE = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
"""Run config for a run in this process, whose caller shows its own progress and messages."""
UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]
_BEATS_PER_LEASE = 10


@contextmanager
def database_errors(out: Store) -> Iterator[None]:
    """Turns a fault of the output's Dagster database into a StorageError with the remedy."""
    try:
        yield
    except (sqlalchemy.exc.DBAPIError, sqlite3.Error, OSError) as error:
        fault = getattr(error, "orig", error)
        cause = str(fault).strip().splitlines()[0]
        # SQLite gives its plainest code for a table that is missing.
        if getattr(fault, "sqlite_errorname", "").startswith(
            ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
        ):
            raise StorageError(
                f"Dagster's database in {dagster_home(out)} is damaged ({cause}). Delete the folders history "
                "and schedules there, and run again. That loses the history of runs, but no table, and nothing is "
                "decoded again."
            ) from error
        raise StorageError(
            f"Dagster's records cannot be kept: {cause}. Check the disk's free space and the database, "
            "then run again. No table is lost."
        ) from error


def _prepare_home(out: Store) -> Path:
    """Makes the Dagster home and returns it. A dagster.yaml in the user's own DAGSTER_HOME is never replaced."""
    is_users_own = bool(os.environ.get("DAGSTER_HOME"))
    home = dagster_home(out)
    settings_file = home / "dagster.yaml"
    shipped = INSTANCE_SETTINGS.read_bytes()
    if not is_users_own and not home.exists():
        # Dagster takes a database that a kill left half made for a finished one.
        with disk_errors("make", home), scratch_folder(home.parent / "scratch") as scratch:
            new_home = scratch / "home"
            new_home.mkdir()
            (new_home / settings_file.name).write_bytes(shipped)
            with dg.DagsterInstance.local_temp(str(new_home)) as instance:
                create_databases(instance)
            with suppress(OSError):  # Another command was quicker.
                new_home.rename(home)
    if not settings_file.exists() or (not is_users_own and settings_file.read_bytes() != shipped):
        LocalStore(home).write(settings_file.name, shipped)
    return home.resolve()


def open_instance(out: Store) -> dg.DagsterInstance:
    """Opens the instance that holds the runs and events of `out`, making it on first use."""
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    home = _prepare_home(out)
    overrides: dict[str, object] = {
        "telemetry": {"enabled": False},
        # Capturing output would put two processes between the command and its terminal, and hide the bars.
        "compute_logs": NO_COMPUTE_LOGS,
    }
    configured = yaml.safe_load((home / "dagster.yaml").read_bytes()) or {}
    if not any(key.endswith("storage") for key in configured):
        overrides["event_log_storage"] = {
            "module": PooledEventLogStorage.__module__,
            "class": PooledEventLogStorage.__name__,
            "config": {"base_dir": str(home / "history" / "runs")},
        }
    # With a folder of its own, this instance is not temporary.
    return dg.DagsterInstance.local_temp(str(home), overrides)


def _lease_s() -> float:
    return settings().lease_s or 300


def _heartbeat_key(run_id: str) -> str:
    return f"wildworld/heartbeat/{run_id}"


@contextmanager
def heartbeat(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Records that the run is alive, several times in each lease, until the block ends."""
    done = threading.Event()
    interval_s = _lease_s() / _BEATS_PER_LEASE

    def beat() -> None:
        while not done.wait(interval_s):
            try:
                store_values(instance, {_heartbeat_key(run_id): str(time.time())})
            except Exception:
                logging.getLogger(__name__).warning("A heartbeat could not be recorded.", exc_info=True)

    threading.Thread(target=beat, name="heartbeat", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def fail_if_dead(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    """Fails a run that has been silent for a whole lease, and says whether it did."""
    run = record.dagster_run
    if run.status == dg.DagsterRunStatus.QUEUED:
        return False
    last_beat = stored_values(instance, [_heartbeat_key(run.run_id)]).get(_heartbeat_key(run.run_id), 0)
    if time.time() - max(float(last_beat), record.update_timestamp.timestamp()) < _lease_s():
        return False
    fail_run(instance, run, f"No sign of life for {_lease_s():g} s. Its work will be launched again.")
    return True


def latest_materialization(
    instance: dg.DagsterInstance, asset: str, session: str | None = None
) -> dg.EventLogRecord | None:
    """The asset's latest materialization for a session, or else its latest of all. None if it has none."""
    wanted = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[session] if session else None)
    records = instance.fetch_materializations(wanted, limit=1).records
    return records[0] if records else None


def tag_of(record: dg.EventLogRecord | None, tag: str) -> str | None:
    """The value of a materialization's tag. None if there is no such materialization or tag."""
    if record is None or record.asset_materialization is None:
        return None
    return (record.asset_materialization.tags or {}).get(tag)
