"""What a table says about its own making, and writing a table with that receipt in its footer."""

import io
from dataclasses import asdict, dataclass, field
from typing import Any, BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from wildworld_assets.hashing import digest
from wildworld_assets.storage.documents import decode_document, encode_document
from wildworld_assets.tables.schema import Table

Fingerprint = dict[str, str]
"""A hash of each input, by name, so that a change can be named as well as noticed."""
RECEIPT_KEY = b"wildworld"
# As it is stored.
_METADATA_KEY = "facts"


@dataclass(frozen=True)
class Receipt:
    """Kept in the Parquet footer of its table, so the two are written as one."""

    fingerprint: Fingerprint
    data_version: str
    """A hash of the rows and metadata: an unchanged result keeps it, and nothing downstream runs."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Figures about the whole table, for later stages and the UI."""
    warnings: list[str] = field(default_factory=list)
    complete: bool = True
    """False if part of the work failed and the next run should try it again."""

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "Receipt":
        """Raises KeyError or TypeError for a damaged one."""
        fields = dict(document)
        return cls(metadata=fields.pop(_METADATA_KEY, {}), **fields)

    @classmethod
    def in_footer(cls, parquet: pq.ParquetFile, source: str) -> "Receipt":
        """Raises KeyError, TypeError or ValueError if it has none. `source` names the file in an error."""
        return cls.from_document(decode_document((parquet.metadata.metadata or {})[RECEIPT_KEY], source))

    def as_document(self) -> dict[str, Any]:
        return {_METADATA_KEY if name == "metadata" else name: value for name, value in asdict(self).items()}


@dataclass(frozen=True)
class Failure:
    """Why a session stopped. With a fingerprint, it stands until that changes."""

    stage: str
    fingerprint: Fingerprint | None
    message: str


class _HashingFile(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.hash = xxhash.xxh3_64()

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.hash.update(content)
        return self._file.write(content)


class TableWriter:
    """Each `append` is a row group. Set `metadata`, `warnings` and `complete` at any time before the end."""

    def __init__(self, table: Table, session: str, file: BinaryIO) -> None:
        self.metadata: dict[str, Any] = {}
        self.warnings: list[str] = []
        self.complete = True
        self.receipt: Receipt | None = None
        self._table, self._session = table, session
        self._file = _HashingFile(file)
        self._parquet = pq.ParquetWriter(
            self._file,
            table.arrow_schema,
            compression="zstd",
            # Looking for repeats and extremes among millions of joint coordinates costs more than it saves.
            use_dictionary=False,
            write_statistics=[name for name, dtype in table.schema.items() if not dtype.is_nested()],
        )

    def append(self, rows: pl.DataFrame | pa.Table) -> None:
        if isinstance(rows, pl.DataFrame):
            rows = (
                rows.select(*self._table.own_columns).rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
            )
        if rows.num_rows:
            rows = rows.select(list(self._table.own_columns))
            rows = rows.add_column(0, "session", pa.repeat(self._session, rows.num_rows))
            self._parquet.write_table(rows.cast(self._table.arrow_schema))

    def finish(self, fingerprint: Fingerprint) -> None:
        data_version = digest([self._file.hash.hexdigest(), self.metadata])
        self.receipt = Receipt(fingerprint, data_version, self.metadata, self.warnings, self.complete)
        self._parquet.add_key_value_metadata({RECEIPT_KEY: encode_document(self.receipt.as_document())})

    def close(self) -> None:
        self._parquet.close()
