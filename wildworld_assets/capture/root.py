"""The sessions of a capture root. Nothing here writes to it."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, BinaryIO
from weakref import WeakKeyDictionary

from wildworld_assets.capture.contents import Contents, true_version
from wildworld_assets.capture.shared import PLACEHOLDER, named_files, share_description, shared_description
from wildworld_assets.capture.spec import (
    CAPTURE_FORMAT,
    SESSION_FILE,
    SHARED_FILE,
    SessionSpec,
    session_spec,
)
from wildworld_assets.errors import (
    AccessDeniedError,
    CaptureError,
    MissingFileError,
    StorageError,
    UsageError,
)
from wildworld_assets.plugins import SourceKind, plugins_of
from wildworld_assets.slips import is_slip_of
from wildworld_assets.storage import FileInfo, Listing, Store
from wildworld_assets.wording import listed

if TYPE_CHECKING:
    from wildworld_assets.sources.base import Source

RGB_FILE, STATE_FILE = "rgb.mp4", "state.csv"
_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".webm", ".avi", ".m4v", ".flv", ".ts")
_LISTED: WeakKeyDictionary[Store, dict[str, "Capture"]] = WeakKeyDictionary()


def is_video(file: str) -> bool:
    return file.lower().endswith(_VIDEO_SUFFIXES)


def _kinds() -> list[SourceKind]:
    # By name, since the sources are built on this module.
    return [*plugins_of(SourceKind), *resolve_name("wildworld_assets.sources.kinds:SOURCES")]


@dataclass
class Capture:
    """One session's files, as they were when listed."""

    store: Store
    name: str
    listing: Listing
    folder: str | None = None
    """Where the listed files are, if not in a folder of the session's name. Empty for the root."""
    contents: Callable[[], Contents] = field(default=dict, kw_only=True, compare=False, repr=False)
    """What an output knows of these files."""

    @classmethod
    def at(cls, store: Store, name: str) -> "Capture":
        own = cls(store, name, store.survey(name))
        return _remembered_captures(store).get(name, own) if own.is_waiting else own

    @cached_property
    def _kind(self) -> SourceKind | None:
        for kind in _kinds():
            with kind.blamed():
                if kind.reader.recognises(self):
                    return kind
        return None

    @property
    def kind(self) -> SourceKind:
        if self._kind is None:
            raise MissingFileError(f"{SESSION_FILE} is missing. Copy it into the session's folder.")
        return self._kind

    @property
    def source(self) -> "Source":
        return self.kind.reader

    @property
    def is_waiting(self) -> bool:
        return self._kind is None

    @property
    def waiting_for(self) -> str:
        """In words, for a session that `is_waiting`."""
        if not self.listing:
            return "its files: the folder is empty, or on a disk that is not mounted"
        for kind in _kinds():
            if missing := kind.reader.missing_files(self):
                return listed([self._with_slip(name) for name in missing])
        wanted = RGB_FILE if self.has(STATE_FILE) else SESSION_FILE
        for name in (wanted, *([STATE_FILE] if self.has(RGB_FILE) else [])):
            if (with_slip := self._with_slip(name)) != name:
                return with_slip
        has_a_foreign_video = not self.has(RGB_FILE) and any(map(is_video, self.listing))
        return f"{wanted} (`wildworld init` drafts a description)" if has_a_foreign_video else wanted

    def _with_slip(self, name: str) -> str:
        slip = next((file for file in sorted(self.listing) if is_slip_of(file, name)), None)
        return f"{name} (rename {slip}, if that is meant)" if slip else name

    @property
    def size_bytes(self) -> int:
        return max(1, sum(file.size_bytes for file in self.listing.values()))

    @cached_property
    def spec(self) -> SessionSpec:
        with self.kind.blamed():
            described = self.source.describe(self)
        if isinstance(described, SessionSpec):
            return described
        try:
            return session_spec({"format": CAPTURE_FORMAT, **described})
        except (CaptureError, TypeError) as error:
            raise self.kind.fault(f"describes {self.name} wrongly: {error}") from error

    def listed_name(self, file: str) -> str | None:
        """macOS and Linux spell one accent in two ways, and a copy between them may change the file's."""
        spellings = (file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file))
        # A folder is listed only if its content is unknown, and then the file may well be in it.
        folders = (file[: end + 1] for end in range(-1, len(file)) if end < 0 or file[end] == "/")
        return next((name for name in chain(spellings, folders) if name in self.listing), None)

    def has(self, file: str) -> bool:
        return self.listed_name(file) is not None

    def info(self, file: str) -> FileInfo:
        """Its version also tells of a replacement that kept the file's size and time."""
        listed = self.listed_info(file)
        return replace(listed, version=true_version(listed, self.contents().get(file)))

    def listed_info(self, file: str) -> FileInfo:
        if (name := self.listed_name(file)) is None:
            raise MissingFileError(
                f"{file} is missing. Copy it into the session's folder, or correct {SESSION_FILE}."
            )
        if fault := self.listing[name].fault:
            raise StorageError(fault)
        if self.listing[name].links_outside:
            raise CaptureError(
                f"{file} is a link that leaves the session's folder. Put the file itself there."
            )
        return self.listing[name]

    def _key(self, file: str) -> str:
        self.listed_info(file)
        return posixpath.join(self.name if self.folder is None else self.folder, str(self.listed_name(file)))

    def fresh_info(self, file: str) -> FileInfo | None:
        """As it is now, and not when it was listed."""
        return self.store.info(self._key(file))

    def uri(self, file: str) -> str:
        return self.store.uri(self._key(file))

    def open(self, file: str) -> AbstractContextManager[BinaryIO]:
        return self.store.open(self._key(file))

    def local_file(self, file: str) -> AbstractContextManager[Path]:
        return self.store.local_file(self._key(file))


def _by_pattern(store: Store, files: Listing) -> dict[str, Capture]:
    """The sessions whose files captures.json names with `{session}`, counting from the root."""
    patterns = named_files(shared_description(store))
    forms = [
        re.compile(
            re.escape(p)
            .replace(re.escape(PLACEHOLDER), "(?P<name>[^/.][^/]*)", 1)
            .replace(re.escape(PLACEHOLDER), "(?P=name)")
        )
        for p in patterns
        if PLACEHOLDER in p
    ]
    names, claimed = set(), {SHARED_FILE}
    # The longest first, since `{session}.mp4` also fits `take_depth.mp4`.
    for form in sorted(forms, key=lambda form: -len(form.pattern)):
        found = {file: match["name"] for file in files.keys() - claimed if (match := form.fullmatch(file))}
        names |= set(found.values())
        claimed |= found.keys()
    own_files = {name: [pattern.replace(PLACEHOLDER, name) for pattern in patterns] for name in names}
    return {
        name: Capture(store, name, {f: files[f] for f in own if f in files}, "")
        for name, own in own_files.items()
    }


def _by_stem(store: Store, folder: str, files: Listing) -> dict[str, Capture]:
    """Recordings whose files lie side by side under one name, as public recorders leave them."""
    groups: dict[str, Listing] = defaultdict(dict)
    for file, info in files.items():
        if "/" not in file and not file.startswith("."):
            # VPT keeps a recording's field of view in NAME-options.json.
            stem = posixpath.splitext(file.replace("-options.json", ".json"))[0]
            groups[stem][file] = info
    found = (Capture(store, stem, listing, folder) for stem, listing in groups.items())
    return {c.name: c for c in found if any(is_video(file) or file.endswith(".mcap") for file in c.listing)}


def _all_captures(store: Store) -> dict[str, Capture]:
    folders, top = store.folders(), store.top_files()
    nested = any("/" in file for file in named_files(shared_description(store)))
    files = top | {f"{name}/{f}": info for name, own in folders.items() if nested for f, info in own.items()}
    captures = _by_pattern(store, files)
    claimed = {file for capture in captures.values() for file in capture.listing}
    taken = {file.partition("/")[0] for file in claimed}
    captures = (
        _by_stem(store, "", {file: info for file, info in top.items() if file not in claimed}) | captures
    )
    for name, listing in folders.items():
        own = Capture(store, name, listing)
        several = _by_stem(store, name, listing) if own.is_waiting and name not in taken else {}
        if any(not capture.is_waiting for capture in several.values()):
            for stem, capture in several.items():
                capture.name = f"{name}-{stem}" if stem in captures or stem in folders else stem
                captures[capture.name] = capture
        elif name not in taken and (name not in captures or not own.is_waiting):
            if name in captures and not captures[name].is_waiting:
                raise UsageError(
                    f"{store.uri()} has both a folder and files that are the session {name}. Rename one."
                )
            captures[name] = own
    return dict(sorted(captures.items()))


def _remembered_captures(store: Store) -> dict[str, Capture]:
    """A batch asks for its sessions one by one, and a flat folder must not be listed for each."""
    if store not in _LISTED:
        with suppress(FileNotFoundError, StorageError, AccessDeniedError):
            # A copy, since what is remembered must not keep its key alive.
            twin = copy(store)
            share_description(store, twin)
            _LISTED[store] = _all_captures(twin)
    return _LISTED.get(store, {})


def list_captures(store: Store, *, allow_empty: bool = False) -> dict[str, Capture]:
    """Every session by name, those still waiting for their session.json too."""
    try:
        captures = _all_captures(store)
    except FileNotFoundError as error:
        raise UsageError(f"{store.uri()} does not exist. Give the folder that holds the sessions.") from error
    except StorageError as error:
        raise UsageError(str(error)) from error
    for name in captures:
        if name != name.encode(errors="replace").decode():
            raise UsageError(f"the name of the folder {name!r} in {store.uri()} is not UTF-8. Rename it.")
    if not allow_empty and not any(map(_looks_like_a_session, captures.values())):
        raise UsageError(
            f"{store.uri()} holds no session. Give the folder above the sessions: each is a folder in it "
            f"with a {SESSION_FILE}, or with {RGB_FILE} and {STATE_FILE}. For other recordings, `wildworld init` "
            f"drafts a {SHARED_FILE}."
        )
    return captures


def _looks_like_a_session(capture: Capture) -> bool:
    if capture.folder == "" and capture.is_waiting:
        # A session's own folder, given in place of the root, has loose videos too.
        return any(kind.reader.missing_files(capture) for kind in _kinds())
    started = any("/" not in file and (is_video(file) or file.endswith(".jsonl")) for file in capture.listing)
    return started or not capture.is_waiting
