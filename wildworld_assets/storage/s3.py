"""A store in a bucket."""

import io
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from minio import Minio
from minio.commonconfig import CopySource
from minio.datatypes import Object
from minio.error import S3Error

from wildworld_assets.errors import UsageError
from wildworld_assets.storage.base import FileInfo, Listing, Store
from wildworld_assets.storage.local import disk_errors, scratch_folder, scratch_home
from wildworld_assets.storage.s3_connection import connection

_FIRST_FETCH_BYTES = 256 * 2**10
_LARGEST_FETCH_BYTES = 16 * 2**20
T = TypeVar("T")
_COPY_BYTES = 4 * 2**20


class ObjectReader(io.RawIOBase):
    """Fetches ranges, larger while reading goes straight on. All are of the version that was opened.

    The first request takes the end of the object: a Parquet footer, or all of a small file.
    """

    def __init__(self, bucket: str, name: str) -> None:
        self._bucket, self._name = bucket, name
        self._etag: str | None = None
        self.size_bytes = self._position = 0
        self._tail = self._fetch(f"-{_FIRST_FETCH_BYTES}")
        self._block_start, self._block = 0, b""

    def _fetch(self, byte_range: str) -> bytes:
        def request(client: Minio) -> bytes:
            headers: Any = {"Range": f"bytes={byte_range}"} | ({"If-Match": self._etag} if self._etag else {})
            try:
                response = client.get_object(self._bucket, self._name, request_headers=headers)
            except S3Error as error:
                if error.code == "InvalidRange":  # The object is empty.
                    return b""
                # Amazon says this of a missing key too, to a user who may list only part of the bucket.
                if error.code == "AccessDenied" and not self._is_listed(client):
                    raise FileNotFoundError(f"s3://{self._bucket}/{self._name}") from None
                raise
            try:
                content: bytes = response.read()
            finally:
                response.release_conn()
            self._etag = response.headers.get("ETag")
            self.size_bytes = int(
                response.headers.get("Content-Range", f"/{len(content)}").rpartition("/")[2]
            )
            return content

        return connection().call(f"s3://{self._bucket}/{self._name}", request)

    def _is_listed(self, client: Minio) -> bool:
        first = next(client.list_objects(self._bucket, self._name), None)
        return first is not None and first.object_name == self._name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size_bytes)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        tail_start = self.size_bytes - len(self._tail)
        start, block = tail_start, self._tail
        if self._position < tail_start:
            block_end = self._block_start + len(self._block)
            if not self._block_start <= self._position < block_end:
                ahead = 2 * len(self._block) if self._position == block_end else 0
                length = min(_LARGEST_FETCH_BYTES, max(_FIRST_FETCH_BYTES, ahead, len(buffer)))
                last = min(self._position + length, tail_start) - 1
                self._block_start, self._block = self._position, self._fetch(f"{self._position}-{last}")
            start, block = self._block_start, self._block
        content = memoryview(block)[self._position - start :][: len(buffer)]
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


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
