"""Whether a video still has the pictures that were scanned, wherever it has been copied to."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from platformdirs import user_state_path

from wildworld_assets.errors import CaptureError
from wildworld_assets.hashing import digest
from wildworld_assets.storage import FileInfo
from wildworld_assets.video.scan import content_hash

_CONFIRMED: set[str] = set()


def stamp_of(info: FileInfo) -> str:
    """While this stays the same, so does the file."""
    return f"{info.version}-{info.touched_ns}"


def has_pictures(
    uri: str,
    info: FileInfo,
    local_file: Callable[[], AbstractContextManager[Path]],
    *,
    wanted_hash: str,
    changes_size: bool,
) -> bool:
    """Reads the whole file, once on each machine: a DataLoader starts new workers for every epoch."""
    if (key := digest([uri, stamp_of(info), wanted_hash])) in _CONFIRMED:
        return True
    mark = user_state_path("wildworld") / "checked-videos" / key
    with suppress(OSError):
        if mark.exists():
            _CONFIRMED.add(key)
            return True
    try:
        with local_file() as path:
            if content_hash(path, name=uri, changes_size=changes_size) != wanted_hash:
                return False
    except CaptureError:
        return False
    _CONFIRMED.add(key)
    # With a read-only home, each process checks for itself.
    with suppress(OSError):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return True
