"""This machine's own files about an output: their folder, Dagster's home, and the lock that commands share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from wildworld_assets.engine.project import Project
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.storage import LocalStore, Store
from wildworld_assets.storage.local import disk_errors


def state_folder(out: Store) -> Path:
    """The folder of this machine's own files about an output, which is made if it is missing."""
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


def dagster_home(out: Store) -> Path:
    """The folder of the output's instance: DAGSTER_HOME if it is set, else one of the output's own."""
    return Path(os.environ.get("DAGSTER_HOME") or state_folder(out) / "dagster").expanduser()


@contextmanager
def output_lock(project: Project, queue: str = "") -> Iterator[None]:
    """Holds the output's lock, so that commands take turns. One that runs for days has a `queue` of its own."""
    lock = FileLock(state_folder(project.out.store) / f"{queue or 'command'}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        project.observer.note(f"Waiting for another command that is using {project.out.store.uri()}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
