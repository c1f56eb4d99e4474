"""The folder of one exported sample or clip, in which only what is out of date is written again."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from wildworld_assets.errors import WildWorldError
from wildworld_assets.hashing import digest
from wildworld_assets.output.export_tables import RELEASE_SAMPLES, TRAINING_CLIPS
from wildworld_assets.output.folder import Output
from wildworld_assets.storage import Store, remove

RECEIPT_FILE = "receipt.json"
Facts = dict[str, Any]


class ForeignFileError(WildWorldError):
    def __init__(self, uri: str) -> None:
        super().__init__(f"{uri} is in the way, and no receipt says that it is ours. Move it, and run again.")


def _read_receipt(out: Output, folder: str) -> Facts | None:
    """None also for one that was copied here from another folder."""
    receipt = out.read_document(f"{folder}/{RECEIPT_FILE}") or {}
    return receipt if "files" in receipt and receipt.get("folder", folder) == folder else None


def _sizes_in_table(out: Output, folder: str) -> dict[str, int]:
    """What its session's table, current or retired, lists in a folder."""
    *above, name = folder.split("/")
    table, session = (TRAINING_CLIPS, above[-1]) if above[1:] else (RELEASE_SAMPLES, name.rpartition("-")[0])
    for open_table in (out.parquet, out.retired_parquet):
        with suppress(FileNotFoundError, pa.ArrowException), open_table(table, session) as parquet:
            for row in parquet.read(["folder", "files"]).to_pylist():
                if row["folder"] == folder:
                    return {file["name"]: file["bytes"] for file in row["files"]}
    return {}


class ExportFolder:
    """Its receipt names each file before that is written, and says afterwards what it was made from."""

    def __init__(self, out: Output, folder: str) -> None:
        self._out, self._folder = out, folder
        self._sizes = {name: info.size_bytes for name, info in out.store.files(folder).items()}
        self._entries: dict[str, Facts] = self._own_files() if self._sizes else {}
        self._now: dict[str, Facts] = {}

    def _own_files(self) -> dict[str, Facts]:
        if receipt := _read_receipt(self._out, self._folder):
            return dict(receipt["files"])
        listed = _sizes_in_table(self._out, self._folder)
        if RECEIPT_FILE in self._sizes and not listed:
            raise ForeignFileError(self._out.store.uri(f"{self._folder}/{RECEIPT_FILE}"))
        return {name: {} for name, size_bytes in listed.items() if self._sizes.get(name) == size_bytes}

    def _save(self, entries: dict[str, Facts]) -> None:
        self._entries = entries
        receipt = {"folder": self._folder, "files": entries}
        self._out.write_document(f"{self._folder}/{RECEIPT_FILE}", receipt, indent=False)

    def make(self, name: str, made_from: object, write: Callable[[Path], Facts | None]) -> Facts:
        """Gives what `write` said of the file, now or when it last ran."""
        entry = self._entries.get(name, {})
        if entry.get("made_from") != digest(made_from) or entry["bytes"] != self._sizes.get(name):
            entry = {"made_from": digest(made_from), **self._write(name, write)}
        self._now[name] = entry
        return dict(entry["facts"])

    def withdraw(self, name: str) -> None:
        """Removes a file of ours that is about to be made again."""
        if name in self._entries and remove(
            self._out.store, {f"{self._folder}/{name}": self._entries[name].get("bytes")}
        ):
            del self._sizes[name]

    def put(self, name: str, content: bytes) -> None:
        def write(path: Path) -> None:
            path.write_bytes(content)

        self.make(name, hashlib.sha256(content).hexdigest(), write)

    def _write(self, name: str, write: Callable[[Path], Facts | None]) -> Facts:
        if name in self._sizes and name not in self._entries:
            raise ForeignFileError(self._out.store.uri(f"{self._folder}/{name}"))
        self._save(self._entries | self._now | {name: {}})
        with self._out.store.writing(f"{self._folder}/{name}") as path:
            # Writers pick the format by the suffix, which a store's scratch file need not have.
            named = path.with_suffix(PurePosixPath(name).suffix)
            facts = write(named)
            named.replace(path)
            with path.open("rb") as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
            return {"bytes": path.stat().st_size, "sha256": checksum, "facts": facts or {}}

    def finish(
        self,
        own_names: Iterable[str] | None = None,
        why: str = "their sample no longer has what they were made from",
    ) -> Facts:
        """Removes the files, or those of `own_names`, that were made before and not now. Gives its row."""
        outdated = (
            set(self._entries if own_names is None else own_names) & self._entries.keys() - self._now.keys()
        )
        listed = {f"{self._folder}/{name}": self._entries[name].get("bytes") for name in outdated}
        remove(self._out.store, listed, why=why)
        if self._now != self._entries:
            self._save(self._now)
        files = [{"name": name, "bytes": e["bytes"], "sha256": e["sha256"]} for name, e in self._now.items()]
        return {"folder": self._folder, "files": files}


def remove_export(
    store: Store, folder: str, own_names: Iterable[str], why: str = "their sample has left the dataset"
) -> None:
    """Removes those of `own_names` that the folder's receipt or table lists. Whatever else is there stays."""
    out = Output(store)
    receipt, listed = _read_receipt(out, folder), dict[str, int | None]()
    # A receipt that does not name its folder could be a user's copy, unless the table bears it out.
    if not (receipt and "folder" in receipt):
        listed |= _sizes_in_table(out, folder)
        receipt = receipt if listed else None
    if receipt:
        listed = {name: entry.get("bytes") for name, entry in receipt["files"].items()} | {RECEIPT_FILE: None}
    names = {*own_names, RECEIPT_FILE}
    remove(store, {f"{folder}/{name}": size for name, size in listed.items() if name in names}, why=why)


def subfolders(store: Store, folder: str) -> set[str]:
    """The keys of the folders under `folder` that hold a file."""
    return {f"{folder}/{key.rpartition('/')[0]}" for key in store.files(folder) if "/" in key}
