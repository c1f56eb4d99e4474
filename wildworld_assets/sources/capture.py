"""One recording's files. Nothing here writes to them.

A file system's own change time tells that it may have been, and a hash whether it was. So a copy of the captures
is read once, and is not decoded again. A bucket needs none of this, since an ETag follows the content.
"""

import posixpath
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import xxhash

from wildworld_assets.errors import (
    CaptureError,
    MissingFileError,
    StorageError,
)
from wildworld_assets.hashing import digest
from wildworld_assets.plugins import SourceKind
from wildworld_assets.sources.arrays import is_array_file
from wildworld_assets.sources.description import (
    CAPTURE_FORMAT,
    SESSION_FILE,
    SessionSpec,
    StreamSpec,
    session_spec,
)
from wildworld_assets.storage import FileInfo, Listing, Store
from wildworld_assets.video.container import VideoSource
from wildworld_assets.wording import is_typo_of, listed

_CHUNK_BYTES = 2**22
RGB_FILE, STATE_FILE = "rgb.mp4", "state.csv"
_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".webm", ".avi", ".m4v", ".flv", ".ts")
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".tga")
_SHARED_HASHES: dict[tuple[str, str, int], str] = {}
_SHARED_LOCK = threading.Lock()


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


def content_of(found: str, info: FileInfo, known: Content | None) -> Content:
    """Of a file that has just been read, and has the hash `found`."""
    first_hash = known["first_hash"] if known and known["version"] == info.version else found
    return Content(version=info.version, touched_ns=info.touched_ns, hash=found, first_hash=first_hash)


def is_picture(file: str) -> bool:
    """By its suffix. A hidden file, such as macOS leaves beside each, is none."""
    return file.lower().endswith(_PICTURE_SUFFIXES) and not posixpath.basename(file).startswith(".")


def picture_folders(files: Iterable[str]) -> dict[str, list[str]]:
    """The pictures among `files`, by their folder. The top is `.`."""
    folders = defaultdict(list)
    for file in sorted(filter(is_picture, files)):
        folders[posixpath.dirname(file) or "."].append(file)
    return dict(folders)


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
    episode: Any = field(default=None, kw_only=True, compare=False, repr=False)
    """For an episode of another tool's dataset, whose files other sessions share: what its source knows of it."""
    layout: dict[str, Any] | None = field(default=None, kw_only=True, compare=False, repr=False)
    """For a session that was found by the names of its files: the description that names them."""
    encoded: Path | None = field(default=None, kw_only=True, compare=False, repr=False)
    """Its pictures as a video, while one that has none is scanned or inspected."""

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
        has_a_foreign_video = not self.has(RGB_FILE) and any(
            is_video(file) or is_picture(file) or is_array_file(file) for file in self.listing
        )
        return f"{wanted} (`wildworld init` drafts a description)" if has_a_foreign_video else wanted

    def with_typo_hint(self, name: str) -> str:
        typo = next((file for file in sorted(self.listing) if is_typo_of(file, name)), None)
        return f"{name} (rename {typo}, if that is meant)" if typo else name

    @property
    def size_bytes(self) -> int:
        """Of its files, or of its share of them."""
        if self.episode:
            return max(1, int(self.episode.size_bytes))
        return max(1, sum(file.size_bytes for file in self.listing.values()))

    @cached_property
    def picture_folders(self) -> dict[str, list[str]]:
        return picture_folders(self.listing)

    @cached_property
    def folder_infos(self) -> Listing:
        """Each folder of pictures as if it were one file."""
        folders = {}
        for folder, files in self.picture_folders.items():
            infos = [self.listing[file] for file in files]
            folders[folder] = FileInfo(
                sum(info.size_bytes for info in infos),
                digest([[ascii(file), info.version] for file, info in zip(files, infos, strict=True)]),
                max(info.modified_s for info in infos),
                touched_ns=max(info.touched_ns for info in infos),
            )
        return folders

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
        found = next((name for name in chain(spellings, folders) if name in self.listing), None)
        return file if found is None and file in self.picture_folders else found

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
        if name not in self.listing:
            return self.folder_infos[name]
        if fault := self.listing[name].fault:
            raise StorageError(fault)
        if self.listing[name].links_outside:
            raise CaptureError(
                f"{file} is a link that leaves the session's folder. Put the file itself there."
            )
        return self.listing[name]

    def _key(self, file: str) -> str:
        self.listed_info(file)
        folder = self.name if self.folder is None else self.folder
        return posixpath.join(folder, str(self.listed_name(file))).removesuffix("/.")

    def fresh_info(self, file: str) -> FileInfo | None:
        """As it is now, and not when it was listed."""
        return self.store.info(self._key(file))

    def uri(self, file: str) -> str:
        return self.store.uri(self._key(file))

    def _file_key(self, file: str) -> str:
        if file not in self.listing and file in self.picture_folders:
            raise CaptureError(
                f'{file} is a folder. If it holds the pictures, write "rgb": {{"folder": ...}}.'
            )
        return self._key(file)

    def open(self, file: str) -> AbstractContextManager[BinaryIO]:
        return self.store.open(self._file_key(file))

    def local_file(self, file: str) -> AbstractContextManager[Path]:
        return self.store.local_file(self._file_key(file))

    def open_video(self, stream: StreamSpec) -> AbstractContextManager[BinaryIO]:
        """For reading parts of a stream."""
        if self.encoded and stream.file == self.spec.rgb.file:
            return self.encoded.open("rb")
        return self.open(stream.file)

    def whole_video(self, stream: StreamSpec) -> AbstractContextManager[VideoSource]:
        """For reading all of a stream. A video that other sessions share is not fetched whole for each."""
        if self.encoded and stream.file == self.spec.rgb.file:
            return nullcontext(self.encoded)
        return self.open(stream.file) if stream.span else self.local_file(stream.file)

    def hash_of(self, file: str, check_in: Callable[[], None]) -> str:
        """Reads a file, or a folder's pictures. `check_in` is called for each chunk, and may raise to stop."""
        if not self.episode:
            return self._read_hash(file, check_in)
        info = self.listed_info(file)
        with _SHARED_LOCK:
            if (key := (self.uri(file), info.version, info.touched_ns)) not in _SHARED_HASHES:
                _SHARED_HASHES[key] = self._read_hash(file, check_in)
            return _SHARED_HASHES[key]

    def _read_hash(self, file: str, check_in: Callable[[], None]) -> str:
        hasher = xxhash.xxh3_128()
        for part in self.picture_folders.get(file, [file]):
            with self.open(part) as opened:
                while chunk := opened.read(_CHUNK_BYTES):
                    check_in()
                    hasher.update(chunk)
        return hasher.hexdigest()
