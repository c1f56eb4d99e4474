"""captures.json: what the sessions of a root share. `--describe` gives it from elsewhere."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from wildworld_assets.config.limits import MAX_DOCUMENT_BYTES
from wildworld_assets.errors import AccessDeniedError, CaptureError, UsageError
from wildworld_assets.sources.description import SHARED_FILE, entry_of, read_description, rgb_file_of
from wildworld_assets.storage import Store
from wildworld_assets.wording import bare, meant_by

Description = dict[str, Any]

PLACEHOLDER, LAYOUTS = "{session}", "layouts"
_OF_LAYOUT = ("sessions", "name")
_LAYOUTS: WeakKeyDictionary[Store, tuple[Description, list["Layout"]]] = WeakKeyDictionary()
_BY_ROOT: WeakKeyDictionary[Store, Description] = WeakKeyDictionary()
_GIVEN: WeakKeyDictionary[Store, Description] = WeakKeyDictionary()
_STREAMS, _FILES = ("rgb", "clock", "depth"), ("log", "inputs")


@dataclass(frozen=True)
class Layout:
    """One way in which a root's recordings lie: an entry of `layouts`, or else the whole description."""

    description: Description
    """With the shared keys."""
    sessions: frozenset[str] | None = None
    """The only ones that it is for, by name or with `*`."""
    name: str = PLACEHOLDER
    """What its sessions are called."""

    @cached_property
    def _wildcards(self) -> list[str]:
        return [pattern for pattern in self.sessions or () if "*" in pattern]

    def is_for(self, session: str) -> bool:
        if self.sessions is None or session in self.sessions:
            return True
        return any(fnmatchcase(session, pattern) for pattern in self._wildcards)


def _layout(shared: Description, entry: Any, where: str) -> Layout:
    if not isinstance(entry, dict):
        raise UsageError(f"{where} must be a JSON object, with the keys of a session.json.")
    sessions, name = entry_of(entry, "sessions"), entry_of(entry, "name") or PLACEHOLDER
    sessions = [sessions] if isinstance(sessions, str) else sessions
    if not (sessions is None or (isinstance(sessions, list) and all(isinstance(s, str) for s in sessions))):
        raise UsageError(f'{where}: sessions must list names in quotes, such as ["take1", "doom_*"].')
    if not isinstance(name, str) or PLACEHOLDER not in name or "/" in name or name.startswith("."):
        raise UsageError(
            f"{where}: name must have {PLACEHOLDER} in it and no slash, as day1-{PLACEHOLDER} has."
        )
    for key in entry:
        if bare(key) not in _OF_LAYOUT and meant_by(key, ["sessions"]):
            raise UsageError(f"{where}: the key {key} is unknown. Did you mean sessions?")
    description = laid_over(shared, {key: v for key, v in entry.items() if bare(key) not in _OF_LAYOUT})
    if not named_files(description):
        raise UsageError(f"{where} names no pictures. Give it an rgb, as in a session.json.")
    return Layout(description, None if sessions is None else frozenset(sessions), name)


def top_keys(root: Store) -> Description:
    """The root's description without its `layouts`."""
    return {key: value for key, value in shared_description(root).items() if bare(key) != LAYOUTS}


def shared_keys(root: Store) -> Description:
    """For the datasets of other tools. A description that names files is meant for those files alone."""
    return {} if named_files(keys := top_keys(root)) else keys


def has_layouts(root: Store) -> bool:
    return entry_of(shared_description(root), LAYOUTS) is not None


def layouts_of(root: Store) -> list[Layout]:
    """Those that list their sessions go first."""
    description = shared_description(root)
    if root not in _LAYOUTS or _LAYOUTS[root][0] is not description:
        shared, entries = top_keys(root), entry_of(description, LAYOUTS)
        if not isinstance(entries, list | None):
            raise UsageError(f"{SHARED_FILE}: {LAYOUTS} must be a list of descriptions.")
        for typo, value in shared.items() if entries is None and not named_files(shared) else ():
            if isinstance(value, list) and meant_by(typo, [LAYOUTS]):
                raise UsageError(f"{SHARED_FILE}: the key {typo} is unknown. Did you mean {LAYOUTS}?")
        layouts = [
            _layout(shared, entry, f"entry {number} of {LAYOUTS} in {SHARED_FILE}")
            for number, entry in enumerate(entries or (), start=1)
        ]
        layouts.sort(key=lambda layout: layout.sessions is None)
        _LAYOUTS[root] = description, layouts or [Layout(shared)]
    return _LAYOUTS[root][1]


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
