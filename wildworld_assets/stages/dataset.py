"""The assets over all sessions: the statistics and the benchmark's manifest."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import polars as pl

from wildworld_assets.bench.manifest import CHOICE_COLUMNS, build_manifest, choose_clips
from wildworld_assets.capture.root import Capture
from wildworld_assets.curation.splits import split_of
from wildworld_assets.dataset.copies import spare_copies
from wildworld_assets.hashing import digest
from wildworld_assets.output.catalog import EXPORTS, JUDGEMENTS
from wildworld_assets.output.receipts import Fingerprint
from wildworld_assets.output.schema import Table
from wildworld_assets.output.tables import CLIP_CANDIDATES, SESSION_SUMMARIES
from wildworld_assets.stages.project import Project
from wildworld_assets.stages.review_pages import publish_sessions, remove_old_pages, session_row
from wildworld_assets.stages.stage import what_changed
from wildworld_assets.stats.distributions import distributions
from wildworld_assets.stats.report import render_report
from wildworld_assets.stats.statistics import dataset_statistics, merge_summaries

Json = dict[str, Any]

REPORT_KEY = "statistics/report.html"


def departed_sessions(project: Project, captures: dict[str, Capture]) -> list[str]:
    """Those still in the dataset whose capture has gone, or has lost its session.json."""
    out = project.out
    curated = {*out.failed_sessions()}.union(*(out.sessions(t) for t in JUDGEMENTS if t not in EXPORTS))
    exported = {session for table in EXPORTS for session in out.sessions(table)}
    present = {name for name, capture in captures.items() if not capture.is_waiting}
    return sorted((curated - present) | (exported - captures.keys()))


def retire_sessions(project: Project, sessions: Collection[str]) -> None:
    """A session whose folder is still there may be on a disk that is not mounted, and keeps its exports."""
    folders = set(project.captures.names() if sessions else ())
    for session in sessions:
        project.out.retire(session, keep_exports=session in folders)
        project.out.clear_failure(session)


@dataclass(frozen=True, kw_only=True, eq=False)
class DatasetStage:
    """Makes one JSON document, which holds its own fingerprint and is written after any other file."""

    name: str
    key: str
    other_keys: tuple[str, ...] = ()
    ingredients: Callable[[Project], dict[str, object]]
    compute: Callable[[Project], Json]
    code_version: int = 1

    def fingerprint(self, project: Project) -> Fingerprint:
        ingredients = self.ingredients(project)
        return {
            "code": str(self.code_version),
            **{name: digest(value) for name, value in ingredients.items()},
        }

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


def _versions(project: Project, table: Table) -> dict[str, str]:
    receipts = {session: project.out.receipt(table, session) for session in project.out.sessions(table)}
    return {session: receipt.data_version for session, receipt in receipts.items() if receipt}


def _failures(project: Project) -> dict[str, str]:
    failures = {session: project.out.failure(session) for session in project.out.failed_sessions()}
    return {session: failure.message for session, failure in failures.items() if failure}


def _statistics(project: Project) -> Json:
    sessions = list(_versions(project, SESSION_SUMMARIES))
    merged = merge_summaries(project.out.read(SESSION_SUMMARIES, session) for session in sessions)
    statistics = dataset_statistics(merged, sessions=len(sessions)) | {"failed_sessions": _failures(project)}
    charts = distributions(merged, project.thresholds.filters)
    rows = publish_sessions(project, sessions)
    project.out.store.write(REPORT_KEY, render_report(statistics, charts, rows, project.thresholds).encode())
    remove_old_pages(project, rows)
    return statistics


def _held_out(project: Project) -> dict[str, str]:
    versions = _versions(project, CLIP_CANDIDATES).items()
    return {name: version for name, version in versions if split_of(name, project.thresholds.bench) == "test"}


def _copies_held_out(project: Project) -> dict[str, object]:
    """Named only where there are some, so that no other manifest goes out of date."""
    spare = spare_copies(project.out, _held_out(project))
    return {"sessions.copies": spare} if spare else {}


def _manifest(project: Project) -> Json:
    out, bench, sessions = project.out, project.thresholds.bench, list(_held_out(project))
    spare = spare_copies(out, sessions)
    candidates = [out.read(CLIP_CANDIDATES, name, CHOICE_COLUMNS) for name in sessions if name not in spare]
    chosen = choose_clips(pl.concat([CLIP_CANDIDATES.empty().select(CHOICE_COLUMNS), *candidates]), bench)
    clips = [
        clip
        for session in chosen["session"].unique().sort()
        for clip in out.read(CLIP_CANDIDATES, session)
        .join(chosen, on="clip_id", how="semi")
        .sort("clip_id")
        .to_dicts()
    ]
    return build_manifest(clips, bench, test_sessions=sessions)


STATISTICS = DatasetStage(
    name="statistics",
    key="statistics/statistics.json",
    other_keys=(REPORT_KEY,),
    ingredients=lambda project: {
        "sessions.summaries": _versions(project, SESSION_SUMMARIES),
        "sessions.failed": _failures(project),
        "sessions.rows": [session_row(project, name) for name in _versions(project, SESSION_SUMMARIES)],
        "thresholds.used": project.thresholds.model_dump(include={"alignment", "filters"}),
    },
    compute=_statistics,
    code_version=3,
)
MANIFEST = DatasetStage(
    name="bench_manifest",
    key="bench_manifest/manifest.json",
    ingredients=lambda project: {
        "sessions.held_out": _held_out(project),
        **_copies_held_out(project),
        "thresholds.bench": project.thresholds.bench.model_dump(),
    },
    compute=_manifest,
)
DATASET_STAGES = (STATISTICS, MANIFEST)
