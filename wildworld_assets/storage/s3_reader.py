"""An object as a seekable file."""

import io
from typing import Any

from minio import Minio
from minio.error import S3Error

from wildworld_assets.storage.s3_connection import connection

_FIRST_FETCH_BYTES = 256 * 2**10
_LARGEST_FETCH_BYTES = 16 * 2**20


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
