"""What the exports for other trainers share. They span sessions, so a run leaves them alone, and only warns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.dataset.loader import Dataset
from wildworld_assets.engine.dataset import data_versions
from wildworld_assets.engine.project import Project
from wildworld_assets.hashing import digest
from wildworld_assets.output.caption_tables import SAMPLE_CAPTIONS, SEGMENT_CAPTIONS
from wildworld_assets.output.export_tables import FRAME_CONTENTS, SAMPLE_CONTENTS
from wildworld_assets.output.folder import Output
from wildworld_assets.output.tables import ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS
from wildworld_assets.wording import some_of

WEBDATASET, LEROBOT = "webdataset", "lerobot"
INDEX_FILE = "index.json"
_SOURCES = (
    QR_TIMESTAMPS,
    ENGINE_STATES,
    ALIGNED_SAMPLES,
    SAMPLE_CONTENTS,
    FRAME_CONTENTS,
    SEGMENT_CAPTIONS,
    SAMPLE_CAPTIONS,
)


def _sessions(project: Project) -> dict[str, str]:
    """Of each session with kept samples: a hash of its split and of all that is exported from it."""
    versions = [data_versions(project, table) for table in _SOURCES]
    receipts = {
        session: project.out.receipt(SAMPLE_CONTENTS, session)
        for session in project.out.sessions(SAMPLE_CONTENTS)
    }
    return {
        session: digest([project.splits.of(session), *(found.get(session) for found in versions)])
        for session, receipt in receipts.items()
        if receipt and receipt.facts["samples"]
    }


@dataclass(frozen=True)
class Job:
    """One export of a dataset into `out`, which is the version's own folder if the dataset is frozen."""

    out: Output
    dataset: Dataset
    versions: dict[str, str]
    threads: int
    expect: Callable[[int], None]
    advance: Callable[[int], None]
    """These two hear of frames."""

    @classmethod
    def of(cls, project: Project, dataset: Dataset, name: str) -> "Job":
        observer = project.observer
        return cls(
            project.out,
            dataset,
            _sessions(project),
            project.jobs,
            lambda frames: observer.frames_expected(name, frames),
            lambda frames: observer.frames_done(name, frames),
        )

    def footage(self, session: str) -> SessionFootage:
        footage = self.dataset.footage(session)
        footage.threads = self.threads
        return footage

    def index(self, sessions: set[str], totals: dict[str, Any]) -> dict[str, Any]:
        return {
            "fingerprint": {session: self.versions[session] for session in sorted(sessions)},
            "totals": totals,
        }


def outdated_exports(project: Project) -> list[str]:
    """Warnings of those that hold something which is no longer so, such as a session that is now held out."""
    warnings = []
    for name in (WEBDATASET, LEROBOT):
        if made_from := (project.out.read_document(f"{name}/{INDEX_FILE}") or {}).get("fingerprint"):
            now = _sessions(project)
            if changed := [session for session, version in made_from.items() if now.get(session) != version]:
                warnings.append(
                    f"{project.out.store.uri(name)} holds {some_of(changed, 3)} as before a change of samples, "
                    f"captions or split. Run `wildworld export {name}` again, or export a frozen version."
                )
    return warnings
