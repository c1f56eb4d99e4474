"""Reading and writing the contents of OUT."""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from itertools import product
from typing import Any, BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from wildworld_assets.engine.migrations import with_newer_columns
from wildworld_assets.engine.receipts import Failure, Fingerprint, Receipt, TableWriter
from wildworld_assets.errors import StorageError
from wildworld_assets.storage import Listing, Store, remove
from wildworld_assets.storage.documents import decode_document, encode_document
from wildworld_assets.tables.catalog import EXPORTS, JUDGEMENTS, MEASUREMENTS
from wildworld_assets.tables.schema import Table

FAILURES, RETIRED, ENCODED_VIDEOS = "failures", "retired", "encoded_videos"
OWN_FOLDERS = {table.name for table in (*MEASUREMENTS, *JUDGEMENTS)}
MODEL_FOLDERS = CHECKPOINTS, GENERATED, LATENTS = "checkpoints", "generated", "latents"
_GROUPS_PER_PIECE = 4
_MAX_OWN_DOCUMENT_BYTES = 2**30
_INDEX_KEY = ".wildworld/receipts.json"


OWN_FOLDERS |= {
    FAILURES,
    RETIRED,
    ENCODED_VIDEOS,
    "statistics",
    "bench_manifest",
    "duplicates",
    "model_cache",
    "versions",
    ".wildworld",
}
"""What every run may write to."""


class Output:
    def __init__(self, store: Store) -> None:
        self.store = store

    def sessions(self, table: Table) -> list[str]:
        """The sessions that have this table. A file named after no measured session is somebody else's."""
        found = self._stems(table.name, ".parquet")
        strangers = set(found)
        for measurement in MEASUREMENTS:
            if strangers and measurement is not table:
                strangers -= set(self._stems(measurement.name, ".parquet"))
        return [session for session in found if session not in strangers]

    def _files(self, folder: str) -> Listing:
        return self.store.files(folder)

    def _stems(self, folder: str, suffix: str) -> list[str]:
        keys = self._files(folder)
        return sorted(
            k.removesuffix(suffix) for k in keys if k.endswith(suffix) and k[0] != "." and "/" not in k
        )

    @contextmanager
    def parquet(self, table: Table, session: str) -> Iterator[pq.ParquetFile]:
        with self.store.open(table.key(session)) as file:
            yield pq.ParquetFile(file)

    @contextmanager
    def encoded_video(self, key: str) -> Iterator[BinaryIO]:
        """The video that a scan made of a session's pictures."""
        with ExitStack() as stack:
            try:
                file = stack.enter_context(self.store.open(key))
            except FileNotFoundError as error:
                raise StorageError(f"{self.store.uri(key)} has gone. Run `wildworld run` again.") from error
            yield file

    def read(self, table: Table, session: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """A session's table. A column may be one field of a list, such as `npcs.list.element.hp`."""
        with self.parquet(table, session) as parquet:
            rows = pl.DataFrame(parquet.read(columns, use_threads=False))
            stored = parquet.schema_arrow.names
        return with_newer_columns(rows, table, columns or list(table.columns), stored)

    def read_pieces(self, table: Table, session: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The same, a few row groups at a time."""
        with self.parquet(table, session) as parquet:
            groups = range(parquet.num_row_groups)
            for first in groups[::_GROUPS_PER_PIECE]:
                some = groups[first : first + _GROUPS_PER_PIECE]
                yield pl.DataFrame(parquet.read_row_groups(some, columns, use_threads=False))

    def receipt(self, table: Table, session: str) -> Receipt | None:
        """None if the table is missing or damaged: either way it has to be made."""
        try:
            with self.parquet(table, session) as parquet:
                return Receipt.in_footer(parquet, self.store.uri(table.key(session)))
        except (OSError, KeyError, ValueError, TypeError, pa.ArrowException):
            return None

    @contextmanager
    def writer(self, table: Table, session: str, fingerprint: Fingerprint) -> Iterator[TableWriter]:
        """The table appears, whole, when the block ends without an error."""
        with (
            self.store.writing(table.key(session)) as path,
            path.open("wb") as file,
            closing(TableWriter(table, session, file)) as writer,
        ):
            yield writer
            writer.finish(fingerprint)

    def read_document(self, key: str) -> dict[str, Any] | None:
        """A JSON file with a format number; None if it is missing or damaged."""
        try:
            with self.store.open(key) as file:
                if file.seek(0, io.SEEK_END) > _MAX_OWN_DOCUMENT_BYTES:
                    return None
                file.seek(0)
                return decode_document(file.read(), self.store.uri(key))
        except (FileNotFoundError, ValueError):
            return None

    def write_document(self, key: str, content: dict[str, Any], *, indent: bool = True) -> None:
        self.store.write(key, encode_document(content, indent=indent))

    def failed_sessions(self) -> list[str]:
        return [session for session in self._stems(FAILURES, ".json") if self.failure(session)]

    def failure(self, session: str) -> Failure | None:
        document = self.read_document(f"{FAILURES}/{session}.json") or {}
        return Failure(**document) if document.keys() == {"stage", "fingerprint", "message"} else None

    def record_failure(self, session: str, failure: Failure) -> None:
        self.write_document(f"{FAILURES}/{session}.json", asdict(failure))

    def clear_failure(self, session: str) -> None:
        if self.failure(session):
            remove(self.store, [f"{FAILURES}/{session}.json"])

    def retire(self, session: str, *, keep_exports: bool = False) -> None:
        """Take a session out of the dataset. Its measurements stay, so its return costs no decoding."""
        # Last made first, so that an interruption never leaves a table without those it was made from.
        for table in reversed(JUDGEMENTS):
            if not (keep_exports and table in EXPORTS):
                with suppress(FileNotFoundError):
                    self.store.move(table.key(session), f"{RETIRED}/{table.key(session)}")

    @contextmanager
    def retired_parquet(self, table: Table, session: str) -> Iterator[pq.ParquetFile]:
        with self.store.open(f"{RETIRED}/{table.key(session)}") as file:
            yield pq.ParquetFile(file)


class OutputSnapshot(Output):
    """Lists each folder once, and opens only the files that changed since the index was saved.

    The index is a cache. Each entry counts only while its file has the version that it was read from.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._listings: dict[str, Listing] = {}
        self._index: dict[str, Any] = (self.read_document(_INDEX_KEY) or {}).get("receipts", {})
        self._index_changed = False

    def _files(self, folder: str) -> Listing:
        if folder not in self._listings:
            self._listings[folder] = listing = super()._files(folder)
            # A receipt may name keys that the player typed, and must not outlast its table.
            for key in [key for key in self._index if key.startswith(f"{folder}/")]:
                if key.removeprefix(f"{folder}/") not in listing:
                    del self._index[key]
                    self._index_changed = True
        return self._listings[folder]

    def receipt(self, table: Table, session: str) -> Receipt | None:
        if (file := self._files(table.name).get(f"{session}.parquet")) is None:
            return None
        version, fields = self._index.get(table.key(session), (None, None))
        if version == file.version:
            return Receipt.from_document(fields)
        if receipt := super().receipt(table, session):
            self._index[table.key(session)] = (file.version, receipt.as_document())
            self._index_changed = True
        return receipt

    def failure(self, session: str) -> Failure | None:
        return super().failure(session) if f"{session}.json" in self._files(FAILURES) else None

    def index(self, sessions: Sequence[str], tables: Sequence[Table]) -> None:
        for table, session in product(tables, sessions):
            self.receipt(table, session)
        self.save_index()

    def save_index(self) -> None:
        if self._index_changed:
            with suppress(StorageError):
                self.write_document(_INDEX_KEY, {"receipts": self._index}, indent=False)
            self._index_changed = False
