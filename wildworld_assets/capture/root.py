"""The sessions of a capture root. Nothing here writes to it."""

import unicodedata
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, BinaryIO

from wildworld_assets.capture.spec import (
    CAPTURE_FORMAT,
    SESSION_FILE,
    SessionSpec,
    session_spec,
)
from wildworld_assets.errors import CaptureError, MissingFileError, StorageError, UsageError
from wildworld_assets.plugins import SourceKind, plugins_of
from wildworld_assets.slips import is_slip_of
from wildworld_assets.storage import FileInfo, Listing, Store

if TYPE_CHECKING:
    from wildworld_assets.sources.base import Source

RGB_FILE, STATE_FILE = "rgb.mp4", "state.csv"
_CAPTURE_SUFFIXES = (".mp4", ".mkv", ".mov", ".jsonl")


@dataclass
class Capture:
    """One session's folder, as it was when listed."""

    store: Store
    name: str
    listing: Listing

    @classmethod
    def at(cls, store: Store, name: str) -> "Capture":
        return cls(store, name, store.survey(name))

    @cached_property
    def _kind(self) -> SourceKind | None:
        # By name, since the sources are built on this module.
        kinds: list[SourceKind] = [
            *plugins_of(SourceKind),
            *resolve_name("wildworld_assets.sources.kinds:SOURCES"),
        ]
        for kind in kinds:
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
        wanted = RGB_FILE if self.has(STATE_FILE) else SESSION_FILE
        for name in (wanted, *([STATE_FILE] if self.has(RGB_FILE) else [])):
            if slip := next((file for file in sorted(self.listing) if is_slip_of(file, name)), None):
                return f"{name} (rename {slip}, if that is meant)"
        return wanted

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

    def _listed_name(self, file: str) -> str | None:
        """macOS and Linux spell one accent in two ways, and a copy between them may change the file's."""
        spellings = (file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file))
        # A folder is listed only if its content is unknown, and then the file may well be in it.
        folders = (file[: end + 1] for end in range(-1, len(file)) if end < 0 or file[end] == "/")
        return next((name for name in chain(spellings, folders) if name in self.listing), None)

    def has(self, file: str) -> bool:
        return self._listed_name(file) is not None

    def info(self, file: str) -> FileInfo:
        if (name := self._listed_name(file)) is None:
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
        self.info(file)
        return f"{self.name}/{self._listed_name(file)}"

    def uri(self, file: str) -> str:
        return self.store.uri(self._key(file))

    def open(self, file: str) -> AbstractContextManager[BinaryIO]:
        return self.store.open(self._key(file))

    def local_file(self, file: str) -> AbstractContextManager[Path]:
        return self.store.local_file(self._key(file))


def list_captures(store: Store, *, allow_empty: bool = False) -> dict[str, Capture]:
    """Every session by name, those still waiting for their session.json too."""
    try:
        captures = {name: Capture(store, name, listing) for name, listing in store.folders().items()}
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
            f"with a {SESSION_FILE}, or with {RGB_FILE} and {STATE_FILE}."
        )
    return captures


def _looks_like_a_session(capture: Capture) -> bool:
    started = any("/" not in file and file.endswith(_CAPTURE_SUFFIXES) for file in capture.listing)
    return started or not capture.is_waiting
