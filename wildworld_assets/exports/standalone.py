"""What the exports that span sessions share: WebDataset's, LeRobot's and those of plug-ins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.loader import Dataset, dataset_of
from wildworld_assets.dataset.windows import Windows
from wildworld_assets.engine.dataset import data_versions
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import UsageError
from wildworld_assets.exports.contents import Contents, Options
from wildworld_assets.exports.export_folder import ExportFolder
from wildworld_assets.hashing import digest
from wildworld_assets.output.caption_tables import SAMPLE_CAPTIONS, SEGMENT_CAPTIONS
from wildworld_assets.output.export_tables import FRAME_CONTENTS, SAMPLE_CONTENTS, TRAINING_CLIPS
from wildworld_assets.output.folder import Output
from wildworld_assets.output.receipts import encode_document
from wildworld_assets.output.schema import Table
from wildworld_assets.output.tables import ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS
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


class NothingToExportError(UsageError):
    pass


def session_versions(project: Project, split: str | None = None) -> dict[str, str]:
    """A hash of each session's split, or of the one given, and of all that is exported from it."""
    versions = [data_versions(project, table) for table in _SOURCES]
    return {
        session: digest([split or project.splits.of(session), *(found.get(session) for found in versions)])
        for session in project.out.sessions(SAMPLE_CONTENTS)
    }


def stored_contents(out: Output, name: str) -> dict[str, Any]:
    """The fields of a `Contents`, with whatever else the export keeps beside them. Empty if there are none."""
    return out.read_document(f"{name}/{CONTENTS_FILE}") or {}


def put_contents(folder: ExportFolder, contents: Contents, **others: Any) -> None:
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
            observer = self.project.observer
            observer.selection = (observer.selection or {}) | {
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
        fingerprint = {session: self.versions[session] for session in sorted(sessions)}
        return encode_document({"fingerprint": fingerprint, "totals": totals}, indent=True)
