"""The sessions of a capture root. Nothing here writes to it."""

import unicodedata
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from wildworld_assets.capture.json_text import MAX_DOCUMENT_BYTES, LimitError
from wildworld_assets.capture.released import RGB_FILE, STATE_FILE, released_spec
from wildworld_assets.capture.spec import SESSION_FILE, SessionSpec, parse_session_spec
from wildworld_assets.errors import CaptureError, MissingFileError, StorageError, UsageError
from wildworld_assets.slips import is_slip_of
from wildworld_assets.storage import FileInfo, Listing, Store
from wildworld_assets.video.rate import header_fps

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

    @property
    def is_waiting(self) -> bool:
        return not self.has(SESSION_FILE) and not (self.has(RGB_FILE) and self.has(STATE_FILE))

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
        if not self.has(SESSION_FILE) and not self.is_waiting:
            return released_spec(self.store, self.name, has=self._has_inside, fps=self._header_fps)
        if self.info(SESSION_FILE).size_bytes > MAX_DOCUMENT_BYTES:
            raise LimitError(SESSION_FILE, "4 MiB")
        return parse_session_spec(self.store.read(self._key(SESSION_FILE)))

    def _has_inside(self, file: str) -> bool:
        return self.has(file) and bool(self.info(file))

    def _header_fps(self) -> float:
        with self.open(RGB_FILE) as file:
            return header_fps(file, name=RGB_FILE)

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
