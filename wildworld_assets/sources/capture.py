"""One recording's files. Nothing here writes to them.

A file system's own change time tells that it may have been, and a hash whether it was. So a copy of the captures
is read once, and is not decoded again. A bucket needs none of this, since an ETag follows the content.
"""

import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TypedDict

import xxhash

from wildworld_assets.errors import (
    CaptureError,
    MissingFileError,
    StorageError,
)
from wildworld_assets.plugins import SourceKind
from wildworld_assets.sources.description import (
    CAPTURE_FORMAT,
    SESSION_FILE,
    SessionSpec,
    session_spec,
)
from wildworld_assets.storage import FileInfo, Listing, Store
from wildworld_assets.wording import is_typo_of, listed

_CHUNK_BYTES = 2**22
RGB_FILE, STATE_FILE = "rgb.mp4", "state.csv"
_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".webm", ".avi", ".m4v", ".flv", ".ts")


class Content(TypedDict):
    version: str
    touched_ns: int
    hash: str
    first_hash: str
    """Of the first file that had this version."""


Contents = dict[str, Content]
"""By file name."""


def is_untouched(info: FileInfo, known: Content | None) -> bool:
    """Whether the file system shows no change since the file's content was hashed."""
    return known is not None and (known["version"], known["touched_ns"]) == (info.version, info.touched_ns)


def true_version(info: FileInfo, known: Content | None) -> str:
    """The file's version, told apart from an earlier file of the same size and time."""
    if known and known["version"] == info.version and known["hash"] != known["first_hash"]:
        return f"{info.version}-{known['hash']}"
    return info.version


def read_content(
    file: BinaryIO, info: FileInfo, known: Content | None, check_in: Callable[[], None]
) -> Content:
    """`check_in` is called for each chunk, and may raise to stop the reading."""
    hasher = xxhash.xxh3_128()
    while chunk := file.read(_CHUNK_BYTES):
        check_in()
        hasher.update(chunk)
    found = hasher.hexdigest()
    first_hash = known["first_hash"] if known and known["version"] == info.version else found
    return Content(version=info.version, touched_ns=info.touched_ns, hash=found, first_hash=first_hash)


def is_video(file: str) -> bool:
    """By its suffix."""
    return file.lower().endswith(_VIDEO_SUFFIXES)


@dataclass
class Capture:
    """One session's files, as they were when listed."""

    store: Store
    name: str
    listing: Listing
    folder: str | None = None
    """Where the listed files are, if not in a folder of the session's name. Empty for the root."""
    kinds: Sequence[SourceKind] = field(default=(), kw_only=True, compare=False, repr=False)
    """The kinds of recording that it may be. The first that recognises it has it."""
    contents: Callable[[], Contents] = field(default=dict, kw_only=True, compare=False, repr=False)
    """What an output knows of these files."""

    @cached_property
    def _kind(self) -> SourceKind | None:
        for kind in self.kinds:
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
    def is_waiting(self) -> bool:
        return self._kind is None

    @property
    def waiting_for(self) -> str:
        """In words, for a session that `is_waiting`."""
        if not self.listing:
            return "its files: the folder is empty, or on a disk that is not mounted"
        for kind in self.kinds:
            if missing := kind.reader.missing_files(self):
                return listed([self.with_typo_hint(name) for name in missing])
        wanted = RGB_FILE if self.has(STATE_FILE) else SESSION_FILE
        for name in (wanted, *([STATE_FILE] if self.has(RGB_FILE) else [])):
            if (with_typo_hint := self.with_typo_hint(name)) != name:
                return with_typo_hint
        has_a_foreign_video = not self.has(RGB_FILE) and any(map(is_video, self.listing))
        return f"{wanted} (`wildworld init` drafts a description)" if has_a_foreign_video else wanted

    def with_typo_hint(self, name: str) -> str:
        typo = next((file for file in sorted(self.listing) if is_typo_of(file, name)), None)
        return f"{name} (rename {typo}, if that is meant)" if typo else name

    @property
    def size_bytes(self) -> int:
        return max(1, sum(file.size_bytes for file in self.listing.values()))

    @cached_property
    def spec(self) -> SessionSpec:
        with self.kind.blamed():
            described = self.kind.reader.describe(self)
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
