"""The session that a path given to `wildworld inspect` means."""

import posixpath
from contextlib import suppress
from pathlib import Path

from wildworld_assets.errors import AccessDeniedError, StorageError
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SHARED_FILE
from wildworld_assets.sources.episodes.listing import INDEX_FILES
from wildworld_assets.sources.finding import capture_at, list_captures
from wildworld_assets.sources.shared_description import describe_from
from wildworld_assets.storage import Store, open_store

_HIGHEST_ROOT = 4


def _root(location: str, describe: Path | None) -> Store:
    store = open_store(location or "/")
    if describe:
        describe_from(store, describe)
    return store


def _holding(store: Store, path: str) -> Capture | None:
    """The first session that has a file at or under `path`, counted from the root."""
    for capture in list_captures(store, allow_empty=True).values():
        folder = capture.name if capture.folder is None else capture.folder
        files = (posixpath.join(folder, file, "") for file in capture.listing)
        if not capture.is_waiting and any(file.startswith(posixpath.join(path, "")) for file in files):
            return capture
    return None


def capture_of_path(location: str, describe: Path | None) -> Capture:
    """`location` is a session's folder or file, or a root or dataset, which its first session then stands for.

    If it is none of those, the capture `is_waiting`.
    """
    above, _, name = location.rpartition("/")
    store = _root(above, describe)
    is_a_file = store.size_bytes(name) is not None
    is_a_root = not is_a_file and any(store.size_bytes(f"{name}/{f}") for f in (SHARED_FILE, *INDEX_FILES))
    if is_a_root and (first := _holding(_root(location, describe), "")):
        return first
    capture = capture_at(store, Path(name).stem if is_a_file else name)
    for _ in range(_HIGHEST_ROOT) if capture.is_waiting else ():
        # What is above may be closed to this user, or be no root at all.
        with suppress(AccessDeniedError, StorageError):
            if store.size_bytes(SHARED_FILE):
                return _holding(store, name) or capture
        above, _, folder = above.rpartition("/")
        if not above or above.endswith(":/"):
            break
        store, name = _root(above, describe), f"{folder}/{name}"
    return capture
