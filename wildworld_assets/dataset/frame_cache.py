"""A training copy that the loader fills as it reads, on a disk of the trainer's own and within a size."""

import sqlite3
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from wildworld_assets.dataset.training_copy import decode_frame, encode_frame
from wildworld_assets.errors import StorageError

# Raise its number when the same frames would be stored as other bytes.
_FILE = "frames-1.sqlite"
_BUSY_TIMEOUT_S = 600
_ROW_OVERHEAD_BYTES = 4096
_TABLE = """CREATE TABLE IF NOT EXISTS frames (
    stream TEXT, frame INTEGER, type TEXT, hash TEXT, content BLOB, PRIMARY KEY (stream, frame))"""


@dataclass
class FrameCache:
    """Workers and runs may share one. It loses no detail."""

    folder: Path
    most_bytes: float
    is_full: bool = False

    def pictures(
        self,
        stream_id: str,
        frames: NDArray[np.int64],
        shape: tuple[int, ...],
        decode: Callable[[NDArray[np.intp]], NDArray[Any]],
    ) -> NDArray[Any]:
        """The frames' pictures, each of `shape`. `decode` is given the places of those that are not stored yet."""
        numbers = frames.tolist()
        found = dict(self._stored(stream_id, set(numbers), shape))
        missing = np.flatnonzero([number not in found for number in numbers])
        if len(missing):
            decoded = dict(zip(frames[missing].tolist(), decode(missing), strict=True))
            found |= decoded
            if not self.is_full:
                self._add(stream_id, decoded)
        return np.stack([found[number] for number in numbers])

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """Opened for each use, since a connection does not survive a fork."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.folder / _FILE, _BUSY_TIMEOUT_S)) as database, database:
                # A frame that a power cut tears fails its hash, and is decoded again.
                database.execute("PRAGMA synchronous=OFF")
                database.execute(_TABLE)
                yield database
        except (sqlite3.Error, OSError) as error:
            raise StorageError(
                f"the cache {self.folder / _FILE} cannot be used: {error}. Delete it, or name another folder."
            ) from error

    def _stored(
        self, stream_id: str, frames: set[int], shape: tuple[int, ...]
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        query = "SELECT frame, type, hash, content FROM frames WHERE stream = ? AND frame = ?"
        with self._database() as database:
            rows = [row for frame in frames for row in database.execute(query, (stream_id, frame))]
        for frame, dtype, wanted, content in rows:
            if xxhash.xxh3_64_hexdigest(content) == wanted:
                decode_frame(content, None, picture := np.empty(shape, dtype))
                yield frame, picture

    def _add(self, stream_id: str, pictures: Mapping[int, NDArray[Any]]) -> None:
        """Nothing is evicted: in a shuffled epoch no frame is likelier to come than those that are here."""
        rows = [
            (stream_id, frame, picture.dtype.name, xxhash.xxh3_64_hexdigest(content), content)
            for frame, picture in pictures.items()
            for content in [encode_frame(picture, None)]
        ]
        added_bytes = sum(len(row[-1]) + _ROW_OVERHEAD_BYTES for row in rows)
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            self.is_full = (self.folder / _FILE).stat().st_size + added_bytes > self.most_bytes
            if not self.is_full:
                database.executemany("REPLACE INTO frames VALUES (?, ?, ?, ?, ?)", rows)
        if self.is_full:
            warnings.warn(
                f"{self.folder} is full, so other frames are decoded each time. Raise cache_gb.", stacklevel=2
            )
