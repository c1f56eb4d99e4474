"""What the product needs of a folder or a bucket."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO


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


Listing = dict[str, FileInfo]


class Store(ABC):
    """Files by `/`-separated key. A missing file raises FileNotFoundError; other faults, StorageError."""

    @abstractmethod
    def uri(self, key: str = "") -> str: ...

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
        """Remove a file, if it is there."""

    def read(self, key: str) -> bytes:
        with self.open(key) as file:
            return file.read()

    def write(self, key: str, content: bytes) -> None:
        with self.writing(key) as path:
            path.write_bytes(content)
