"""Stages over all sessions, and taking sessions out of the dataset."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from wildworld_assets.engine.project import Project
from wildworld_assets.engine.receipts import Fingerprint
from wildworld_assets.engine.stage import fingerprint_of, what_changed
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.tables.catalog import EXPORTS, JUDGEMENTS
from wildworld_assets.tables.schema import Table

Json = dict[str, Any]


def departed_sessions(project: Project, captures: dict[str, Capture]) -> list[str]:
    """Those still in the dataset whose capture has gone, or has lost its session.json."""
    out = project.out
    curated = {*out.failed_sessions()}.union(*(out.sessions(t) for t in JUDGEMENTS if t not in EXPORTS))
    exported = {session for table in EXPORTS for session in out.sessions(table)}
    present = {name for name, capture in captures.items() if not capture.is_waiting}
    return sorted((curated - present) | (exported - captures.keys()))


def retire_sessions(project: Project, sessions: Collection[str]) -> None:
    """A session whose folder is still there may be on a disk that is not mounted, and keeps its exports."""
    folders = (
        {*project.captures.names(), *list_captures(project.captures, allow_empty=True)} if sessions else set()
    )
    for session in sessions:
        project.out.retire(session, keep_exports=session in folders)
        project.out.clear_failure(session)


@dataclass(frozen=True, kw_only=True, eq=False)
class DatasetStage:
    """Makes one JSON document, which holds its own fingerprint and is written after any other file."""

    name: str
    key: str
    other_keys: tuple[str, ...] = ()
    inputs: Callable[[Project], dict[str, object]]
    compute: Callable[[Project], Json]
    sections: tuple[str, ...] = ()
    """The sections of the thresholds that the graph shows as its parents."""
    code_version: int = 1

    def fingerprint(self, project: Project) -> Fingerprint:
        return fingerprint_of(self.code_version, self.inputs(project))

    def why_stale(self, project: Project) -> str | None:
        document = project.out.read_document(self.key)
        present = {f"{self.name}/{key}" for key in project.out.store.files(self.name)}
        if document is None or not present.issuperset(self.other_keys):
            return "it has not been made"
        return what_changed(document.get("fingerprint", {}), self.fingerprint(project))

    def update(self, project: Project) -> Json:
        if self.why_stale(project):
            fingerprint = self.fingerprint(project)
            project.out.write_document(self.key, self.compute(project) | {"fingerprint": fingerprint})
        return project.out.read_document(self.key) or {}


def data_versions(project: Project, table: Table) -> dict[str, str]:
    """The data version of `table` for each session that has it."""
    receipts = {session: project.out.receipt(table, session) for session in project.out.sessions(table)}
    return {session: receipt.data_version for session, receipt in receipts.items() if receipt}
