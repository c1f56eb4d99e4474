"""What the product needs of a folder or a bucket, and the one place where stored files are deleted."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from wildworld_assets.errors import UsageError
from wildworld_assets.wording import counted

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class FileInfo:
    size_bytes: int
    version: str
    """Changes when the file does: size with mtime, or with the ETag."""
    modified_s: float
    links_outside: bool = False
    """A symbolic link that leads out of the listed folder."""
    fault: str | None = None
    """Why nothing is known of this file. A key that is empty or ends in `/` stands for all that is under it."""
    touched_ns: int = field(default=0, compare=False)
    """A file system's own time of the last change, which no program can set back."""


Listing = dict[str, FileInfo]


@dataclass
class Guard:
    """What a store must leave alone, and the record of what it has removed."""

    captures: frozenset[str] = frozenset()
    """The real locations of the capture root, and of sessions that are linked into it."""
    removed: dict[str, list[str]] = field(default_factory=dict)
    """Keys, by the reason for their removal."""
    spared: dict[str, str] = field(default_factory=dict)
    """Files that were due to be removed, with the reason why each stays."""


class Store(ABC):
    """Files by `/`-separated key. A missing file raises FileNotFoundError; other faults, StorageError."""

    @cached_property
    def guard(self) -> Guard:
        return Guard()

    @abstractmethod
    def uri(self, key: str = "") -> str: ...

    def real_uri(self, key: str) -> str:
        """Where the file is, once links to folders are followed."""
        return self.uri(key)

    def is_in_a_capture(self, key: str) -> bool:
        if not self.guard.captures:
            return False
        parents = accumulate(self.real_uri(key).split("/"), lambda folder, name: f"{folder}/{name}")
        return not self.guard.captures.isdisjoint(parents)

    def check_writable(self, key: str) -> None:
        if self.is_in_a_capture(key):
            raise UsageError(
                f"{self.uri(key)} is among the captures, which are never written to. Choose another --out."
            )

    def names(self) -> list[str]:
        """The files and folders at the top."""
        return sorted({key.partition("/")[0] for key in self.files("")})

    def top_files(self) -> Listing:
        """The files that are in no folder."""
        return {key: info for key, info in self.files("").items() if "/" not in key}

    def linked_folders(self) -> list[str]:
        """Where the top-level folders that are links lead."""
        return []

    def info(self, key: str) -> FileInfo | None:
        """None if there is no such file."""
        folder, _, name = key.rpartition("/")
        return self.files(folder).get(name)

    def size_bytes(self, key: str) -> int | None:
        return found.size_bytes if (found := self.info(key)) else None

    def copy(self, key: str, new_key: str) -> None:
        """For files that are replaced and never edited, so that the two may share their bytes."""
        self.write(new_key, self.read(key))

    def drop_if_empty(self, folder: str) -> None:  # noqa: B027
        """An empty folder would be read back as a session that is still uploading."""

    @abstractmethod
    def files(self, folder: str) -> Listing:
        """Every file under `folder`, by its key relative to that. Empty if there is no such folder."""

    def survey(self, folder: str) -> Listing:
        """As `files`, but what cannot be looked at is listed with its `fault`."""
        return self.files(folder)

    @abstractmethod
    def folders(self) -> dict[str, Listing]:
        """A survey of each top-level folder that is not hidden."""

    @abstractmethod
    def open(self, key: str) -> AbstractContextManager[BinaryIO]:
        """A seekable reader, for when only parts of a file are wanted."""

    @abstractmethod
    def local_file(self, key: str) -> AbstractContextManager[Path]:
        """The whole file on this machine's disk, for as long as the block lasts."""

    @abstractmethod
    def writing(self, key: str) -> AbstractContextManager[Path]:
        """A scratch path to fill. When the block ends without an error it becomes `key`, atomically."""

    @abstractmethod
    def move(self, key: str, new_key: str) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove a file, if it is there. The product calls this only through `remove`."""

    def read(self, key: str) -> bytes:
        with self.open(key) as file:
            return file.read()

    def write(self, key: str, content: bytes) -> None:
        with self.writing(key) as path:
            path.write_bytes(content)


def remove(store: Store, listed: Mapping[str, int | None] | Iterable[str], *, why: str = "") -> list[str]:
    """Deletes the keys that a receipt or an index of ours lists, and gives those that it deleted.

    A key may come with the size that was recorded for it. A file of another size is the user's by now, and
    stays, as does anything in a capture. With `why`, the removal is reported to the user. Without it, the
    files are our own bookkeeping, and are only logged.
    """
    removed = []
    for key, size_bytes in (listed if isinstance(listed, Mapping) else dict.fromkeys(listed)).items():
        if (found_bytes := store.size_bytes(key)) is None:
            continue
        if store.is_in_a_capture(key):
            store.guard.spared[store.uri(key)] = "it is part of a capture"
        elif size_bytes not in (None, found_bytes):
            store.guard.spared[store.uri(key)] = "it has changed since it was written"
        else:
            store.delete(key)
            logger.debug("removed %s", store.uri(key))
            removed.append(key)
    if why and removed:
        store.guard.removed.setdefault(why, []).extend(removed)
        for folder in {key.rpartition("/")[0] for key in removed}:
            store.drop_if_empty(folder)
    return removed


def removal_notes(guard: Guard) -> list[str]:
    """What has been removed and spared so far, in words."""
    notes = []
    for why, keys in guard.removed.items():
        folders = sorted({key.rpartition("/")[0] for key in keys})
        more = f" and {counted(len(folders) - 1, 'other folder')}" if folders[1:] else ""
        notes.append(f"Removed {counted(len(keys), 'file')} from {folders[0]}{more}: {why}.")
    return notes + [f"Left {uri} in place: {why}." for uri, why in guard.spared.items()]
