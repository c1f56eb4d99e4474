"""What WebDataset's, LeRobot's and plug-ins' exports share: choosing the samples, and publishing the files."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from wildworld_assets.curation.splits import splits_of
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.loader import Dataset, dataset_of
from wildworld_assets.dataset.windows import Windows
from wildworld_assets.engine.dataset_stage import data_versions
from wildworld_assets.engine.output import MODEL_FOLDERS, OWN_FOLDERS, Output
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import ForeignFileError, UsageError, WildWorldError
from wildworld_assets.exports.contents import Contents, Options
from wildworld_assets.exports.export_folder import INDEX_FILE, ExportFolder
from wildworld_assets.hashing import digest
from wildworld_assets.plugins import KEY_PREFIX, Exporter
from wildworld_assets.storage import remove
from wildworld_assets.storage.documents import encode_document
from wildworld_assets.storage.local import scratch_folder, scratch_home
from wildworld_assets.tables.curation import ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import (
    FRAME_CONTENTS,
    SAMPLE_CAPTIONS,
    SAMPLE_CONTENTS,
    SEGMENT_CAPTIONS,
    TRAINING_CLIPS,
)
from wildworld_assets.wording import counted

WEBDATASET, LEROBOT, LEROBOT_TEST = "webdataset", "lerobot", "lerobot_test"
CONTENTS_FILE = "contents.json"
_SOURCES = (
    QR_TIMESTAMPS,
    ENGINE_STATES,
    ALIGNED_SAMPLES,
    SAMPLE_CONTENTS,
    FRAME_CONTENTS,
    SEGMENT_CAPTIONS,
    SAMPLE_CAPTIONS,
)
_TAKEN_NAMES = {*OWN_FOLDERS, *MODEL_FOLDERS, "release", "clips", WEBDATASET, LEROBOT, LEROBOT_TEST}


class NothingToExportError(UsageError):
    pass


def session_versions(project: Project, split: str | None = None) -> dict[str, str]:
    """A hash of each session's split, or of the one given, and of all that is exported from it."""
    versions = [data_versions(project, table) for table in _SOURCES]
    return {
        session: digest(
            [split or splits_of(project).of(session), *(found.get(session) for found in versions)]
        )
        for session in project.out.sessions(SAMPLE_CONTENTS)
    }


def stored_contents(out: Output, name: str) -> dict[str, Any]:
    """The fields of a `Contents`, with whatever else the export keeps beside them. Empty if there are none."""
    return out.read_document(f"{name}/{CONTENTS_FILE}") or {}


def put_contents(folder: ExportFolder, contents: Contents, **others: Any) -> None:
    """Writes contents.json to `folder`, with `others` as further fields."""
    folder.put(CONTENTS_FILE, encode_document(contents.model_dump() | others))


@dataclass(frozen=True)
class Job:
    """One export of a dataset, into the version's own folder if the dataset is frozen."""

    project: Project
    name: str
    options: Options

    @property
    def where(self) -> str | None:
        return self.options.where

    @property
    def out(self) -> Output:
        return self.project.out

    @cached_property
    def dataset(self) -> Dataset:
        return dataset_of(self.out, self.project.captures, self.project.thresholds)

    @cached_property
    def versions(self) -> dict[str, str]:
        return session_versions(self.project)

    def _nothing_chosen(self, among: str) -> UsageError:
        return UsageError(f"none of the {among} meets --where {self.where!r}. Nothing was exported.")

    def samples(self) -> Dataset:
        """Those that meet the condition."""
        if self.where is None:
            return self.dataset
        if not len(chosen := self.dataset.where(self.where)):
            raise self._nothing_chosen(counted(len(self.dataset), "kept sample"))
        return chosen

    def clips(self) -> Windows:
        """Those of the training split that meet the condition."""
        shape = self.project.thresholds.clips
        windows = self.dataset.windows(
            **shape.model_dump(include={"frames", "fps", "stride"}),
            size=(shape.height, shape.width),
            split="train",
            depth=False,
            threads=self.project.jobs,
        )
        if self.where is None:
            return windows
        if not len(chosen := windows.filter(self.where)):
            raise self._nothing_chosen(counted(len(windows), "training clip"))
        return chosen

    def select(self, table: Table) -> None:
        """Makes the condition that of the stage which exports this table, a session at a time."""
        if self.where is not None:
            rows = self.clips().table if table is TRAINING_CLIPS else self.samples().samples
            chosen = dict(rows.group_by("session").agg("first_tick").rows())
            self.project.command.export_selection |= {
                table.key(session): set(chosen.get(session, ()))
                for session in self.out.sessions(SAMPLE_CONTENTS)
            }

    def contents(self, sample_ids: set[str]) -> Contents:
        rows = self.dataset.samples.select("sample_id", "session", "first_tick", "last_tick").iter_rows()
        contents = Contents.of(self.project, (row[1:] for row in rows if row[0] in sample_ids))
        contents.options = self.options
        return contents

    def expect(self, frames: int) -> None:
        self.project.observer.frames_expected(self.name, frames)

    def advance(self, frames: int) -> None:
        self.project.observer.frames_done(self.name, frames)

    def footage(self, session: str) -> SessionFootage:
        footage = self.dataset.footage(session)
        footage.threads = self.project.jobs
        return footage

    def index(self, sessions: set[str], totals: dict[str, Any]) -> bytes:
        """The bytes of index.json, for an export of these sessions."""
        fingerprint = {session: self.versions[session] for session in sorted(sessions)}
        return encode_document({"fingerprint": fingerprint, "totals": totals}, indent=True)


def is_free_name(name: str) -> bool:
    """Whether a plug-in's exporter may take `name` as its folder."""
    return name.isidentifier() and name not in _TAKEN_NAMES and not name.startswith("bench_")


def published_index(out: Output, name: str) -> dict[str, Any] | None:
    """None unless a plug-in's exporter wrote that folder, under that name. The plug-in need not be loaded."""
    with suppress(WildWorldError):
        index = out.read_document(f"{name}/{INDEX_FILE}") or {}
        key = f"{KEY_PREFIX}{Exporter.kind}.{name}"
        if index.get("unfinished") == key or key in index.get("fingerprint", {}):
            return index
    return None


def unpublish(out: Output, name: str, index: dict[str, Any], why: str) -> None:
    """Removes the plug-in's export `name`, whose files `index` lists.

    The index goes last, since it is the proof that the files are ours, but it stops looking whole first.
    """
    key = f"{name}/{INDEX_FILE}"
    claim: dict[str, Any] = {field: index[field] for field in ("files", "contents") if field in index}
    out.write_document(key, {"unfinished": f"{KEY_PREFIX}{Exporter.kind}.{name}", **claim})
    remove(
        out.store, {f"{name}/{file}": size for file, size in index["files"].items()} | {key: None}, why=why
    )


def publish(job: Job, exporter: Exporter) -> dict[str, Any]:
    """Runs a plug-in's exporter, moves its files into the output, and gives their index.

    The last export stays as it is until the exporter has finished.
    """
    out, store, name = job.out, job.out.store, exporter.name
    if not is_free_name(name):
        raise UsageError(f"{exporter} in {exporter.file} has the name of a folder of ours. Rename it.")
    store.check_writable(index_key := f"{name}/{INDEX_FILE}")
    dataset = job.samples()
    contents = job.contents(set(dataset.samples["sample_id"]))
    with scratch_folder(scratch_home()) as folder:
        exporter.call(dataset=lambda: dataset, folder=lambda: folder, options=dict)
        files = {
            str(p.relative_to(folder)): p.stat().st_size for p in sorted(folder.rglob("*")) if p.is_file()
        }
        if not files or INDEX_FILE in files:
            raise exporter.fault(
                f"must write at least one file into its folder, and none called {INDEX_FILE}."
            )
        before = (out.read_document(index_key) or {}).get("files") or {}
        ours = {*before, INDEX_FILE} if before else set()
        in_the_way = (store.files(name).keys() & {*files, INDEX_FILE}) - ours
        if in_the_way:
            raise ForeignFileError(store.uri(f"{name}/{min(in_the_way)}"))
        # Claims the files, so that an interrupted export can be written again. Without contents, a run removes them.
        claim = {"unfinished": exporter.key, "files": before | dict.fromkeys(files)}
        out.write_document(index_key, claim)
        # All of the last export goes before any of this one comes.
        remove(store, [f"{name}/{file}" for file in before if file in files])
        outdated = {f"{name}/{file}": size for file, size in before.items() if file not in files}
        remove(store, outdated, why="the exporter no longer writes them")
        out.write_document(index_key, claim | {"contents": contents.model_dump()})
        for file in files:
            with store.writing(f"{name}/{file}") as path:
                shutil.move(folder / file, path)
    contents.finished = True
    index = {"fingerprint": {exporter.key: str(exporter.version)}, "samples": len(dataset), "files": files}
    out.write_document(index_key, index | {"contents": contents.model_dump()})
    return index
