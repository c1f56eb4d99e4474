"""Reading a frozen version: its own tables, and captures that are checked to be the ones it was made from."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import version as package_version
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from wildworld_assets.config.thresholds import NO_PICTURE_RULES, Thresholds, resolve_thresholds
from wildworld_assets.engine.output import Output
from wildworld_assets.engine.receipts import RECEIPT_KEY
from wildworld_assets.engine.remembered import needed_plugins, read_last_run
from wildworld_assets.errors import CaptureError, StorageError, UsageError
from wildworld_assets.plugins import loaded
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.released.layout import ReleasedSpec
from wildworld_assets.sources.scan import has_pictures, stamp_of
from wildworld_assets.storage import FileInfo, Listing, Store, open_store
from wildworld_assets.tables import curation as tables
from wildworld_assets.tables.catalog import MEASUREMENTS
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import (
    FRAME_CONTENTS,
    SAMPLE_CAPTIONS,
    SAMPLE_CONTENTS,
    SEGMENT_CAPTIONS,
    TRAINING_COPY,
)
from wildworld_assets.wording import did_you_mean, some_of

Json = dict[str, Any]
VERSIONS, MANIFEST_FILE = "versions", "version.json"
SHARED_TABLES, SHARED_VIDEOS = f"{VERSIONS}/_tables", f"{VERSIONS}/_videos"
_NOT_FROZEN = (tables.FRAME_CHANGES, tables.SHARED_FOOTAGE, tables.FRAME_EMBEDDINGS, TRAINING_COPY)
FROZEN_TABLES = (
    *(table for table in MEASUREMENTS if table not in _NOT_FROZEN),
    *(tables.ALIGNED_SAMPLES, tables.FILTERED_SAMPLES),
    *(SAMPLE_CONTENTS, FRAME_CONTENTS, SEGMENT_CAPTIONS, SAMPLE_CAPTIONS),
)


def manifest_key(name: str) -> str:
    """The key of a version's manifest. Raises UsageError if `name` cannot name a version."""
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", name):
        raise UsageError(
            f"{name!r} cannot name a version. "
            "Use up to 64 letters, digits, dots and dashes, with a letter or digit first."
        )
    return f"{VERSIONS}/{name}/{MANIFEST_FILE}"


def shared_key(table_name: str, data_version: str) -> str:
    """By its content, so that versions share what they have in common."""
    return f"{SHARED_TABLES}/{table_name}/{data_version}.parquet"


def shared_video_key(key: str) -> str:
    """Of a video that was encoded into the output. Its name is a hash of its content."""
    return f"{SHARED_VIDEOS}/{posixpath.basename(key)}"


def version_names(out: Output) -> list[str]:
    """The names of the versions that are frozen in `out`."""
    names = open_store(out.store.uri(VERSIONS)).names()
    return [name for name in names if out.store.info(f"{VERSIONS}/{name}/{MANIFEST_FILE}")]


def settings_of(out: Output, thresholds: Thresholds) -> Json:
    """What the dataset is made with. A plug-in's version is known if it is loaded."""
    versions = {plugin.key: str(plugin.version) for plugin in loaded().plugins}
    return {
        "code_version": package_version("wildworld-assets"),
        "thresholds": thresholds.model_dump(mode="json"),
        "plugins": {
            f"{need['kind']} {need['name']}": versions.get(key, "not loaded")
            for key, need in needed_plugins(out).items()
        },
    }


@dataclass
class FrozenCapture(Capture):
    """Has the version's description, and refuses a video with other pictures."""

    version: str = ""
    files: dict[str, Json] = field(default_factory=dict)

    def _key(self, file: str) -> str:
        known = self.files[file]
        key = posixpath.join(str(self.folder), known["name"])
        if (found := self.store.info(key)) is None:
            raise CaptureError(
                f"{self.store.uri(key)} has gone, and version {self.version} needs it for {self.name}. Put it back, or "
                "say where the captures are: open_dataset(out, captures=...)."
            )
        if stamp_of(found) != known["stamp"] and not self._has_its_pictures(key, found, known):
            raise CaptureError(
                f"{self.store.uri(key)} has changed since version {self.version} took it for {self.name}. "
                "Put the original back."
            )
        return key

    def _has_its_pictures(self, key: str, found: FileInfo, known: Json) -> bool:
        span = tuple(known["span_s"]) if "span_s" in known else None
        # A shared video grows as episodes are added, and the span's own hash tells all.
        return bool(span or found.size_bytes == known["bytes"]) and has_pictures(
            self.store.uri(key),
            found,
            partial(self.store.open if span else self.store.local_file, key),
            wanted_hash=known["hash"],
            changes_size=known["changes_size"],
            span=span,
        )

    def info(self, file: str) -> FileInfo:
        # A file with no hash, such as the clock, is never read again.
        if "hash" in (known := self.files[file]):
            self._key(file)
        return FileInfo(known["bytes"], known["hash" if "hash" in known else "stamp"], 0)


class FrozenOutput(Output):
    """Reads as the output did when it was frozen. Anything written goes into the version's own folder."""

    def __init__(self, live: Output, manifest: Json) -> None:
        super().__init__(open_store(live.store.uri(f"{VERSIONS}/{manifest['name']}")))
        self.store.guard = live.store.guard
        self.manifest, self.live = manifest, Output(live.store)
        self.name, self.captures = str(manifest["name"]), str(manifest["captures"])

    @cached_property
    def thresholds(self) -> Thresholds:
        """With every session pinned to the split that it had."""
        values = self.manifest["thresholds"]
        splits = {name: session["split"] for name, session in self.manifest["sessions"].items()}
        return resolve_thresholds(
            values
            | {"bench": values["bench"] | {"pinned_splits": splits}}
            # A version from before these rules was made without them.
            | {"filters": NO_PICTURE_RULES | values["filters"]}
        )

    def _files(self, folder: str) -> Listing:
        if folder not in (table.name for table in FROZEN_TABLES):
            return super()._files(folder)
        versions = {
            name: session["tables"].get(folder) for name, session in self.manifest["sessions"].items()
        }
        return {f"{name}.parquet": FileInfo(0, version, 0) for name, version in versions.items() if version}

    @contextmanager
    def parquet(self, table: Table, session: str) -> Iterator[pq.ParquetFile]:
        if table not in FROZEN_TABLES:
            with super().parquet(table, session) as own:
                yield own
            return
        if not (version := self.manifest["sessions"].get(session, {}).get("tables", {}).get(table.name)):
            raise FileNotFoundError(f"version {self.name} has no {table.key(session)}")
        key = shared_key(table.name, version)
        try:
            with self.live.store.open(key) as file:
                parquet = pq.ParquetFile(file)
                if version.encode() not in (parquet.metadata.metadata or {}).get(RECEIPT_KEY, b""):
                    raise FileNotFoundError(key)
                yield parquet
        except (FileNotFoundError, pa.ArrowException) as error:
            raise StorageError(
                f"{self.live.store.uri(key)}, a table of version {self.name}, is missing or damaged. "
                "Restore it from a copy."
            ) from error

    def encoded_video(self, key: str) -> AbstractContextManager[BinaryIO]:  # type: ignore[override]
        if not self.live.store.info(shared := shared_video_key(key)):
            raise StorageError(
                f"{self.live.store.uri(shared)}, a video of version {self.name}, is missing. Restore it from a copy."
            )
        return self.live.store.open(shared)

    def description(self, session: str) -> SessionSpec:
        described = self.manifest["descriptions"][self.manifest["sessions"][session]["description"]]
        return (ReleasedSpec if "skeleton_file" in described else SessionSpec).model_validate(described)

    def capture(self, session: str, root: Store) -> FrozenCapture:
        """In `root` or, if it is not there, where the last run found its captures."""
        entry, spec = self.manifest["sessions"][session], self.description(session)
        key = posixpath.join(entry["folder"], entry["files"][spec.rgb.file]["name"])
        if not root.info(key) and (last_run := read_last_run(self.live)):
            root = moved if (moved := open_store(last_run.captures)).info(key) else root
        capture = FrozenCapture(root, session, {}, entry["folder"], self.name, entry["files"])
        vars(capture)["spec"] = spec
        return capture


def open_version(out: Output, name: str) -> FrozenOutput:
    """The version `name`, as an output to read. Raises if there is none, or it is damaged."""
    if manifest := out.read_document(manifest_key(name)):
        return FrozenOutput(out, manifest | {"name": name})
    if name in (names := version_names(out)):
        raise StorageError(f"{out.store.uri(manifest_key(name))} is damaged. Restore it from a copy.")
    remedy = f"It has {some_of(names, 20)}." if names else "Make one with `wildworld freeze NAME`."
    raise UsageError(f"{out.store.uri()} has no version {name}{did_you_mean(name, names)}. {remedy}")
