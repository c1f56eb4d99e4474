"""Telling a live run from one whose process has died, whichever launcher started it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from wildworld_assets.config.settings import settings
from wildworld_assets.defs.internals import fail_run, store_values, stored_values

UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]

_BEATS_PER_LEASE = 10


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
