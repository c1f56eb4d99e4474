"""captures.json: what the sessions of a root share. `--describe` gives it from elsewhere."""

import posixpath
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES
from wildworld_assets.errors import AccessDeniedError, CaptureError, UsageError
from wildworld_assets.sources.description import SHARED_FILE, entry_of, read_description, rgb_file_of
from wildworld_assets.storage import Store
from wildworld_assets.wording import bare

Description = dict[str, Any]

PLACEHOLDER = "{session}"
_BY_ROOT: WeakKeyDictionary[Store, Description] = WeakKeyDictionary()
_GIVEN: WeakKeyDictionary[Store, Description] = WeakKeyDictionary()
_STREAMS, _FILES = ("rgb", "clock", "depth"), ("log", "inputs")


def _parsed(content: bytes, name: str) -> Description:
    try:
        document = read_description(content, name)
    except CaptureError as error:
        raise UsageError(str(error)) from error
    if not isinstance(document, dict):
        raise UsageError(f"{name} must hold a JSON object, with the keys of a session.json.")
    return document


def own_description(root: Store) -> Description:
    """The root's captures.json, or an empty description if it has none."""
    # What is above a session may be closed to this user.
    with suppress(FileNotFoundError, AccessDeniedError), root.open(SHARED_FILE) as file:
        return _parsed(file.read(MAX_DOCUMENT_BYTES + 1), root.uri(SHARED_FILE))
    return {}


def shared_description(root: Store) -> Description:
    """The description in force for this root. It is read once for all the sessions."""
    if root not in _BY_ROOT:
        _BY_ROOT[root] = own_description(root)
    return _BY_ROOT[root]


def describe_as(root: Store, description: Description) -> None:
    """Makes `description` hold for this root, in place of its own file."""
    _BY_ROOT[root] = description


def given_description(root: Store) -> Description | None:
    """What `--describe` gave for this root."""
    return _GIVEN.get(root)


def share_description(root: Store, twin: Store) -> None:
    """Gives `twin`, a copy of `root`, the same description."""
    _BY_ROOT[twin] = shared_description(root)


def describe_from(root: Store, file: Path) -> None:
    """Makes `file` the root's description, as `--describe` asks."""
    try:
        with file.open("rb") as opened:
            _BY_ROOT[root] = _GIVEN[root] = _parsed(opened.read(MAX_DOCUMENT_BYTES + 1), str(file))
    except OSError as error:
        raise UsageError(f"cannot read the description {file}: {error.strerror}.") from error


def laid_over(shared: Description, own: Description) -> Description:
    """`own` wins, key by key at every level. Null takes a shared key away."""
    merged, spelled = dict(shared), {bare(key): key for key in shared}
    for key, value in own.items():
        below = merged.pop(key if key in merged else spelled.get(bare(key), key), None)
        merged[key] = (
            laid_over(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
        )
    return merged


def _as_listed(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def named_files(description: Description) -> list[str]:
    """The pictures' first, which may be a folder. Empty if it names no pictures."""
    if not isinstance(pictures := rgb_file_of(description), str):
        return []
    files = [
        pictures,
        *(entry_of(entry_of(description, stream), "file") for stream in _STREAMS),
        *(entry_of(description, key) for key in _FILES),
    ]
    return list(dict.fromkeys(_as_listed(file) for file in files if isinstance(file, str)))


def named_folder(description: Description) -> str | None:
    """Its `rgb.folder`."""
    folder = entry_of(entry_of(description, "rgb"), "folder")
    return _as_listed(folder) if isinstance(folder, str) else None


def for_session(description: Any, session: str) -> Any:
    """With the session's name in its file names."""
    if not isinstance(description, dict):
        return description
    return {
        key: value.replace(PLACEHOLDER, session)
        if isinstance(value, str) and bare(key) in ("file", "folder", *_FILES)
        else for_session(value, session)
        if bare(key) in _STREAMS
        else value
        for key, value in description.items()
    }
