"""The folder of one exported sample or clip, in which only what is out of date is written again."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from wildworld_assets.engine.output import Output
from wildworld_assets.errors import ForeignFileError
from wildworld_assets.hashing import digest
from wildworld_assets.storage import Store, remove
from wildworld_assets.tables.training import RELEASE_SAMPLES, TRAINING_CLIPS

INDEX_FILE = "index.json"
RECEIPT_FILE = "receipt.json"
Metadata = dict[str, Any]


def has_receipt(out: Output, folder: str) -> bool:
    """Whether an export of ours wrote `folder`."""
    return _read_receipt(out, folder) is not None


def _read_receipt(out: Output, folder: str) -> Metadata | None:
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
    """Its receipt names each file before that is written, and says afterwards what it was made from.

    A file that has changed since then is made again, unless `spares_edits`: only an export that the user asked
    for may write over it.
    """

    def __init__(self, out: Output, folder: str, *, spares_edits: bool = False) -> None:
        self._out, self._folder, self._spares_edits = out, folder, spares_edits
        self._sizes = {name: info.size_bytes for name, info in out.store.files(folder).items()}
        self._entries: dict[str, Metadata] = self._own_files() if self._sizes else {}
        self._now: dict[str, Metadata] = {}

    def _own_files(self) -> dict[str, Metadata]:
        if receipt := _read_receipt(self._out, self._folder):
            return dict(receipt["files"])
        listed = _sizes_in_table(self._out, self._folder)
        if RECEIPT_FILE in self._sizes and not listed:
            raise ForeignFileError(self._out.store.uri(f"{self._folder}/{RECEIPT_FILE}"))
        return {name: {} for name, size_bytes in listed.items() if self._sizes.get(name) == size_bytes}

    def _save(self, entries: dict[str, Metadata]) -> None:
        self._entries = entries
        receipt = {"folder": self._folder, "files": entries}
        self._out.write_document(f"{self._folder}/{RECEIPT_FILE}", receipt, indent=False)

    @property
    def files(self) -> dict[str, Metadata]:
        """The receipt's entry of each file that is there. It is empty if the writing was interrupted."""
        return {name: entry for name, entry in (self._entries | self._now).items() if name in self._sizes}

    def _entry(self, name: str) -> Metadata:
        return self._now.get(name) or self._entries.get(name, {})

    def is_edited(self, name: str) -> bool:
        """Whether the file's size is no longer the one that was written."""
        return name in self._sizes and self._entry(name).get("bytes") not in (None, self._sizes[name])

    def holds(self, name: str, made_from: object) -> bool:
        """Whether the file is there and up to date. `made_from` is its cache key, any JSON value."""
        is_there = name in self._sizes and (self._spares_edits or not self.is_edited(name))
        return is_there and self._entry(name).get("made_from") == digest(made_from)

    def make(self, name: str, made_from: object, write: Callable[[Path], Metadata | None]) -> Metadata:
        """Calls `write` with a scratch path, unless the file is up to date for the cache key `made_from`.

        Gives the metadata that `write` gave, now or when it last ran.
        """
        if self.holds(name, made_from):
            return self.keep(name)
        if self._spares_edits and self.is_edited(name):
            return self.spare(name)
        entry = {"made_from": digest(made_from), **self._write(name, write)}
        self._now[name], self._sizes[name] = entry, entry["bytes"]
        return dict(entry["facts"])

    def keep(self, name: str) -> Metadata:
        """Leaves a file as it is, whatever it was made from."""
        self._now[name] = self._entry(name)
        return dict(self._now[name]["facts"])

    def spare(self, name: str) -> Metadata:
        """Keeps an edited file that is out of date, and tells the user."""
        store = self._out.store
        store.guard.spared[store.uri(f"{self._folder}/{name}")] = "it has changed since it was written"
        return self.keep(name)

    def take(self, other: "ExportFolder", name: str, new_name: str) -> None:
        """Moves a file of another folder here."""
        entry = other.files[name]
        self._claim(new_name)
        self._out.store.move(f"{other._folder}/{name}", f"{self._folder}/{new_name}")
        self._sizes[new_name] = other._sizes.pop(name)
        other._now.pop(name, None)
        self._save(self._entries | {new_name: entry})

    def withdraw(self, *names: str, why: str = "") -> None:
        """Removes files of ours, in this order."""
        entries = self.files
        listed = {f"{self._folder}/{name}": entries[name].get("bytes") for name in names if name in entries}
        for key in remove(self._out.store, listed, why=why):
            name = key.removeprefix(f"{self._folder}/")
            del self._sizes[name]
            self._now.pop(name, None)

    def drop_if_empty(self, why: str = "") -> None:
        if self._entries and not self.files:
            remove(self._out.store, [f"{self._folder}/{RECEIPT_FILE}"], why=why)
            self._out.store.drop_if_empty(self._folder)
            self._entries = {}

    def put(self, name: str, content: bytes) -> None:
        """Writes `content` to the file, unless it holds that already."""

        def write(path: Path) -> None:
            path.write_bytes(content)

        self.make(name, hashlib.sha256(content).hexdigest(), write)

    def save(self) -> None:
        """For a change to some files alone. Unlike `finish`, it leaves the others."""
        self._save(self._entries | self._now)

    def _claim(self, name: str) -> None:
        if name in self._sizes and name not in self._entries:
            raise ForeignFileError(self._out.store.uri(f"{self._folder}/{name}"))
        self._now.pop(name, None)
        self._save(self._entries | self._now | {name: {}})

    def _write(self, name: str, write: Callable[[Path], Metadata | None]) -> Metadata:
        self._claim(name)
        with self._out.store.writing(f"{self._folder}/{name}") as path:
            # Writers pick the format by the suffix, which a store's scratch file need not have.
            named = path.with_suffix(PurePosixPath(name).suffix)
            metadata = write(named)
            named.replace(path)
            with path.open("rb") as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
            return {"bytes": path.stat().st_size, "sha256": checksum, "facts": metadata or {}}

    def finish(
        self,
        own_names: Iterable[str] | None = None,
        why: str = "their sample no longer has what they were made from",
    ) -> Metadata:
        """Removes the files, or those of `own_names`, that were made before and not now. Gives its row."""
        outdated = (
            set(self._entries if own_names is None else own_names) & self._entries.keys() - self._now.keys()
        )
        listed = {f"{self._folder}/{name}": self._entries[name].get("bytes") for name in outdated}
        remove(self._out.store, listed, why=why)
        if not self._now:
            self._sizes = {}
            self.drop_if_empty(why)
        elif self._now != self._entries:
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
