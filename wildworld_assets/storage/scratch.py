"""Scratch files that a killed process does not leave behind for long."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A folder is made a moment before it is locked.
_GRACE_S = 5
# As `mkdtemp` names a folder.
_OWN_NAME = "tmp????????"


def scratch_home() -> Path:
    """For scratch folders that need not be on any particular disk."""
    return Path(tempfile.gettempdir()) / f"wildworld-{os.getuid()}"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder, locked while it is in use and removed afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    _sweep(parent)
    folder = Path(tempfile.mkdtemp(dir=parent))
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _try_lock(descriptor)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _sweep(parent: Path) -> None:
    """Remove the folders whose lock died with their process."""
    for folder in parent.glob(_OWN_NAME):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime < _GRACE_S:
                continue
            descriptor = os.open(folder, os.O_RDONLY)
            if _try_lock(descriptor):
                shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)
