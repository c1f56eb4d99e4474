"""All of an output's receipts at once, for planning over thousands of sessions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import product
from typing import Any

from wildworld_assets.errors import StorageError
from wildworld_assets.output.folder import FAILURES, Output
from wildworld_assets.output.receipts import Failure, Receipt
from wildworld_assets.output.schema import Table
from wildworld_assets.storage import Listing, Store

_INDEX_KEY = ".wildworld/receipts.json"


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
            return Receipt(**fields)
        if receipt := super().receipt(table, session):
            self._index[table.key(session)] = (file.version, asdict(receipt))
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
