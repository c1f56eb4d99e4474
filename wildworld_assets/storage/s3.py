"""A store in a bucket."""

import io
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from minio import Minio
from minio.commonconfig import CopySource
from minio.datatypes import Object

from wildworld_assets.errors import UsageError
from wildworld_assets.storage.base import FileInfo, Listing, Store
from wildworld_assets.storage.local import disk_errors
from wildworld_assets.storage.s3_connection import connection
from wildworld_assets.storage.s3_reader import ObjectReader
from wildworld_assets.storage.scratch import scratch_folder, scratch_home

T = TypeVar("T")

_COPY_BYTES = 4 * 2**20


def _info(found: Object) -> FileInfo:
    modified_s = found.last_modified.timestamp() if found.last_modified else 0
    return FileInfo(found.size or 0, f"{found.size}-{found.etag}", modified_s)


class S3Store(Store):
    """Holds no connection of its own, so it can be pickled and forked."""

    def __init__(self, location: str) -> None:
        self.bucket, _, prefix = location.removeprefix("s3://").partition("/")
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", self.bucket) or ".." in self.bucket:
            raise UsageError(
                "an s3:// location must be s3://bucket/prefix, with a valid bucket name and no keys."
            )
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        connection()

    def uri(self, key: str = "") -> str:
        return f"s3://{self.bucket}/{self._prefix}{key}".rstrip("/")

    def _call(self, key: str, request: Callable[[Minio], T]) -> T:
        return connection().call(self.uri(key), request)

    def files(self, folder: str) -> Listing:
        return self._list(folder, recursive=True)

    def top_files(self) -> Listing:
        return self._list("", recursive=False)

    def _list(self, folder: str, *, recursive: bool) -> Listing:
        prefix = f"{self._prefix}{folder}/" if folder else self._prefix

        def every_page(client: Minio) -> Listing:
            return {
                name.removeprefix(prefix): _info(found)
                for found in client.list_objects(self.bucket, prefix, recursive=recursive)
                if (name := found.object_name) and not name.endswith("/") and found.last_modified
            }

        return self._call(folder, every_page)

    def names(self) -> list[str]:
        found = self._call("", lambda client: list(client.list_objects(self.bucket, self._prefix)))
        return sorted(
            {(one.object_name or "").removeprefix(self._prefix).rstrip("/") for one in found} - {""}
        )

    def info(self, key: str) -> FileInfo | None:
        name = self._prefix + key
        first = self._call(key, lambda client: next(client.list_objects(self.bucket, name), None))
        return _info(first) if first and first.object_name == name else None

    def folders(self) -> dict[str, Listing]:
        folders: dict[str, Listing] = defaultdict(dict)
        for key, info in self.files("").items():
            folder, _, name = key.partition("/")
            if folder and name and not folder.startswith("."):
                folders[folder][name] = info
        return dict(sorted(folders.items()))

    @contextmanager
    def open(self, key: str) -> Iterator[BinaryIO]:
        with io.BufferedReader(ObjectReader(self.bucket, self._prefix + key)) as file:
            yield file

    @contextmanager
    def _scratch_file(self, key: str) -> Iterator[Path]:
        parent = scratch_home()
        with disk_errors(f"keep a copy of {self.uri(key)} in", parent), scratch_folder(parent) as folder:
            # FFmpeg tells some formats by their suffix.
            yield folder / f"copy{Path(key).suffix}"

    @contextmanager
    def local_file(self, key: str) -> Iterator[Path]:
        with self._scratch_file(key) as path:
            # By ranges, so that a dropped connection costs one range and not the whole file.
            with self.open(key) as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, _COPY_BYTES)
            yield path

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        self.check_writable(key)
        with self._scratch_file(key) as path:
            yield path
            self._call(key, lambda client: client.fput_object(self.bucket, self._prefix + key, str(path)))

    def copy(self, key: str, new_key: str) -> None:
        self.check_writable(new_key)
        source = CopySource(self.bucket, self._prefix + key)
        self._call(key, lambda client: client.copy_object(self.bucket, self._prefix + new_key, source))

    def move(self, key: str, new_key: str) -> None:
        self.check_writable(key)
        self.copy(key, new_key)
        self.delete(key)

    def delete(self, key: str) -> None:
        self._call(key, lambda client: client.remove_object(self.bucket, self._prefix + key))
