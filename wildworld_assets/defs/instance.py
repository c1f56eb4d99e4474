"""An output's Dagster instance, and telling its live runs from those whose process has died."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import platformdirs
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
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.storage import LocalStore, Store
from wildworld_assets.storage.local import disk_errors, scratch_folder

UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]
_BEATS_PER_LEASE = 10


def state_folder(out: Store) -> Path:
    """This machine's own files about an output."""
    if isinstance(out, LocalStore):
        folder = out.root / ".wildworld"
    else:
        folder = platformdirs.user_state_path("wildworld") / digest(out.uri())
    try:
        with disk_errors("make", folder):
            folder.mkdir(parents=True, exist_ok=True)
    except StorageError as error:
        raise UsageError(str(error)) from error
    return folder


def _home(out: Store) -> Path:
    """DAGSTER_HOME if it is set, else a folder of the output's own."""
    return Path(os.environ.get("DAGSTER_HOME") or state_folder(out) / "dagster").expanduser()


@contextmanager
def database_errors(out: Store) -> Iterator[None]:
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
                f"Dagster's database in {_home(out)} is damaged ({cause}). Delete the folders history and schedules "
                "there, and run again. That loses the history of runs, but no table, and nothing is decoded again."
            ) from error
        raise StorageError(
            f"Dagster's records cannot be kept: {cause}. Check the disk's free space and the database, "
            "then run again. No table is lost."
        ) from error


def _prepare_home(out: Store) -> Path:
    """A user's settings are never replaced."""
    chosen, home = os.environ.get("DAGSTER_HOME"), _home(out)
    settings, shipped = home / "dagster.yaml", INSTANCE_SETTINGS.read_bytes()
    if not chosen and not home.exists():
        # Dagster takes a database that a kill left half made for a finished one.
        with disk_errors("make", home), scratch_folder(home.parent / "scratch") as scratch:
            (new_home := scratch / "home").mkdir()
            (new_home / settings.name).write_bytes(shipped)
            with dg.DagsterInstance.local_temp(str(new_home)) as instance:
                create_databases(instance)
            with suppress(OSError):  # Another command was quicker.
                new_home.rename(home)
    if not settings.exists() or (not chosen and settings.read_bytes() != shipped):
        LocalStore(home).write(settings.name, shipped)
    return home.resolve()


def open_instance(out: Store) -> dg.DagsterInstance:
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    home = _prepare_home(out)
    overrides: dict[str, object] = {
        "telemetry": {"enabled": False},
        # Capturing output would put two processes between the command and its terminal, and hide the bars.
        "compute_logs": NO_COMPUTE_LOGS,
    }
    if not any(key.endswith("storage") for key in yaml.safe_load((home / "dagster.yaml").read_bytes()) or {}):
        overrides["event_log_storage"] = {
            "module": PooledEventLogStorage.__module__,
            "class": PooledEventLogStorage.__name__,
            "config": {"base_dir": str(home / "history" / "runs")},
        }
    # With a folder of its own, this instance is not temporary.
    return dg.DagsterInstance.local_temp(str(home), overrides)


def _lease_s() -> float:
    return settings().lease_s or 300


def _key(run_id: str) -> str:
    return f"wildworld/heartbeat/{run_id}"


@contextmanager
def heartbeat(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    done, interval_s = threading.Event(), _lease_s() / _BEATS_PER_LEASE

    def beat() -> None:
        while not done.wait(interval_s):
            try:
                store_values(instance, {_key(run_id): str(time.time())})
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
    last_beat = stored_values(instance, [_key(run.run_id)]).get(_key(run.run_id), 0)
    if time.time() - max(float(last_beat), record.update_timestamp.timestamp()) < _lease_s():
        return False
    fail_run(instance, run, f"No sign of life for {_lease_s():g} s. Its work will be launched again.")
    return True
